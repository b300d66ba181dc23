#!/bin/bash
# A real browser for the tests of the status page.
set -euo pipefail
command -v chromium >/dev/null ||
    apt-get -o DPkg::Lock::Timeout=600 install -y --no-install-recommends chromium fonts-dejavu-core
