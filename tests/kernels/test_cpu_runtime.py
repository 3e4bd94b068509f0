"""Threads, processes, the cache on disk, and the guards in front of the kernels."""

import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numba
import numpy as np
import pytest
import torch
from numba.core import caching
from torch.utils.data import DataLoader

from tests.kernels.cases import (
    EVERYTHING,
    GATV2,
    assert_identical,
    assert_matches_reference,
    operands,
    results,
    with_hubs,
)
from tests.paths import ROOT
from torchgat.errors import InputError
from torchgat.functional.attention import attention
from torchgat.kernels.compiler import compile_cached
from torchgat.kernels.cpu import launch, threads
from torchgat.kernels.cpu.frame import BOTH, RECEIVERS, SENDERS
from torchgat.kernels.operands import FEATURES


def large_graph(variant):
    return with_hubs(operands(**variant, edges=20_000, receivers=2000, senders=1500))


@pytest.mark.parametrize("openmp", [True, False])
def test_any_thread_count_gives_the_same_bits(set_threads, monkeypatch, openmp):
    if not openmp:
        monkeypatch.setattr(threads, "_openmp_parallel", lambda: None)
    arguments = large_graph(EVERYTHING)
    set_threads(1)
    expected = results("fused", arguments)
    for count in (2, 5):
        set_threads(count)
        assert_identical(results("fused", arguments), expected)


@pytest.mark.parametrize(("deterministic", "sweeps"), [(False, [BOTH]), (True, [RECEIVERS, SENDERS])])
def test_two_threads_share_the_heads_unless_bits_must_repeat(set_threads, monkeypatch, deterministic, sweeps):
    monkeypatch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: deterministic)
    arguments = operands(4, 16, values=16, edge_key=True, dropout=0.3, edges=6000, receivers=300, senders=200)
    arguments["receivers"][:1500] = 3
    set_threads(2)
    with mock.patch.object(launch, "backward_kernel", wraps=launch.backward_kernel) as kernels:
        assert_matches_reference(arguments)
    assert [call.args[1] for call in kernels.call_args_list] == sweeps


@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize("variant", [EVERYTHING, EVERYTHING | {"edge_features": 3, "relu": True}])
def test_threads_that_cannot_share_the_heads_sweep_once_in_copies(set_threads, variant, count):
    arguments = operands(**variant, edges=6000, receivers=300, senders=200)
    arguments["receivers"][:1500] = 3
    set_threads(count)
    with mock.patch.object(launch, "backward_kernel", wraps=launch.backward_kernel) as kernels:
        assert_matches_reference(arguments)
    assert [call.args[1] for call in kernels.call_args_list] == [BOTH]
    assert_identical(results("fused", arguments), results("fused", arguments))


def test_a_data_loaders_workers_run_the_kernels():
    graphs = [large_graph(GATV2) for _ in range(2)]
    expected = [attention(**graph) for graph in graphs]
    loader = DataLoader(graphs, None, num_workers=1, collate_fn=attend, timeout=120)
    assert_identical(list(loader), expected)


def attend(graph):
    return attention(**graph)


@pytest.mark.slow
def test_a_cpu_without_vector_extensions():
    script = """
from tests.kernels.cases import assert_matches_reference, operands
assert_matches_reference(operands(3, 5, dropout=0.4), "specialised")
"""
    baseline = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    subprocess.run([sys.executable, "-c", script], check=True, cwd=ROOT, env=os.environ | baseline)


def test_calls_from_several_threads():
    graphs = [large_graph(GATV2) for _ in range(4)]
    expected = [attention(**graph) for graph in graphs]
    with ThreadPoolExecutor(4) as pool:
        assert_identical(list(pool.map(lambda graph: attention(**graph), graphs * 3)), expected * 3)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_runs_on_threads_of_its_own(set_threads):
    set_threads(2)
    arguments = large_graph(GATV2)
    expected = attention(**arguments).numpy()

    def compare():
        sys.exit(0 if np.array_equal(attention(**arguments).numpy(), expected) else 1)

    child = multiprocessing.get_context("fork").Process(target=compare, daemon=True)
    child.start()
    child.join(120)
    child.kill()
    assert child.exitcode == 0


@pytest.mark.slow
def test_a_second_process_loads_numba_late_and_compiles_nothing():
    attention(**large_graph(GATV2))
    attention(**operands(**GATV2))
    script = """
import sys, torch
from torchgat.functional.attention import attention
def attend(edges):
    x, ends = torch.ones(5, 8, 16), torch.zeros(edges, dtype=torch.int64)
    attention(x, x, None, ends, ends, x[0])
assert "numba" not in sys.modules
from numba.core import event
with event.install_recorder("numba:run_pass") as passes:
    attend(10)
    attend(2000)
assert "torchgat.kernels.cpu.launch" in sys.modules and not passes.buffer
"""
    subprocess.run([sys.executable, "-c", script], check=True, env=os.environ | {"TORCHGAT_BACKEND": ""})


def test_compiles_where_no_cache_is_writable(monkeypatch):
    def refuse(locator):
        raise PermissionError

    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", refuse)

    def double(x):
        return 2 * x

    assert compile_cached(numba.njit, "int64(int64)", double)(21) == 42


@pytest.mark.parametrize("suffix", [".nbi", ".nbc", ".sha256"])
@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:40] + bytes(len(data) - 40)])
def test_a_damaged_cache_is_rebuilt(tmp_path, monkeypatch, suffix, damage):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))

    def double(x):
        return 2 * x

    compile_cached(numba.njit, "int64(int64)", double)
    (path,) = tmp_path.rglob(f"*{suffix}")
    path.write_bytes(damage(path.read_bytes()))
    rebuilt, cached = (compile_cached(numba.njit, "int64(int64)", double) for _ in range(2))
    assert rebuilt(21) == 42
    assert not rebuilt.stats.cache_hits and cached.stats.cache_hits


def test_backward_goes_over_the_edges_that_forward_sorted():
    arguments = operands(**GATV2, edges=3000)
    query = arguments["query"].requires_grad_()
    expected = torch.autograd.grad(attention(**arguments).sum(), query)
    output = attention(**arguments)
    arguments["senders"].numpy()[5] = -1  # Unseen by autograd's version counter.
    torch.testing.assert_close(torch.autograd.grad(output.sum(), query), expected)


def test_backward_checks_the_indices_if_it_sorts_again(monkeypatch):
    monkeypatch.setattr(launch, "MAX_KEPT_EDGES", 0)
    monkeypatch.setenv("TORCHGAT_BACKEND", "fused")
    arguments = operands(**GATV2)
    arguments["query"].requires_grad_()
    output = attention(**arguments)
    arguments["senders"].numpy()[5] = 10**9  # Unseen by autograd's version counter.
    with pytest.raises(InputError, match="index 1000000000 is out of range"):
        output.sum().backward()


def operator_arguments(edge_features=None, **changes):
    arguments = operands(**EVERYTHING, edge_features=edge_features)
    dropout = arguments.pop("dropout")
    del arguments["relu"]
    return arguments | {"negative_slope": 0.2, "dropout": dropout, "seed": torch.tensor([1, 2])} | changes


@pytest.mark.parametrize(
    "change",
    [
        {"key": torch.zeros(29, 3, 5, dtype=torch.float16)},
        {"edge_key": torch.zeros(399, 3, 5)},
        {"seed": None},
    ],
    ids=lambda change: next(iter(change)),
)
def test_the_operator_guards_itself(change):
    with pytest.raises(InputError, match=f"^{next(iter(change))}:"):
        torch.ops.torchgat.attention(**operator_arguments(**change))


def test_the_operators_stay_out_of_cuda_graphs():
    for operator in (torch.ops.torchgat.attention, torch.ops.torchgat.attention_backward):
        assert torch.Tag.cudagraph_unsafe in operator.default.tags


def test_opcheck():
    arguments = operator_arguments(edge_features=2)
    for name in FEATURES:
        arguments[name].requires_grad_()
    report = torch.library.opcheck(torch.ops.torchgat.attention.default, tuple(arguments.values()))
    assert set(report.values()) == {"SUCCESS"}
