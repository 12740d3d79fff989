#!/bin/sh
# Installs PyTorch for the interpreter in $1. Linux's default build brings gigabytes of CUDA, which only a GPU can use.
set -eu
python=$1
version=2.13.0

if [ "$(uname -s)" != Linux ] || nvidia-smi -L >/dev/null 2>&1; then
    exec "$python" -m pip install --quiet "torch==$version"
fi

# Only a CPU build matches "+cpu". Look among pip's own sources first, then ask PyTorch's makers.
if ! "$python" -m pip install --quiet "torch==$version+cpu" 2>/dev/null; then
    "$python" -m pip install --quiet "torch==$version+cpu" --index-url https://download.pytorch.org/whl/cpu
fi
