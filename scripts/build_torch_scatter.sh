#!/usr/bin/env bash
# Installs torch_scatter into the active environment. PyPI has only its source, which takes about 11 minutes to
# build, so the wheel is kept per torch version in FOLDER (default: ~/.cache/torchgat) and built only once.
set -euo pipefail

version=$(python -c 'import torch; print(torch.__version__)')
wheels="${1:-${XDG_CACHE_HOME:-$HOME/.cache}/torchgat}/torch-scatter-$version"
if ! compgen -G "$wheels/*.whl" > /dev/null; then
    pip install setuptools wheel
    pip wheel --no-deps --no-build-isolation --wheel-dir "$wheels" torch_scatter==2.1.2
fi
pip install --no-deps --no-index --find-links "$wheels" torch_scatter
