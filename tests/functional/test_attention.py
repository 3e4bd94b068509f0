import math
from unittest import mock

import pytest
import torch
from torch.autograd import forward_ad

from tests.kernels.cases import EVERYTHING, GATV2, assert_identical, is_feature, operands, results
from torchgat.errors import InputError
from torchgat.functional.attention import attention
from torchgat.functional.dropout import draw_seed, drop_weights
from torchgat.kernels.cpu import launch


def test_a_case_worked_by_hand(backend):
    # Receiver 0 scores its senders log 3 and leaky_relu(-5 log 2) = -log 2: weights 6/7 and 1/7.
    key = torch.tensor([math.log(3), -5 * math.log(2)]).view(2, 1, 1)
    value = torch.tensor([7.0, 14.0]).view(2, 1, 1)
    senders, receivers = torch.tensor([0, 1, 1]), torch.tensor([0, 2, 0])
    pooled = attention(torch.zeros(3, 1, 1), key, value, senders, receivers, torch.ones(1, 1))
    torch.testing.assert_close(pooled.flatten(), torch.tensor([8.0, 0.0, 14.0]))


def test_dot_scores_on_a_complete_graph_are_dense_attention(backend):
    query, key = torch.randn(4, 8, 8), torch.randn(6, 8, 8)
    senders, receivers = torch.cartesian_prod(torch.arange(6), torch.arange(4)).T
    by_head = [tensor.transpose(0, 1) for tensor in (query, key, key)]
    expected = torch.nn.functional.scaled_dot_product_attention(*by_head, scale=1.0).transpose(0, 1)
    torch.testing.assert_close(attention(query, key, None, senders, receivers), expected)


def test_gradcheck_in_float64(backend):
    arguments = operands(**EVERYTHING, receivers=3, senders=3, edges=5)
    names = [name for name in arguments if is_feature(arguments[name])]

    def op(*features):
        torch.manual_seed(0)
        return attention(**arguments | dict(zip(names, features, strict=True)))

    assert torch.autograd.gradcheck(op, [arguments[name].double().requires_grad_() for name in names])


def test_second_derivatives_agree_when_one_tensor_is_query_and_key():
    def gradient(query, **others):
        pooled = attention(query, query, **others)
        return torch.autograd.grad(pooled.square().sum(), query, create_graph=True)[0]

    arguments = operands(**EVERYTHING, receivers=29)
    del arguments["key"]
    found, expected = (results(backend, arguments, op=gradient) for backend in ("fused", "reference"))
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


def test_dropout_follows_the_generator(backend):
    arguments = operands(**EVERYTHING)
    torch.manual_seed(3)
    first, second = attention(**arguments), attention(**arguments)
    torch.manual_seed(3)
    assert_identical(attention(**arguments), first)
    assert not torch.equal(first, second)


def test_dropout_is_unbiased_and_independent_across_edges_heads_and_calls():
    first, second = (drop_weights(torch.ones(50_000, 4), 0.6, draw_seed("cpu")) for _ in range(2))
    assert first.unique().tolist() == [0.0, 2.5]
    columns = torch.cat([first, first.roll(1, 0), second], 1)
    # Both bounds are about four standard errors.
    assert (columns.mean(0) - 1).abs().max() < 0.022
    assert (torch.corrcoef(columns.T) - torch.eye(12)).abs().max() < 0.018


@pytest.mark.parametrize(
    ("side", "index", "limit"),
    [("senders", 29, 29), ("senders", -1, 29), ("receivers", 37, 37), ("receivers", 2**32, 37)],
)
def test_an_index_out_of_range_is_named(backend, side, index, limit):
    arguments = operands(**GATV2)
    arguments[side][17] = index
    with pytest.raises(InputError, match=rf"edge_index \({side}\): index {index} is out .* < {limit}$"):
        attention(**arguments)


@pytest.mark.parametrize("relu", [False, True])
def test_the_result_may_be_changed_in_place(relu):
    arguments = operands(**EVERYTHING, relu=relu)
    found = results("", arguments, op=lambda **given: attention(**given).sub_(0.3).relu_())
    torch.testing.assert_close(found, results("", arguments, op=lambda **given: (attention(**given) - 0.3).relu()))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"query": torch.zeros(37, 15)}, r"query: expected shape \[any, any, any\], found \[37, 15\]"),
        ({"key": torch.zeros(29, 3, 1)}, r"key: expected shape \[any, 3, 5\]"),
        ({"value": torch.zeros(28, 3, 7)}, r"value: expected shape \[29, 3, any\]"),
        ({"value": None}, "edge_value: needs a value"),
        ({"score_weights": torch.zeros(5, 3)}, r"score_weights: expected shape \[3, 5\]"),
        ({"edge_value": torch.zeros(400, 3, 5)}, r"edge_value: expected shape \[400, 3, 7\]"),
        ({"receivers": torch.zeros(399, dtype=torch.int64)}, r"\(receivers\): expected shape \[400\]"),
        ({"senders": torch.zeros(400)}, r"\(senders\): expected integers"),
        ({"key": torch.zeros(29, 3, 5, dtype=torch.int32)}, "key: expected floating point"),
        ({"dropout": 1.5}, "dropout: expected a probability"),
    ],
)
def test_operands_that_do_not_fit_are_named(backend, change, message):
    with pytest.raises(InputError, match=message):
        attention(**operands(**EVERYTHING) | change)


@pytest.mark.parametrize(
    ("override", "sizes", "dtype", "fused"),
    [
        ("", {"edges": 1}, torch.float32, True),
        ("", {}, torch.bfloat16, True),
        ("", {"heads": 1, "channels": 1025}, torch.float32, True),
        ("reference", {}, torch.float32, False),
        ("fused", {}, torch.float64, False),
    ],
)
def test_choice_of_backend(override, sizes, dtype, fused):
    with mock.patch.object(launch, "run_on_threads", wraps=launch.run_on_threads) as kernels:
        results(override, operands(**GATV2 | sizes), dtype)
    assert kernels.call_count == (2 if fused else 0)


def test_an_unknown_backend_is_refused():
    with pytest.raises(InputError, match=r"TORCHGAT_BACKEND: .* found 'fast'"):
        results("fast", operands(**GATV2))


def test_scripted_is_the_reference():
    scripted, arguments = torch.jit.script(attention), operands(**EVERYTHING, edge_features=2, relu=True)
    assert "torchgat::" not in str(scripted.inlined_graph)
    torch.testing.assert_close(results("fused", arguments, op=scripted), results("reference", arguments))


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_exported_and_traced_graphs_hold_no_custom_op(backend):
    class Attend(torch.nn.Module):
        def forward(self, query, key, senders, receivers):
            return attention(query, key, None, senders, receivers)

    arguments = operands(8, 8, additive=False)
    example = tuple(arguments[name] for name in ("query", "key", "senders", "receivers"))
    exported, traced = torch.export.export(Attend(), example).module(), torch.jit.trace(Attend(), example)
    assert "ops.torchgat" not in exported.code + traced.code
    torch.testing.assert_close([exported(*example), traced(*example)], [attention(**arguments)] * 2)


@pytest.mark.slow
@pytest.mark.xfail(torch.__version__ < "2.13", reason="There a compiled gradient differs from the eager one by 3e-6.")
def test_compiles_as_one_graph_that_still_checks_its_indices():
    compiled = torch.compile(attention, fullgraph=True, backend="aot_eager")
    arguments = operands(**EVERYTHING, edge_features=2, relu=True)
    assert_identical(results("", arguments, op=compiled), results("fused", arguments))
    arguments["senders"][0] = -1
    with pytest.raises(InputError, match="index -1 is out of range"):
        results("", arguments, op=compiled)


def test_function_transforms_and_forward_mode(backend):
    arguments = operands(**GATV2)
    query = arguments.pop("query")
    tangent = torch.randn_like(query)

    def op(query):
        return attention(query, **arguments)

    torch.testing.assert_close(torch.vmap(op)(torch.stack([query, tangent]))[1], op(tangent))
    _, expected = torch.autograd.functional.jvp(op, query, tangent)
    with forward_ad.dual_level():
        found = forward_ad.unpack_dual(op(forward_ad.make_dual(query, tangent))).tangent
    torch.testing.assert_close(found, expected)


def test_a_batch_of_output_gradients(backend):
    arguments = operands(**GATV2)
    key = arguments["key"].requires_grad_()
    output = attention(**arguments)
    batch = torch.randn(2, *output.shape)
    (found,) = torch.autograd.grad(output, key, batch, retain_graph=True, is_grads_batched=True)
    torch.testing.assert_close(found[1], torch.autograd.grad(output, key, batch[1])[0])


def test_autocast_leaves_wide_edge_features_on_the_kernels():
    arguments = operands(**EVERYTHING, edge_features=33)
    with mock.patch.object(launch, "forward", wraps=launch.forward) as kernel, torch.autocast("cpu"):
        pooled = attention(**arguments)
    assert kernel.call_count == 1 and pooled.dtype == torch.float32
