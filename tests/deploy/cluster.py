"""A real Kubernetes control plane on loopback. It has no nodes, so pods are admitted but never run."""

import json
import subprocess
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import trustme
import yaml

from tests.deploy.processes import running
from tests.support.places import ROOT, free_port, program
from tests.support.processes import eventually

MANIFESTS = ROOT / "config" / "kubernetes"


def kustomize(folder):
    return list(yaml.load_all(subprocess.check_output([program("kubectl"), "kustomize", folder]), yaml.CSafeLoader))


@dataclass
class Cluster:
    folder: Path

    @property
    def kubeconfig(self):
        return f"--kubeconfig={self.folder / 'kubeconfig'}"

    def attempt(self, *arguments, objects=()):
        command = [program("kubectl"), self.kubeconfig, f"--cache-dir={self.folder / 'cache'}", *arguments]
        return subprocess.run(command, input="\n".join(map(json.dumps, objects)), capture_output=True, text=True)

    def kubectl(self, *arguments, objects=()):
        result = self.attempt(*arguments, objects=objects)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def create(self, *objects):
        self.kubectl("create", "--filename=-", objects=objects)

    def dry_run(self, *objects):
        return self.attempt("apply", "--dry-run=server", "--warnings-as-errors", "--filename=-", objects=objects)

    def everywhere(self, kind):
        """The one object of this kind in each namespace."""
        items = json.loads(self.kubectl("get", kind, "--all-namespaces", "--output=json"))["items"]
        return {item["metadata"]["namespace"]: item for item in items}


def namespace(name, labels=None):
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}


@contextmanager
def control_plane(folder):
    store, peer, port = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port()
    authority, key = trustme.CA(), folder / "key.pem"
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(key)
    (folder / "tokens").write_text("test,admin,admin,system:masters\n")
    server = {"server": f"https://127.0.0.1:{port}", "certificate-authority": "ca.pem"}
    kubeconfig = {
        "clusters": [{"name": "test", "cluster": server}],
        "users": [{"name": "test", "user": {"token": "test"}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    (folder / "kubeconfig").write_text(yaml.safe_dump(kubeconfig))
    etcd = [
        f"--data-dir={folder / 'etcd'}",
        f"--listen-client-urls={store}",
        f"--advertise-client-urls={store}",
        f"--listen-peer-urls={peer}",
        f"--initial-advertise-peer-urls={peer}",
        f"--initial-cluster=default={peer}",
    ]
    apiserver = [
        f"--etcd-servers={store}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        f"--secure-port={port}",
        f"--tls-cert-file={key}",
        f"--tls-private-key-file={key}",
        f"--token-auth-file={folder / 'tokens'}",
        f"--service-account-key-file={key}",
        f"--service-account-signing-key-file={key}",
        "--service-account-issuer=test",
        "--disable-admission-plugins=ServiceAccount",
    ]
    with ExitStack() as stack:
        stack.enter_context(running(program("etcd"), *etcd, logs=folder))
        stack.enter_context(running(program("kube-apiserver"), *apiserver, logs=folder))
        cluster = Cluster(folder)
        eventually(lambda: cluster.attempt("get", "--raw=/readyz").returncode == 0, 120)
        cluster.kubectl("create", f"--filename={ROOT / '.tools' / 'crds.json'}")
        cluster.kubectl("wait", "--for=condition=Established", "crd", "--all")
        yield cluster
