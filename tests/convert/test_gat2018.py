import contextlib
import dataclasses
import json
import random
import shutil

import numpy as np
import pytest
import torch

import torchgat
from tests.paths import CORPUS, FIXTURES, needs_corpus
from torchgat.convert.gat2018 import convert_gat2018
from torchgat.errors import FileError, TorchGATError, UnsupportedError
from torchgat.nn import GAT
from torchgat.tfio.graph import Node, Port
from torchgat.tfio.source import open_source

GAT2018 = FIXTURES / "gat2018"
CASES = ["trained", "residuals", "sparse", "variations", "dead-residual", "fixed-rates", "compat-v1", "narrow"]


def convert(name):
    return convert_gat2018(open_source(GAT2018 / name))


def check_output(model, folder, atol=1e-5):
    graph = np.load(folder / "graph.npz")
    with torch.no_grad():
        output = model(torch.from_numpy(graph["x"]), torch.from_numpy(graph["edge_index"])).numpy()
    np.testing.assert_allclose(output, np.load(folder / "expected.npz")["output"], atol=atol, rtol=0)
    return output


def node(name, op, *inputs, **attrs):
    return Node(name, op, tuple(map(Port, inputs)), (), attrs)


def constant(name, value):
    return node(name, "Const", value=np.array(value))


def convert_edited(name, *nodes):
    """Convert a fixture whose graph has these nodes added, or put in place of those of the same name."""
    source = open_source(GAT2018 / name)
    source.meta_graph.graph.nodes.update({node.name: node for node in nodes})
    return convert_gat2018(source)


@pytest.mark.parametrize("name", CASES)
def test_matches_tensorflow(name, backend):
    model = convert(name).model
    assert isinstance(model, GAT)
    check_output(model, GAT2018 / name)


@needs_corpus
@pytest.mark.parametrize("name", ["gat2018-cora", "gat2018-residual", "gat2018-sparse"])
def test_matches_the_corpus(name, backend):
    folder = CORPUS / name
    case = json.loads((folder / "case.json").read_text())
    conversion = convert_gat2018(open_source(folder / "checkpoint"))
    output = check_output(conversion.model, folder, case["atol"])
    assert sum(weight.numel() for weight in conversion.model.parameters()) == case["num_parameters"]
    if "test_accuracy" in case:
        labels = np.load(folder / "labels.npz")
        correct = (output.argmax(1) == labels["y"])[labels["test_index"]]
        assert correct.mean() == pytest.approx(case["test_accuracy"])


def test_the_model_saves_and_loads(tmp_path):
    torchgat.save(convert("variations").model, tmp_path / "model.safetensors")
    check_output(torchgat.load(tmp_path / "model.safetensors"), GAT2018 / "variations")


def test_the_architecture_is_read_from_the_graph():
    convs = [layer.conv for layer in convert("residuals").model.layers]
    found = [(c.num_heads, c.per_head_channels, c.heads_merge_type, c.activation.name) for c in convs]
    assert found == [(2, 2, "concat", "selu"), (2, 4, "mean", "tanh"), (1, 3, "mean", "linear")]
    assert [conv.identity_residual for conv in convs] == [False, True, False]


@pytest.mark.parametrize(("name", "rates"), [("fixed-rates", (0.6, 0.6, 0.25)), ("trained", (0, 0, 0))])
def test_dropout_rates_are_kept_where_the_file_has_them(name, rates):
    conversion = convert(name)
    conv = conversion.model.layers[0].conv
    assert (conv.input_dropout, conv.value_dropout, conv.edge_dropout) == rates
    assert any("dropout" in note for note in conversion.notes) == (name == "trained")


def test_each_weight_has_a_row():
    source = open_source(GAT2018 / "residuals")
    conversion = convert_gat2018(source)
    assert sorted(row.tf_name for row in conversion.weights) == sorted(source.meta_graph.trainable_variables)
    assert ("conv1d_4/kernel", (1, 5, 2), "layers.0.conv.weight[2:4]") in conversion.weights
    assert any("self loop" in note for note in conversion.notes)
    assert any("Sigmoid" in note for note in conversion.notes)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("heads-differ", r"layer 1 differ in activation: \['elu', 'relu'\]"),
        ("between-layers", "op Sin at 'wave'"),
        ("classifier", "left over: classifier/kernel, classifier/bias"),
        ("softmax-axis", "op Transpose at 'transpose_1' swaps axes"),
        ("sum", "op AddN at 'total' adds heads up"),
    ],
)
def test_other_models_are_refused(name, message):
    with pytest.raises(UnsupportedError, match=message):
        convert(f"refused-{name}")


LOGITS = "truediv_1"  # Of the fixture "residuals".


@pytest.mark.parametrize(
    "nodes",
    [
        [node("extra", "Exp", LOGITS)],
        [constant("two", 2.0), node("extra", "Mul", LOGITS, "two")],
        [constant("axis", 1), node("extra", "Mean", LOGITS, "axis")],
        [constant("axis", -1), constant("ids", [0]), node("extra", "GatherV2", LOGITS, "ids", "axis")],
        [node("extra", "Sub", LOGITS, "Placeholder")],
        [node("copy", "Identity", LOGITS), node("extra", "Square", "copy")],
        [node("probs", "Softmax", LOGITS), node("extra", "BatchMatMul", "Placeholder_1", "probs")],
    ],
    ids=lambda nodes: nodes[-1].op,
)
def test_a_prefix_of_the_model_is_never_returned(nodes):
    with pytest.raises(UnsupportedError, match=f"op {nodes[-1].op} at 'extra'"):
        convert_edited("residuals", *nodes)


def test_an_activation_beside_the_loss_is_a_second_output():
    with pytest.raises(UnsupportedError, match=r"several outputs: .*extra"):
        convert_edited("trained", node("extra", "Tanh", "truediv"))


def test_a_comparison_that_gates_the_logits_is_no_metric():
    sign, gated = node("sign", "Greater", "truediv", "zero"), node("extra", "SelectV2", "sign", "truediv", "zero")
    with pytest.raises(UnsupportedError, match="op SelectV2 at 'extra'"):
        convert_edited("trained", constant("zero", np.float32(0)), sign, gated)


def test_a_loss_on_some_nodes_is_no_part_of_the_model():
    picked = node("picked", "GatherV2", "truediv", "ids", "axis")
    loss = node("loss", "SparseSoftmaxCrossEntropyWithLogits", "picked", "ids")
    conversion = convert_edited("trained", constant("ids", [0, 2]), constant("axis", 1), picked, loss)
    check_output(conversion.model, GAT2018 / "trained")


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"op": "BatchMatMulV2", "attrs": {"adj_x": True}}, "transposes an operand"),
        ({"op": "Conv2D", "attrs": {"strides": [1, 1, 2, 1], "padding": b"VALID"}}, "has strides"),
        ({"op": "LeakyRelu", "attrs": {"alpha": 2.0}}, "slope above 1"),
        ({"op": "ConcatV2", "inputs": (Port("Selu"), Port("Selu_1"), Port("one"))}, "another axis"),
        ({"op": "Softmax", "inputs": (Port("LeakyRelu"),)}, "no mask of edges"),
    ],
)
def test_a_known_op_used_otherwise_is_refused(edit, message):
    nodes = open_source(GAT2018 / "residuals").meta_graph.graph.nodes
    first = next(node for node in nodes.values() if node.op == edit["op"])
    with pytest.raises(UnsupportedError, match=f"op {first.op} at '{first.name}' .*{message}"):
        convert_edited("residuals", constant("one", 1), dataclasses.replace(first, **edit))


@pytest.mark.parametrize("name", ["trained", "sparse"])
def test_the_stated_count_of_nodes_costs_nothing(name):
    def grown(value):
        if isinstance(value, tuple):
            return tuple(10**6 if size == 9 else size for size in value)
        is_sizes = isinstance(value, np.ndarray) and value.dtype.kind == "i"
        return np.where(value == 9, 10**6, value).astype(value.dtype) if is_sizes else value

    nodes = open_source(GAT2018 / name).meta_graph.graph.nodes.values()
    edited = [dataclasses.replace(each, attrs={k: grown(v) for k, v in each.attrs.items()}) for each in nodes]
    conversion = convert_edited(name, *edited)
    check_output(conversion.model, GAT2018 / name)
    assert "Largest difference" in conversion.notes[-1]


def test_a_training_flag_with_a_default_keeps_the_dropout():
    flag = node("Placeholder_2", "PlaceholderWithDefault", "off", dtype="bool", shape=())
    assert convert_edited("fixed-rates", constant("off", False), flag).model.layers[0].conv.edge_dropout == 0.25


def test_a_scaled_score_is_refused_however_slightly():
    scaled = node("scaled", "Mul", "LeakyRelu", "factor")
    nodes = open_source(GAT2018 / "fixed-rates").meta_graph.graph.nodes
    masked = next(each for each in nodes.values() if Port("Placeholder_1") in each.inputs)
    with pytest.raises(UnsupportedError, match="another score"):
        convert_edited(
            "fixed-rates",
            constant("factor", np.float32(1.000001)),
            scaled,
            node(masked.name, "Add", "scaled", "Placeholder_1"),
        )


@pytest.mark.parametrize(("op", "number"), [("Add", 0), ("Mul", 1), ("RealDiv", 1)])
@pytest.mark.parametrize("name", ["dead-residual", "sparse"])
def test_adding_zero_or_scaling_by_one_changes_nothing(name, op, number):
    nodes = open_source(GAT2018 / name).meta_graph.graph.nodes.values()
    edited = [constant("neutral", np.float32(number))]
    followed = set()
    for each in nodes:
        is_input = each.op == "Placeholder" and each.attrs["dtype"] == "float32"
        if is_input or each.op in ("Conv2D", "Transpose", "LeakyRelu", "Softmax", "SparseSoftmax"):
            followed.add(each.name)
            edited.append(node(f"{each.name}_again", op, each.name, "neutral"))
    for each in nodes:
        inputs = [Port(f"{port.node}_again") if port.node in followed else port for port in each.inputs]
        edited.append(dataclasses.replace(each, inputs=tuple(inputs)))
    model = convert_edited(name, *edited).model
    assert repr(model) == repr(convert(name).model)
    check_output(model, GAT2018 / name)


def test_a_dropout_that_does_not_rescale_is_refused():
    with pytest.raises(UnsupportedError, match="no dropout that rescales"):
        convert_edited("trained", node("div", "Identity", "Placeholder"))


def test_a_checkpoint_needs_its_own_meta_file(tmp_path):
    folder = shutil.copytree(GAT2018 / "trained", tmp_path / "trained")
    shutil.copy(GAT2018 / "sparse" / "model.meta", folder)
    with pytest.raises(FileError, match=r"model\.index does not belong to its graph"):
        convert_gat2018(open_source(folder))
    (folder / "model.meta").unlink()
    with pytest.raises(UnsupportedError, match=r"model\.meta"):
        convert_gat2018(open_source(folder))


@pytest.mark.parametrize("name", ["keras", "constants"])
def test_a_graph_without_attention_is_refused(name):
    with pytest.raises(UnsupportedError, match=r"no attention layer|needs both"):
        convert_gat2018(open_source(FIXTURES / "bundles" / name))


def test_a_damaged_meta_file_raises_only_our_errors(tmp_path):
    folder = shutil.copytree(GAT2018 / "dead-residual", tmp_path / "case")
    original, rng, converted = (folder / "model.meta").read_bytes(), random.Random(0), 0
    for _ in range(80):
        changed = bytearray(original)
        changed[rng.randrange(len(changed))] ^= 1 << rng.randrange(8)
        (folder / "model.meta").write_bytes(changed)
        with contextlib.suppress(TorchGATError):
            convert_gat2018(open_source(folder))
            converted += 1
    assert 0 < converted < 80
