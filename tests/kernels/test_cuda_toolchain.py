"""What can be shown of the Triton kernels with no GPU. Each check needs a process with its own Triton mode."""

import importlib.metadata
import importlib.util
import json
import os
import runpy
import subprocess
import sys
import warnings
from argparse import Namespace
from unittest import mock

import pytest
import torch

from tests.paths import ROOT
from torchgat.kernels.cuda import support
from torchgat.kernels.operands import Operands

needs_triton = pytest.mark.skipif(importlib.util.find_spec("triton") is None, reason="no Triton")


def python(*arguments, **variables):
    environment = os.environ | {"OMP_NUM_THREADS": "1", "TRITON_INTERPRET": "0"} | variables
    result = subprocess.run([sys.executable, *arguments], cwd=ROOT, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@needs_triton
@pytest.mark.slow
def test_the_interpreter_matches_the_reference():
    tests = "tests/kernels/test_cuda_numbers.py"
    assert " passed" in python("-m", "pytest", "-q", "-p", "no:cacheprovider", tests, TRITON_INTERPRET="1")


@needs_triton
@pytest.mark.slow
def test_the_kernels_compile_for_an_h100_without_atomics_or_spills(tmp_path):
    kernels = json.loads(python("-m", "tests.kernels.cuda_compile", TRITON_CACHE_DIR=str(tmp_path)))
    assert {kernel["name"] for kernel in kernels} == {
        "forward_kernel",
        "backward_kernel",
        "merge_softmax",
        "merge_sums",
        "edge_dots_kernel",
        "projection_gradients_kernel",
    }
    assert [kernel for kernel in kernels if kernel["atomics"]] == []
    # Register allocation belongs to the assembler of one release, the one that CI pins.
    if importlib.metadata.version("triton").startswith("3.7."):
        assert [kernel for kernel in kernels if kernel["spilled_bytes"]] == []


@pytest.mark.slow
def test_cpu_tensors_never_load_triton():
    program = """
import sys, torch
from tests.kernels.cases import GATV2, operands, results
from torchgat.kernels.cuda.support import has_kernel
from torchgat.kernels.operands import Operands
arguments = operands(**GATV2)
results("", arguments)
print(has_kernel(Operands(*(arguments[name] for name in Operands._fields))), "triton" in sys.modules)
"""
    assert python("-c", program).split() == ["False", "False"]


@pytest.fixture
def gpu(monkeypatch):
    """Stand-ins for a GPU on which the kernels run, and for Triton's driver."""
    parts = Namespace(major=9, runtime=mock.Mock())
    monkeypatch.setitem(sys.modules, "triton.runtime", parts.runtime)
    monkeypatch.setattr(support, "_HAS_TRITON", True)
    monkeypatch.setattr(support, "_driver_starts", support._driver_starts.__wrapped__)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: parts)
    support._warn_once.cache_clear()
    return parts


def kernel_and_warnings(heads=2, channels=3, edges=5):
    """Asks twice about operands on the GPU."""
    rows = Namespace(
        shape=(1, heads, channels), size=torch.Size([1, heads, channels]).__getitem__, device=torch.device("cuda")
    )
    ends = torch.empty(edges, device="meta")
    operands = Operands(rows, rows, None, ends, ends, None, None, None)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        answers = [support.has_kernel(operands) for _ in range(2)]
    return any(answers), [str(warning.message) for warning in caught]


def assert_takes_the_reference_with_one_warning(words, **sizes):
    has_kernel, (message,) = kernel_and_warnings(**sizes)
    assert not has_kernel and words in message and "TORCHGAT_BACKEND=reference" in message


def test_wide_heads_have_a_kernel(gpu):
    assert kernel_and_warnings(channels=100_000) == (True, [])


def test_a_gpu_on_which_triton_cannot_start_takes_the_reference(gpu):
    gpu.runtime.driver.active.get_current_target.side_effect = subprocess.CalledProcessError(1, "gcc")
    assert_takes_the_reference_with_one_warning("Python's headers")


def test_a_gpu_without_triton_takes_the_reference(gpu, monkeypatch):
    monkeypatch.setattr(support, "_HAS_TRITON", False)
    assert_takes_the_reference_with_one_warning("torchgat[cuda]")


@pytest.mark.parametrize(("major", "hip"), [(7, None), (9, "6.4")])
def test_old_and_other_gpus_take_the_reference(gpu, major, hip, monkeypatch):
    gpu.major = major
    monkeypatch.setattr(torch.version, "hip", hip)
    assert_takes_the_reference_with_one_warning("compute capability 8.0")


@pytest.mark.parametrize("sizes", [{"heads": 2**16}, {"channels": 2**25}, {"edges": 2**31}])
def test_sizes_past_the_limits_take_the_reference(gpu, sizes):
    assert_takes_the_reference_with_one_warning("at most", **sizes)


@pytest.mark.parametrize("edge_features", [0, 2])
def test_the_benchmark_compares_like_with_like(edge_features, capsys):
    """On CPU tensors, with stand-ins for CUDA's counters."""
    print_table = runpy.run_path(str(ROOT / "scripts" / "benchmark_gpu.py"))["print_table"]
    options = Namespace(nodes=20, edges=60, inputs=4, heads=2, channels=3, edge_features=edge_features, calls=1)
    counters = {"synchronize": int, "reset_peak_memory_stats": int, "memory_allocated": int}
    with mock.patch.multiple(torch.cuda, **counters, max_memory_allocated=lambda: 1):
        print_table(options, torch.device("cpu"))
    differences = [float(row.split("|")[-2]) for row in capsys.readouterr().out.splitlines()[2:]]
    assert len(differences) == 6 and max(differences) < 1e-5
