#!/bin/bash
# A real terminal for the tests of the live views.
set -euo pipefail
command -v tmux >/dev/null || apt-get -o DPkg::Lock::Timeout=600 install -y --no-install-recommends tmux
