"""Rewritten attention on inputs that are unlike the samples of its proof."""

import pytest
import torch

from torchgat.errors import InputError
from torchgat.models.build import build
from torchgat.models.description import Input
from torchgat.models.program import Program
from torchgat.models.rewrite import rewrite

pytestmark = pytest.mark.usefixtures("without_kernels")


class Written:
    """Attention that is spelled out in segment ops, to which a test adds the scores and the messages."""

    def __init__(self):
        torch.manual_seed(0)
        self.program, self.state = Program(), {}
        self.call = self.program.call
        self.senders, self.receivers = (self.input(key, "edges", dtype="int64") for key in ("senders", "receivers"))

    def input(self, key, *shape, dtype="float32"):
        return self.program.add_input(key, Input(dtype, list(shape)))

    def weight(self, value):
        name = f"weight{len(self.state)}"
        self.state[name] = value
        return self.program.tensor(name, value.shape, "float32", trainable=True)

    def project(self, rows, inputs, outputs):
        return self.call("matrix_product", rows, self.weight(torch.randn(inputs, outputs)), False, False)

    def plain_and_fused(self, scores, messages, nodes):
        call, receivers, count = self.call, self.receivers, self.call("size", nodes, 0)
        powers = call("exp", call("leaky_relu", scores, 0.2))
        weights = call("tf_divide", powers, call("gather", call("segment_sum", powers, receivers, count), receivers))
        pooled = call("segment_sum", call("multiply", weights, messages), receivers, count)
        description = self.program.finish(pooled, takes_dict=True)
        rewritten = rewrite(description, self.state)
        assert len(rewritten.attention) == 1
        return build(description, self.state), build(rewritten.description, rewritten.state)


def random_graph(**features):
    return {"senders": torch.randint(9, (40,)), "receivers": torch.randint(9, (40,)), **features}


@pytest.mark.parametrize("case", ["centred", "sliced"])
def test_what_prepares_the_features_stays_out_of_their_product(case):
    model = Written()
    call, x, inputs = model.call, model.input("x", "nodes", 4), random_graph(x=torch.randn(9, 4))
    if case == "centred":
        nodes = model.project(call("subtract", x, call("reduce", x, "mean", [0], True)), 4, 1)
        inputs["x"] += 1e6
    else:
        nodes = model.project(call("slice_axis", x, 1, 0, 3, 1), 3, 1)
        inputs["x"][:, 3] = torch.nan
    sent = call("gather", nodes, model.senders)
    plain, fused = model.plain_and_fused(call("add", call("gather", nodes, model.receivers), sent), sent, x)
    torch.testing.assert_close(fused(inputs), plain(inputs))


@pytest.mark.parametrize("case", ["ends", "negated", "sender", "edge", "joined", "beside a projection"])
def test_differences_on_the_edges_keep_their_digits(case):
    model = Written()
    call, x, e = model.call, model.input("x", "nodes", 2), model.input("e", "edges", 2)
    sent, own = call("gather", x, model.senders), call("gather", x, model.receivers)
    mean = call("reduce", x, "mean", [0], True)
    hidden = call("join", [x, call("tanh", model.project(x, 2, 1))], 1) if case == "beside a projection" else x
    rows, width = {
        "ends": (call("subtract", sent, own), 2),
        "negated": (call("add", sent, call("negative", own)), 2),
        "sender": (call("subtract", sent, mean), 2),
        "edge": (call("join", [call("subtract", own, mean), call("subtract", e, mean)], 1), 4),
        "joined": (call("subtract", call("join", [own, sent, e], 1), call("tile", mean, [1, 3])), 6),
        "beside a projection": (
            call("subtract", call("gather", hidden, model.senders), call("gather", hidden, model.receivers)),
            3,
        ),
    }[case]
    plain, fused = model.plain_and_fused(model.project(rows, width, 1), model.project(rows, width, 3), x)
    inputs = random_graph(x=torch.randn(9, 2) + 1e6, e=torch.randn(40, 2) + 1e6)
    torch.testing.assert_close(fused(inputs), plain(inputs))


@pytest.mark.parametrize("counts_from_end", [False, True])
@pytest.mark.parametrize(("keys", "values"), [(5, 8), (8, 5)])
def test_keys_and_values_may_come_from_tables_of_different_lengths(keys, values, counts_from_end):
    model = Written()
    call, tables = model.call, {key: model.input(key, key, 1) for key in ("queries", "keys", "values")}

    def sent(key):
        rows = model.senders
        if counts_from_end:  # As Keras 3 gathers.
            rows = call("from_end", rows, call("take_at", call("shape_of", tables[key], rows), 0, 0))
        return call("gather", tables[key], rows)

    scores = call("add", call("gather", model.project(tables["queries"], 1, 1), model.receivers), sent("keys"))
    plain, fused = model.plain_and_fused(scores, sent("values"), tables["queries"])
    inputs = {"queries": torch.randn(3, 1), "keys": torch.randn(keys, 1), "values": torch.randn(values, 1)}
    inputs |= {"senders": torch.arange(12) % 5 - int(counts_from_end), "receivers": torch.arange(12) % 3}
    torch.testing.assert_close(fused(inputs), plain(inputs))
    with pytest.raises(InputError, match="out of range"):  # As in TensorFlow, a sender must be in both.
        fused(inputs | {"senders": torch.arange(12) % 6})
