#!/bin/bash
# llama.cpp's server. The tests write their own tiny model.
set -euo pipefail
prefix=$PWD/.tools/llama

if [ ! -x "$prefix/bin/llama-server" ]; then
    micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge 'llama.cpp=9222=cpu*'
fi

mkdir -p .tools/bin
ln -sf "$prefix/bin/llama-server" .tools/bin/
