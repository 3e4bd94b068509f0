"""What can be shown of the Triton kernels with no GPU. Each check needs a process with its own Triton mode."""

import importlib.util
import json
import os
import subprocess
import sys

import pytest

from tests.paths import ROOT

needs_triton = pytest.mark.skipif(importlib.util.find_spec("triton") is None, reason="no Triton")


def python(*arguments, **variables):
    environment = os.environ | {"OMP_NUM_THREADS": "1", "TRITON_INTERPRET": "0"} | variables
    result = subprocess.run([sys.executable, *arguments], cwd=ROOT, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@needs_triton
def test_the_interpreter_matches_the_reference():
    tests = "tests/kernels/test_cuda_numbers.py"
    assert " passed" in python("-m", "pytest", "-q", "-p", "no:cacheprovider", tests, TRITON_INTERPRET="1")


@needs_triton
def test_the_kernels_compile_for_an_h100_without_atomics_or_spills(tmp_path):
    kernels = json.loads(python("-m", "tests.kernels.cuda_compile", TRITON_CACHE_DIR=str(tmp_path)))
    assert {kernel["name"] for kernel in kernels} == {
        "forward_kernel",
        "backward_kernel",
        "merge_softmax",
        "merge_sums",
    }
    assert [kernel for kernel in kernels if kernel["atomics"] or kernel["spilled_bytes"]] == []


def test_cpu_tensors_never_load_triton():
    program = """
import sys, torch
from tests.kernels.cases import GATV2, operands, results
from torchgat.kernels.cuda.launch import has_kernel
from torchgat.kernels.operands import Operands
arguments = operands(**GATV2)
results("", arguments)
print(has_kernel(Operands(*(arguments[name] for name in Operands._fields))), "triton" in sys.modules)
"""
    assert python("-c", program).split() == ["False", "False"]
