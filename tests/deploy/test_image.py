"""The Dockerfile, built by buildah on the base that .ci/tools/buildah.sh makes."""

import json
import os
import subprocess

import httpx
import pytest

from tests.deploy.processes import running
from tests.support.places import ROOT, free_port, program
from tests.support.processes import eventually

BASE = ROOT / ".tools" / "base-image.tar"


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """A folder in memory. On a busy disk, writing and deleting the layers' thousands of files takes minutes."""
    if os.geteuid() != 0 or not BASE.exists():
        pytest.skip("needs root, and the base image of .ci/tools/buildah.sh")
    folder = tmp_path_factory.mktemp("buildah")
    subprocess.run(["mount", "--types=tmpfs", "tmpfs", folder], check=True)
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.fixture(scope="module")
def buildah(store):
    """The start of a buildah command line, for a private store that holds the container "kvgauge"."""
    command = [program("buildah"), f"--root={store}/root", f"--runroot={store}/run", "--storage-driver=vfs"]
    for step in (
        ["from", "--name=base", "scratch"],
        ["add", "base", BASE, "/"],
        ["commit", "--rm", "base", "localhost/base"],
        ["build", "--isolation=chroot", "--pull-never", "--build-arg=BASE_IMAGE=localhost/base", "--tag=kvgauge", ROOT],
        ["from", "--name=kvgauge", "--pull-never", "localhost/kvgauge"],
    ):
        subprocess.run([*command, *step], env=os.environ | {"TMPDIR": str(store)}, check=True)
    return command


@pytest.fixture(scope="module")
def config(buildah):
    return json.loads(subprocess.check_output([*buildah, "inspect", "--type=image", "kvgauge"]))["OCIv1"]["config"]


def test_the_image_is_not_root_and_listens_on_all_interfaces(buildah, config):
    assert subprocess.check_output([*buildah, "run", "--isolation=chroot", "kvgauge", "id", "-u"]) == b"65532\n"
    assert "KVGAUGE_LISTEN=0.0.0.0:9488" in config["Env"]


def test_the_entry_point_serves_an_engines_metrics(buildah, config, engine_url, tmp_path):
    listen = f"127.0.0.1:{free_port()}"
    variables = [
        f"--env=KVGAUGE_ENGINE_URL={engine_url}",
        f"--env=KVGAUGE_LISTEN={listen}",
        "--env=KVGAUGE_PORT=tcp://127.0.0.1:9488",  # Kubernetes sets this for a Service named kvgauge
    ]
    command = ["run", "--isolation=chroot", *variables, "kvgauge", *config["Entrypoint"], *config["Cmd"]]
    with (
        running(*buildah, *command, logs=tmp_path),
        httpx.Client(base_url=f"http://{listen}", trust_env=False) as client,
    ):
        eventually(lambda: "kvgauge_headroom_ratio{" in client.get("/metrics").text)
        assert client.get("/").is_success  # its template is a data file, which a wheel can lose
