#!/bin/bash
# buildah, and a Debian root file system with Python to build the image on, so that no image registry is needed.
set -euo pipefail

if ! command -v buildah >/dev/null || ! command -v debootstrap >/dev/null; then
    apt-get -o DPkg::Lock::Timeout=600 install --yes --no-install-recommends buildah debootstrap
fi

if [ ! -f .tools/base-image.tar ]; then
    root=$(mktemp -d)
    chmod 755 "$root"
    debootstrap --variant=minbase --include=python3-venv,ca-certificates bookworm "$root" >/dev/null
    # pip in the build must trust what this machine trusts.
    cp /etc/ssl/certs/ca-certificates.crt "$root/etc/ssl/certs/"
    printf '[global]\ncert = /etc/ssl/certs/ca-certificates.crt\n' >"$root/etc/pip.conf"
    mkdir -p .tools
    tar -C "$root" --exclude={./dev/*,./var/cache/apt,./var/lib/apt,./usr/share/{doc,locale,man}} -cf "$root.tar" .
    mv "$root.tar" .tools/base-image.tar
    rm -rf --one-file-system "$root"
fi
