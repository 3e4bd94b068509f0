import functools
import json

import numpy as np
import onnxruntime
import pytest
import torch

import torchgat
from tests.paths import CORPUS, FIXTURES, needs_corpus
from torchgat.convert.api import convert
from torchgat.convert.ops.route import convert_ops
from torchgat.errors import InputError, UnsupportedError
from torchgat.explain.incoming import attention_into
from torchgat.models.build import build
from torchgat.models.describe import describe
from torchgat.models.description import Input
from torchgat.models.interface import interface_of
from torchgat.models.ops import narrow
from torchgat.models.ops.edge_sum import edge_sum
from torchgat.models.program import Program
from torchgat.models.rewrite import operands, rewrite
from torchgat.nn.edge_attention import EdgeAttention
from torchgat.tfio.source import open_source

pytestmark = pytest.mark.usefixtures("without_kernels")

MODEL = FIXTURES / "attention" / "model"
CALLS = dict(np.load(FIXTURES / "attention" / "calls.npz"))
LIBRARIES = CORPUS.parent / "library-corpus"

FOUND = {
    "heads_as_axis": "2 x 3, score additive",
    "heads_in_a_loop": "2 x 3, score additive",
    "heads_last": "2 x 3, score additive",
    "hidden_layer": "1 x 6, score additive",
    "dot_product": "2 x 3, score dot product",
    "heads_as_blocks": "2 x 3, score dot product",
    "other_activation": "2 x 3, score computed per edge",
    "large_epsilon": "2 x 3, score additive",
    "divided_last": "2 x 3, score additive",
    "guarded_and_clipped": "2 x 3, score clipped",
    "repeated_sums": "1 x 3, score clipped",
    "sparse_matrix": "2 x 3, score additive",
    "weighted_edges": "2 x 3, score additive",
    "merged_on_edges": "2 x 3, score additive",
    "scatters": "2 x 3, score additive",
    "heads_first": "2 x 3, score dot product",
    "padded": "1 x 6, score clipped",
    "padded_and_merged": "2 x 3, score additive",
    "padded_and_divided_last": "2 x 3, score additive",
}


@functools.cache
def converted(name):
    return convert(MODEL, signature=name)


def inputs_of(model, order="unsorted"):
    graph = {key.partition("/")[2]: value for key, value in CALLS.items() if key.startswith(f"{order}/")}
    return interface_of(model).prepare(graph)


def attention_layers(model):
    return [module for module in model.modules() if isinstance(module, EdgeAttention)]


def check_against_tensorflow(model, name):
    for order in ("sorted", "unsorted", "padded") if "padded" in name else ("sorted", "unsorted"):
        output = model(inputs_of(model, order))["output"]
        np.testing.assert_allclose(output.detach(), CALLS[f"{order}/{name}"], atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("name", FOUND)
def test_each_spelling_becomes_one_call_that_matches_tensorflow(name):
    conversion = converted(name)
    assert len(attention_layers(conversion.model)) == 1
    assert any(f"attention ({FOUND[name]})" in note for note in conversion.notes)
    assert not {"exp", "segment_sum", "sparse_softmax"} & {step.target for step in describe(conversion.model).steps}
    check_against_tensorflow(conversion.model, name)


@pytest.mark.parametrize("name", FOUND)
def test_gradients_and_the_state_are_those_of_the_op_graph(name):
    plain, fused = convert_ops(open_source(MODEL), name).model, converted(name).model
    assert dict(plain.named_parameters()).keys() == dict(fused.named_parameters()).keys()
    gradients = []
    for model in (plain, fused):
        # Without a guard against 0, the op graph's own gradient is NaN on padding.
        inputs = inputs_of(model, "padded" if name.startswith("padded_and") else "sorted")
        wanted = [inputs["x"].requires_grad_(), *(weight for _, weight in sorted(model.named_parameters()))]
        gradients.append(torch.autograd.grad(model(inputs)["output"].sin().sum(), wanted))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", ["heads_in_a_loop", "large_epsilon"])  # One kernel serves both.
def test_the_fused_kernel_gives_the_same(name, monkeypatch):
    model = converted(name).model
    monkeypatch.setenv("TORCHGAT_BACKEND", "fused")
    with torch.no_grad():
        check_against_tensorflow(model, name)


@pytest.mark.parametrize("name", ["not_by_receiver", "not_its_own_sum", "not_the_same_ids", "not_padded_alike"])
def test_what_only_resembles_attention_stays(name):
    model = converted(name).model
    assert not attention_layers(model)
    check_against_tensorflow(model, name)
    with pytest.raises(UnsupportedError, match="no torchgat attention layer"):
        model.attention_weights(inputs_of(model))


def test_a_rewrite_that_differs_is_dropped(monkeypatch):
    by_head = operands.by_head
    monkeypatch.setattr(operands, "by_head", lambda graph, *args: graph.call("negative", by_head(graph, *args)))
    conversion = convert(MODEL, signature="heads_as_axis")
    assert not attention_layers(conversion.model)
    assert any("differs" in note for note in conversion.notes)
    check_against_tensorflow(conversion.model, "heads_as_axis")


@pytest.mark.parametrize(
    ("name", "direction"),
    [
        ("heads_as_axis", "'senders' sends; 'receivers' receives"),
        ("heads_in_a_loop", "row 0 of 'edge_index' sends"),
        ("heads_last", "row 0 of 'edge_index' receives"),
        ("heads_as_blocks", "row 0 of 'edge_index' receives"),
        ("sparse_matrix", "column 0 of 'pairs' receives"),
    ],
)
def test_the_direction_is_reported(name, direction):
    assert any(direction in note for note in converted(name).notes)


def test_an_edge_index_that_runs_against_ours_is_warned_of():
    with pytest.warns(UserWarning, match="row 0 of 'edge_index' receives"):
        torchgat.from_tf(MODEL, signature="heads_last")


@pytest.mark.parametrize("name", ["heads_as_axis", "large_epsilon"])
def test_attention_weights_are_those_that_the_graph_pools_with(name):
    model = converted(name).model
    inputs = inputs_of(model)
    (edge_index, weights), *others = model.attention_weights(inputs).values()
    assert not others
    assert edge_index.tolist() == [inputs["senders"].tolist(), inputs["receivers"].tolist()]
    messages = (inputs["x"] @ model.kernel).reshape(-1, 2, 3)[edge_index[0]] * weights.unsqueeze(2)
    pooled = torch.zeros(len(inputs["x"]), 2, 3).index_add(0, edge_index[1], messages)
    np.testing.assert_allclose(pooled.detach(), CALLS[f"unsorted/{name}"], atol=1e-5)


def test_padding_has_no_attention_weight():
    model = converted("padded").model
    inputs = inputs_of(model, "padded")
    ((edge_index, weights),) = model.attention_weights(inputs).values()
    assert torch.equal(edge_index[1], inputs["receivers"].long())
    assert torch.equal(weights[:, 0] == 0, edge_index[1] < 0)
    messages = (inputs["x"] @ model.kernel)[edge_index[0]] * weights
    pooled = torch.zeros(len(inputs["x"]), 6).index_add(0, edge_index[1].clamp(min=0), messages)
    np.testing.assert_allclose(pooled.detach(), CALLS["padded/padded"][: len(pooled)], atol=1e-5)
    incoming = attention_into(model, inputs, 2)["attention"]
    torch.testing.assert_close(incoming.weights, weights[edge_index[1] == 2])


def test_a_negative_receiver_is_refused_where_tensorflow_refuses_it():
    model = converted("heads_as_axis").model
    with pytest.raises(InputError, match="out of range"):
        model(inputs_of(model, "padded") | {"senders": torch.zeros(30, dtype=torch.int32)})


def test_scores_far_beyond_a_clip_lose_no_precision():
    plain, fused = convert_ops(open_source(MODEL), "padded").model, converted("padded").model
    inputs = inputs_of(fused)
    inputs["edge_attr"] = inputs["edge_attr"] * 1e6
    torch.testing.assert_close(fused(inputs), plain(inputs))


@pytest.mark.parametrize("epsilon", [0.01, 2.0])  # Under and over the least power of a score.
@pytest.mark.parametrize("scale", [1, 1000])
def test_a_clipped_score_with_an_epsilon(epsilon, scale):
    generator = torch.Generator().manual_seed(0)
    shapes = [(4, 2, 1), (4, 2, 1), (4, 2, 3), (2, 2, 1), (12, 2)]
    tensors = [torch.randn(shape, generator=generator, requires_grad=True) for shape in shapes]
    query, key, value, matrix, features = tensors
    senders, receivers = edge_index = torch.randint(3, (2, 12), generator=generator)
    sums = query[receivers] + key[senders] + torch.einsum("ef,fhc->ehc", features * scale, matrix)
    powers = torch.nn.functional.leaky_relu(sums, 0.2).clamp(-0.3, 1).exp()
    totals = torch.zeros(4, 2, 1).index_add(0, receivers, powers) + epsilon
    expected = torch.zeros(4, 2, 3).index_add(0, receivers, powers * value[senders]) / totals
    layer = EdgeAttention(epsilon=epsilon, score_range=[-0.3, 1])
    found = layer(query, edge_index, key, value, edge_key=matrix, edge_features=features * scale)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(each.sin().sum(), tensors) for each in (found, expected)))


def test_a_narrow_product_has_torchs_values_and_gradients():
    torch.manual_seed(0)
    rows, matrix, bias = tensors = [torch.randn(shape, requires_grad=True) for shape in [(700, 3), (3, 4), (4,)]]
    found, expected = narrow.narrow_product(*tensors), rows @ matrix + bias
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(each.sin().mean(), tensors) for each in (found, expected)))


@pytest.mark.parametrize(("edges", "width"), [(0, 3), (40, 8), (700, 13)])
def test_a_sum_on_the_edges_has_torchs_values_and_gradients(edges, width):
    def derivatives(total):
        first = torch.autograd.grad(total.sin().sum(), tensors, retain_graph=True)
        again = torch.autograd.grad(total.sin().sum(), tensors, create_graph=True)
        return total, first, torch.autograd.grad(sum(each.sum() for each in again), tensors)

    torch.manual_seed(0)
    tensors = [torch.randn(shape, requires_grad=True) for shape in [(edges, 2), (2, width), (50, width), (60, width)]]
    features, matrix, *tables = tensors
    indices = list(torch.randint(50, (edges, 2)).T)
    expected = features @ matrix + tables[0][indices[0]] + tables[1][indices[1]]
    found = edge_sum(features, matrix, tables, indices)
    torch.testing.assert_close(derivatives(found), derivatives(expected), rtol=1e-4, atol=1e-4)
    with pytest.raises(InputError, match="out of range"):
        edge_sum(torch.ones(1, 2), matrix, tables[:1], [torch.tensor([50])])


def test_biases_and_gathered_rows_are_taken_into_narrow_products(monkeypatch):
    monkeypatch.delenv("TORCHGAT_BACKEND", raising=False)
    torch.manual_seed(0)
    shapes = {"kernel": (4, 3), "bias": (3,), "own": (3, 1), "other": (3, 1), "edge_kernel": (2, 3)}
    state = {name: torch.randn(shape) for name, shape in shapes.items()}
    program = Program()
    call = program.call
    weights = {name: program.tensor(name, shape, "float32", trainable=True) for name, shape in shapes.items()}
    x = program.add_input("x", Input("float32", ["nodes", 4]))
    edge_attr = program.add_input("edge_attr", Input("float32", ["edges", 2]))
    senders, receivers = (program.add_input(key, Input("int64", ["edges"])) for key in ("senders", "receivers"))

    def project(rows, name):
        return call("matrix_product", rows, weights[name], False, False)

    def read(rows, indices):
        return call("gather", rows, indices, 0, 0)

    count = call("size", x, 0)
    values = call("tanh", call("bias_add", project(x, "kernel"), weights["bias"], False))
    scores = call("add", read(project(values, "own"), receivers), read(project(values, "other"), senders))
    powers = call("exp", call("leaky_relu", scores, 0.2))
    shares = call("tf_divide", powers, read(call("segment_sum", powers, receivers, count), receivers))
    nodes = call("segment_sum", call("multiply", shares, read(values, senders)), receivers, count)
    edges = call("add", call("add", read(nodes, senders), project(edge_attr, "edge_kernel")), read(values, receivers))
    description = program.finish(edges, takes_dict=True)

    rewritten = rewrite(description, state)
    calls = [(step.target, len(step.args)) for step in rewritten.description.steps]
    assert ("narrow_product", 3) in calls
    assert ("edge_sum", 4) in calls
    assert not {"add", "bias_add", "gather"} & {target for target, _ in calls}

    inputs = {"x": torch.randn(9, 4, requires_grad=True), "edge_attr": torch.randn(40, 2, requires_grad=True)}
    inputs |= {"senders": torch.randint(9, (40,)), "receivers": torch.randint(8, (40,))}
    results = []
    for model in (build(rewritten.description, rewritten.state), build(description, state)):
        output = model(inputs)
        wanted = [inputs["x"], inputs["edge_attr"], *map(model.get_parameter, shapes)]
        results.append((output, torch.autograd.grad(output.sin().sum(), wanted)))
    torch.testing.assert_close(*results, atol=1e-5, rtol=1e-5)


def test_a_graph_without_edges_gives_zeros():
    model = converted("guarded_and_clipped").model
    nothing = torch.zeros(0, dtype=torch.int32)
    output = model({"x": torch.randn(4, 5), "senders": nothing, "receivers": nothing})["output"]
    assert torch.equal(output, torch.zeros(4, 2, 3))


@pytest.mark.parametrize("name", ["heads_as_axis", "large_epsilon"])
def test_an_index_out_of_range_is_refused(name):
    inputs = inputs_of(converted(name).model)
    inputs["senders"] = torch.full_like(inputs["senders"], len(inputs["x"]))
    with pytest.raises(InputError, match="out of range"):
        converted(name).model(inputs)


@pytest.mark.parametrize("name", ["heads_last", "repeated_sums", "padded"])
def test_it_saves_and_scripts(name, tmp_path):
    torchgat.save(converted(name).model, tmp_path / "model.safetensors")
    check_against_tensorflow(torch.jit.script(torchgat.load(tmp_path / "model.safetensors")), name)


@pytest.mark.parametrize(("name", "order"), [("guarded_and_clipped", "unsorted"), ("padded", "padded")])
def test_it_exports_to_onnx(name, order, tmp_path):
    model = converted(name).model
    torchgat.export_onnx(model, tmp_path / "model.onnx")
    feed = {key: tensor.numpy() for key, tensor in inputs_of(model, order).items()}
    (output,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, feed)
    np.testing.assert_allclose(output, CALLS[f"{order}/{name}"], atol=1e-5)


@needs_corpus
@pytest.mark.parametrize(
    ("name", "layers"),
    [
        *(("kerasio-gat", 2), ("kgcnn-attentivefp", 4), ("kgcnn-gat", 2), ("molgraph-gat", 2)),
        *(("spektral-disjoint-pools", 3), ("stellargraph-sparse", 2), ("tfgeometric-gat", 2)),
    ],
)
def test_the_libraries_attention_is_found(name, layers):
    artifacts = json.loads((LIBRARIES / name / "case.json").read_text())["artifacts"]
    artifact = next(artifact for artifact in artifacts if artifact.get("signature_calls"))
    model = convert(LIBRARIES / name / artifact["path"], route="ops").model
    assert len(attention_layers(model)) == layers
    for call in artifact["signature_calls"]:
        arrays = dict(np.load(LIBRARIES / name / call))
        for key, output in torchgat.predict(model, arrays).items():
            np.testing.assert_allclose(output, arrays[f"output/{key}"], atol=1e-5)
