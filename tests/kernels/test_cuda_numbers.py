"""The Triton kernels against the reference: on a GPU, or on CPU tensors under TRITON_INTERPRET=1.

Triton reads that variable when it is imported, so `test_cuda_toolchain.py` runs this file in a process of its own.
"""

import os

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.kernels.cases import EVERYTHING, GATV2, assert_identical, operands, results, with_hubs
from torchgat import TorchGATError
from torchgat.functional.attention import attention
from torchgat.functional.reference import on_reference
from torchgat.kernels.cuda import launch, schedule
from torchgat.kernels.operands import FEATURES, Operands, Options

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
DEVICE = "cpu" if INTERPRETED else "cuda"
pytestmark = [
    pytest.mark.skipif(not INTERPRETED and not torch.cuda.is_available(), reason="no GPU"),
    # The interpreter's NumPy warns of what happens in padding lanes, which are never stored.
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
]
needs_gpu = pytest.mark.skipif(INTERPRETED, reason="too slow for the interpreter")

SMALL = {"receivers": 4, "senders": 3, "edges": 14}
VARIANTS = {
    "gatv2": GATV2,
    "gatv2 with edge features": {"heads": 1, "channels": 7, "edge_key": True},
    "gat": {"heads": 8, "channels": 1, "values": 8, "dropout": 0.6},
    "dot product": {"heads": 2, "channels": 4, "values": 3, "additive": False},
    "dot product with edge features": EVERYTHING | {"additive": False},
    "everything": EVERYTHING,
    "several groups of heads": {"heads": 3, "channels": 40, "dropout": 0.3},
    "wide": {"heads": 2, "channels": 256},
    "all dropped": {"heads": 2, "channels": 2, "dropout": 1.0},
    "projected features": {"heads": 3, "channels": 33, "edge_key": True, "edge_features": 2},
    "one feature, for the value alone": EVERYTHING | {"edge_key": False, "edge_features": 1},
    "several blocks of features": EVERYTHING | {"additive": False, "edge_features": 9},
}
# Too slow for the interpreter, which takes their branches with the small blocks of `test_blocks_of_channels`.
GPU_VARIANTS = VARIANTS | {
    "several blocks of channels": {"heads": 1, "channels": 1025},
    "most features": GATV2 | {"edge_key": True, "edge_features": 32, "dropout": 0.2},
    "wide with features": {"heads": 2, "channels": 1024, "edge_key": True, "edge_features": 5},
    "blocks of everything": EVERYTHING | {"heads": 2, "channels": 1100, "values": 2050, "edge_features": 9},
    "blocks of keys": EVERYTHING | {"heads": 2, "channels": 2048, "additive": False},
    "blocks of values": {"heads": 2, "channels": 1, "values": 3000, "dropout": 0.6},
}


def on_device(arguments):
    return {name: item.to(DEVICE) if torch.is_tensor(item) else item for name, item in arguments.items()}


def with_exact_sums(arguments):
    """Among millions of channels, rounding would carry a few across the kink of the leaky ReLU."""
    for name in ("query", "key", "edge_key", "edge_features"):
        if arguments[name] is not None:
            arguments[name] = (arguments[name] * 64).round() / 64
    return arguments


def split(arguments):
    arguments = on_device(arguments)
    seed = torch.tensor([0xFEDCBA98, 0x80000001], device=DEVICE)
    return Operands(*(arguments[name] for name in Operands._fields)), Options(0.3, arguments["dropout"], seed)


def d_output(shape):
    return torch.arange(torch.Size(shape).numel(), device=DEVICE).sin().view(shape)


def from_kernels(arguments, of_edge_features=True):
    inputs, *options = split(arguments)
    pooled, softmax = launch.forward(inputs, *options)
    assert softmax.shape == inputs.softmax_shape
    gradients = launch.backward(d_output(pooled.shape), pooled, softmax, inputs, *options, of_edge_features)
    pairs = zip(FEATURES, gradients, strict=True)
    return {"output": pooled} | {name: gradient for name, gradient in pairs if gradient is not None}


def from_reference(arguments):
    inputs, *options = split(arguments)
    features = zip(FEATURES, inputs.features, strict=True)
    leaves = {name: tensor.double().requires_grad_() for name, tensor in features if tensor is not None}
    inputs = inputs._replace(senders=inputs.senders.long(), receivers=inputs.receivers.long(), **leaves)
    pooled = on_reference(inputs, *options)
    gradients = torch.autograd.grad(pooled, list(leaves.values()), d_output(pooled.shape).double())
    return {"output": pooled.detach(), **dict(zip(leaves, gradients, strict=True))}


def assert_close(found, expected):
    """To 1e-5 of each tensor's largest entry."""
    for name, exact in expected.items():
        largest = max(1.0, float(exact.abs().max())) if exact.numel() else 1.0
        assert found[name].dtype == torch.float32
        torch.testing.assert_close({name: found[name].double()}, {name: exact}, rtol=0, atol=1e-5 * largest)


def assert_matches_reference(arguments):
    assert_close(from_kernels(arguments), from_reference(arguments))


@pytest.fixture(autouse=True)
def _unwritten_memory_is_nan():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("variant", VARIANTS)
def test_output_and_gradients(variant):
    assert_matches_reference(operands(**VARIANTS[variant], **SMALL))


@settings(max_examples=6)
@given(st.integers(1, 5), st.integers(1, 9), st.integers(0, 9), st.tuples(*[st.booleans()] * 4), st.integers(1, 20))
def test_odd_sizes(heads, channels, values, flags, edges):
    torch.manual_seed(edges)
    additive, edge_key, edge_value, drops = flags
    options = additive, edge_key, edge_value and values > 0, 0.5 * drops
    assert_matches_reference(operands(heads, channels, values, *options, receivers=3, senders=4, edges=edges))


@pytest.mark.parametrize("degrees", [(4, 5, 3, 0, 8), (1, 23, 6)], ids=["ends on cuts", "many pieces"])
def test_hubs(degrees, monkeypatch):
    monkeypatch.setattr(schedule, "PIECE", 4)
    rows = torch.arange(len(degrees)).repeat_interleave(torch.tensor(degrees))
    arguments = operands(**EVERYTHING | {"values": 20}, receivers=len(degrees), senders=len(degrees), edges=len(rows))
    arguments.update(receivers=rows[torch.randperm(len(rows))], senders=rows[torch.randperm(len(rows))])
    assert_matches_reference(arguments)


@pytest.mark.parametrize(
    "variant",
    [
        {"heads": 1, "channels": 5, "edge_key": True, "edge_features": 2, "dropout": 0.4},
        EVERYTHING | {"heads": 1, "values": 2, "additive": False},
        EVERYTHING | {"heads": 2, "channels": 1, "values": 5, "edge_features": 2},
    ],
    ids=["one width", "wide keys", "wide values"],
)
def test_blocks_of_channels(variant, monkeypatch):
    """With a hub at each end, and the matrices' gradients in two pieces."""
    monkeypatch.setattr(schedule, "BLOCK_CHANNELS", 4)
    monkeypatch.setattr(schedule, "PIECE", 4)
    arguments = operands(**variant, receivers=2, senders=2, edges=7)
    arguments["receivers"][0], arguments["senders"][1] = 1, 1
    assert_matches_reference(arguments)


def test_edge_features_get_a_gradient_only_when_asked():
    arguments = operands(**EVERYTHING, edge_features=2, receivers=1, senders=2, edges=3)
    expected = from_kernels(arguments)
    del expected["edge_features"]
    assert_identical(from_kernels(arguments, of_edge_features=False), expected)


def test_an_infinite_feature_masks_its_edge_out():
    arguments = operands(1, 3, values=2, edge_key=True, edge_features=1, receivers=1, senders=4, edges=3)
    arguments["score_weights"].fill_(1)
    arguments["edge_key"].fill_(1)
    arguments["edge_features"][0] = -torch.inf
    assert_close({"output": launch.forward(*split(arguments))[0]}, {"output": from_reference(arguments)["output"]})


def test_a_hub_at_the_real_piece_size():
    assert_matches_reference(operands(1, 2, receivers=1, senders=1, edges=schedule.PIECE + 9, edge_key=True))


def test_a_piece_of_a_hub_may_be_masked_out(monkeypatch):
    monkeypatch.setattr(schedule, "PIECE", 4)
    arguments = operands(1, 1, values=2, edge_key=True, receivers=1, senders=4, edges=12)
    arguments["score_weights"].fill_(1)
    arguments["edge_key"][:8] = -torch.inf
    assert_close({"output": launch.forward(*split(arguments))[0]}, {"output": from_reference(arguments)["output"]})


@pytest.mark.parametrize(("receivers", "senders"), [(2, 3), (0, 2), (2, 0), (0, 0)])
def test_no_edges(receivers, senders):
    assert_matches_reference(operands(**EVERYTHING, receivers=receivers, senders=senders, edges=0))


@pytest.mark.parametrize("edges", [0, 3])
def test_blocks_of_the_real_size(edges):
    channels = schedule.BLOCK_CHANNELS + 1
    assert_matches_reference(operands(1, channels, edge_key=True, edge_features=2, receivers=1, senders=1, edges=edges))


def test_strided_features_and_narrow_indices():
    arguments = operands(**EVERYTHING, **SMALL, edge_features=2)
    arguments.update(senders=arguments["senders"].int(), receivers=arguments["receivers"].to(torch.uint8))
    strided = {name: torch.stack([item, item], -1)[..., 0] for name, item in arguments.items() if torch.is_tensor(item)}
    assert_matches_reference(arguments | strided)


@pytest.mark.parametrize("offset", [1e4, -1e4])
def test_huge_logits(offset):
    arguments = operands(2, 1, values=3, additive=False, **SMALL)
    arguments.update(query=torch.ones(4, 2, 1), key=arguments["key"].round() + offset)
    found, expected = from_kernels(arguments), from_reference(arguments)
    assert found["query"].isfinite().all()
    del expected["query"]  # A difference of terms of 1e4, which float32 cannot hold to 1e-5.
    assert_close(found, expected)


def test_a_nan_reaches_only_its_own_receivers():
    arguments = operands(2, 3, receivers=3, senders=2, edges=3)
    arguments.update(senders=torch.tensor([0, 1, 1]), receivers=torch.tensor([0, 0, 1]))
    arguments["key"][0, 1, 0] = torch.nan
    found, expected = from_kernels(arguments), from_reference(arguments)
    assert_identical(*({name: tensor.isnan() for name, tensor in each.items()} for each in (found, expected)))


@pytest.mark.parametrize(("end", "index"), [("senders", 3), ("senders", -1), ("receivers", 4), ("receivers", 2**32)])
def test_indices_are_checked_before_any_launch(end, index, monkeypatch):
    monkeypatch.delattr(launch, "_launch")
    arguments = operands(**GATV2, **SMALL)
    arguments[end][5] = index
    inputs, *options = split(arguments)
    pooled, softmax = d_output(inputs.output_shape), d_output(inputs.softmax_shape)
    with pytest.raises(TorchGATError, match=rf"\({end}\): index {index} is out of range"):
        launch.forward(inputs, *options)
    with pytest.raises(TorchGATError, match=rf"\({end}\): index {index} is out of range"):
        launch.backward(pooled, pooled, softmax, inputs, *options, False)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("key", torch.Tensor.double, "key: expected float32"),
        ("key", lambda key: key[:, :2], "key: expected shape"),
        ("senders", torch.Tensor.float, "expected integers"),
        ("senders", lambda senders: senders.to("meta"), "edge_index: expected a tensor on"),
    ],
)
def test_operands_that_do_not_fit_are_refused(name, change, message):
    inputs, *options = split(operands(**GATV2, **SMALL))
    with pytest.raises(TorchGATError, match=message):
        launch.forward(inputs._replace(**{name: change(getattr(inputs, name))}), *options)


@needs_gpu
@pytest.mark.parametrize("variant", GPU_VARIANTS)
def test_larger_graphs_with_hubs_match_and_repeat(variant):
    arguments = with_hubs(operands(**GPU_VARIANTS[variant], receivers=900, senders=700, edges=20_000))
    arguments = with_exact_sums(arguments)
    assert_matches_reference(arguments)
    assert_identical(from_kernels(arguments), from_kernels(arguments))


@needs_gpu
@pytest.mark.parametrize("variant", ["gatv2", "projected features", "several blocks of channels"])
def test_the_op_takes_the_kernels_for_cuda_tensors(variant):
    arguments = on_device(with_exact_sums(operands(**GPU_VARIANTS[variant], edges=5000)))
    pooled, _ = launch.forward(split(arguments)[0], Options(0.2, 0.0, None))
    found = results("", arguments, op=_output_on_cpu)
    assert_identical(found["output"], pooled.cpu())
    assert_close(found, results("reference", arguments, torch.float64, op=_output_on_cpu))


def _output_on_cpu(**arguments):
    return attention(**arguments).cpu()


@needs_gpu
def test_projected_features_take_no_tensor_per_edge_and_channel():
    arguments = on_device(operands(**GATV2, edge_key=True, edge_features=4, edges=1_000_000))
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    results("", arguments, op=_output_on_cpu)
    one_such_tensor = 1_000_000 * 8 * 16 * 4
    assert torch.cuda.max_memory_allocated() - before < one_such_tensor / 2


@needs_gpu
def test_offsets_beyond_int32():
    if torch.cuda.mem_get_info()[0] < 10 * 2**30:
        pytest.skip("needs 10 GB of GPU memory")
    key = torch.zeros(2**24 + 1, 8, 16, device=DEVICE)
    key[-1] = 7
    senders, receivers = torch.tensor([[2**24], [0]], device=DEVICE)
    pooled, _ = launch.forward(
        Operands(key[:1], key, None, senders, receivers, None, None, None), Options(0.2, 0.0, None)
    )
    assert_identical(pooled, key[-1:])
