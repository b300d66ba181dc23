#!/bin/bash
# Helm 3 and Helm 4, which run a post-renderer in different ways.
set -euo pipefail

mkdir -p .tools/bin
for major in 3 4; do
    prefix=$PWD/.tools/helm$major
    [ -x "$prefix/bin/helm" ] || micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge "kubernetes-helm=$major"
    ln -sf "$prefix/bin/helm" ".tools/bin/helm$major"
done
