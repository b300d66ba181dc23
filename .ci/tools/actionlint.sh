#!/bin/bash
# actionlint checks the GitHub workflow, and calls shellcheck on the commands in it.
set -euo pipefail
prefix=$PWD/.tools/actionlint

[ -x "$prefix/bin/actionlint" ] || micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge actionlint shellcheck

mkdir -p .tools/bin
ln -sf "$prefix"/bin/{actionlint,shellcheck} .tools/bin/
