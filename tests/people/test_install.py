"""Installed outside the checkout, kvgauge has all that it needs. Its dependencies come from the package index."""

import subprocess
import sys

import httpx
import pytest

from tests.deploy.processes import running
from tests.support.places import ROOT, free_port, program
from tests.support.processes import eventually


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    folder = tmp_path_factory.mktemp("venv")
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    return folder


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_and_serves_its_page(venv, source, tmp_path):
    def pip(*arguments):
        subprocess.run([venv / "bin" / "pip", "--quiet", *arguments], check=True, cwd=tmp_path)

    if source == "wheel":
        pip("wheel", "--no-deps", ROOT)
        (package,) = tmp_path.glob("kvgauge-*.whl")
    else:
        program("git")
        if not (ROOT / ".git").exists():
            pytest.skip("this is not a git checkout")
        package = f"git+{ROOT.as_uri()}"
    pip("uninstall", "--yes", "kvgauge")
    pip("install", "--no-compile", package)

    kvgauge, address = venv / "bin" / "kvgauge", f"127.0.0.1:{free_port()}"
    # It loops, so that a slow test cannot miss the overload on the page.
    with running(kvgauge, "demo", "--loop", "--speed=25", f"--listen={address}", logs=tmp_path):
        eventually(lambda: "Saturated by prefill" in httpx.get(f"http://{address}/", trust_env=False).text)
    for story, said in {(): "Saturated by prefill", ("reuse",): "evicted"}.items():
        assert said in subprocess.check_output([kvgauge, "demo", *story, "--speed=100"], cwd=tmp_path, text=True)
