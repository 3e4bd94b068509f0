#!/usr/bin/env bash
# Builds run_torchscript.cpp as the program $1, against the libtorch inside the installed torch package.
set -euo pipefail

torch=$("${PYTHON:-python}" -c 'import importlib.util as u; print(u.find_spec("torch").submodule_search_locations[0])')
"${CXX:-c++}" -std=c++20 "$(dirname "$0")/run_torchscript.cpp" -o "$1" \
    -I"$torch/include" -L"$torch/lib" -Wl,-rpath,"$torch/lib" -ltorch -ltorch_cpu -lc10
