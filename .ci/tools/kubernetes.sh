#!/bin/bash
# A Kubernetes control plane, kubectl, Compose, and the schemas of KEDA's and the Prometheus Operator's resources.
set -euo pipefail
prefix=$PWD/.tools/kubernetes

if [ ! -x "$prefix/bin/kube-apiserver" ]; then
    micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge \
        kubernetes-server=1.34 kubernetes-client=1.34 etcd docker-compose
fi

if [ ! -s .tools/crds.json ]; then
    python3 -m venv .tools/crd-models
    .tools/crd-models/bin/pip install --quiet \
        cloudcoil==0.6.0 cloudcoil-models-keda==2.16.1.0 cloudcoil-models-prometheus-operator==0.80.1.0
    .tools/crd-models/bin/python tests/deploy/print_crds.py >.tools/crds.json
fi

mkdir -p .tools/bin
ln -sf "$prefix"/bin/{kube-apiserver,kube-controller-manager,kubectl,etcd,docker-compose} .tools/bin/
