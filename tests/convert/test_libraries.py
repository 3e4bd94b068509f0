"""Models of Spektral, StellarGraph, keras-gat and the keras.io tutorial, against those libraries' own outputs."""

import copy
import json
import re

import numpy as np
import pytest
import torch
import yaml

import torchgat
from tests.convert.cases import assert_matches
from tests.paths import CORPUS, FIXTURES, needs_corpus
from tests.train.runs import command
from torchgat.cli import main
from torchgat.convert.api import convert
from torchgat.convert.architecture.draft import draft_architecture
from torchgat.convert.conversion import Remark
from torchgat.convert.layers.translate import translate
from torchgat.errors import FileError, InputError, UnsupportedError
from torchgat.models.layerwise import predict_layerwise
from torchgat.tfio.source import open_source

CASES = FIXTURES / "libraries"
LIBRARY_CORPUS = CORPUS.parent / "library-corpus"
WEIGHTS_ALONE = ("legacy_weights.h5", "model.weights.h5", "checkpoint")
WHOLE_MODELS = [
    "spektral-disjoint/model.h5",
    "spektral-dense-no-loops/savedmodel",
    "spektral-batch/model.keras",
    "spektral-batch-fixed/model.h5",
    "spektral-mixed/model.h5",
    "spektral-subclassed/savedmodel",
    "spektral06-disjoint/model.h5",
    "spektral06-dense/model.h5",
    "stellargraph-sparse/model.h5",
    "stellargraph-dense/keras_savedmodel",
    "stellargraph-saliency/model.h5",
    "keras-gat/frozen.pb",
    "tutorial-model/model.keras",
    "tutorial-layers/model.keras",
]


def converted(file, **options):
    return convert(CASES / file, route="layers", **options).model


def graph_of(file):
    return torchgat.load_graph((CASES / file).parent / "graph.npz")


def filled_draft(path, folder, answers):
    """The draft for `path`, with the placeholders of each key replaced by its `answers` in turn."""
    answers = {key: iter(values) for key, values in answers.items()}
    text = re.sub(
        r"(\w+): REQUIRED.*", lambda m: f"{m[1]}: {next(answers[m[1]])}", draft_architecture(open_source(path))
    )
    (folder / "model.yaml").write_text(text)
    return folder / "model.yaml"


@pytest.mark.parametrize("file", WHOLE_MODELS)
def test_a_whole_model_gives_the_librarys_outputs_after_saving(file, tmp_path):
    torchgat.save(converted(file), tmp_path / "model.safetensors")
    assert_matches(torchgat.load(tmp_path / "model.safetensors"), (CASES / file).parent, atol=2e-5)


@pytest.mark.parametrize(
    "file",
    [
        *(f"spektral-disjoint/{name}" for name in WEIGHTS_ALONE),
        *(f"stellargraph-sparse/{n}" for n in WEIGHTS_ALONE[::2]),
    ],
)
def test_weights_fill_the_model_that_they_are_like(file):
    folder = (CASES / file).parent
    assert_matches(converted(file, like=folder / "model.h5"), folder)


@pytest.mark.parametrize("file", ["stellargraph-dense/keras_savedmodel", "keras-gat/frozen.pb"])
def test_a_model_of_fixed_size_takes_any_and_keeps_graphs_apart(file):
    model, graph = converted(file), graph_of(file)
    x, edges = graph["x"], graph["edge_index"]
    batch = torch.arange(2).repeat_interleave(len(x))
    both = model(torch.cat([x, -x]), torch.cat([edges, edges + len(x)], 1), batch=batch)
    torch.testing.assert_close(both, torch.cat([model(x, edges), model(-x, edges)]))
    torch.testing.assert_close(predict_layerwise(model, graph, batch_size=3)["output"], model(x, edges))


@pytest.mark.parametrize("file", ["spektral-batch/model.keras", "keras-gat/frozen.pb", "tutorial-model/model.keras"])
def test_a_converted_model_scripts_trains_and_shows_its_attention(file):
    model, graph = converted(file), graph_of(file)
    torch.testing.assert_close(torch.jit.script(model)(**graph), model(**graph))
    for edge_index, weights in model.attention_weights(**graph).values():
        assert edge_index[:, : graph["edge_index"].size(1)].equal(graph["edge_index"])
        totals = torch.zeros(int(edge_index.max()) + 1, weights.size(1)).index_add(0, edge_index[1], weights)
        torch.testing.assert_close(totals[edge_index[1]], torch.ones_like(weights))
    model.train()(**graph).square().sum().backward()
    assert all(weight.grad is not None and weight.grad.isfinite().all() for weight in model.parameters())


@needs_corpus
@pytest.mark.parametrize(
    ("path", "is_random"), [(LIBRARY_CORPUS / "kerasgat-dense/frozen.pb", False), (FIXTURES / "gat2018/trained", True)]
)
def test_random_numbers_are_noted_only_where_the_model_draws_them(path, is_random):
    """Keras's dropout is in the frozen graph, behind a training flag that is off by default."""
    notes = convert(path, route="ops").notes
    assert any("draws random numbers" in note for note in notes) == is_random


def test_fit_continues_from_a_converted_model(tmp_path):
    model, graph = converted("stellargraph-sparse/model.h5"), graph_of("stellargraph-sparse/model.h5")
    torchgat.save(model, tmp_path / "model.safetensors")
    x, edges = graph["x"].repeat(4, 1), torch.cat([graph["edge_index"] + 8 * i for i in range(4)], 1)
    np.savez(tmp_path / "data.npz", x=x, edge_index=edges, y=(x[:, 0] > 0).long())
    start = f"--model.init_from {tmp_path}/model.safetensors --data.npz {tmp_path}/data.npz"
    command(f"fit {start} --trainer.max_epochs 2 --trainer.default_root_dir {tmp_path}")
    before, after = model.state_dict(), torchgat.load(tmp_path / "version_0" / "last.ckpt").state_dict()
    assert after.keys() == before.keys()
    for name, _ in model.named_parameters():
        assert 0 < (after[name] - before[name]).abs().max() < 0.1, name


def test_the_initializers_of_keras_3_can_be_drawn_from():
    layer = converted("tutorial-layers/model.keras").functional_2_sequential_dense_1
    before = layer.weight.clone()
    layer.reset_parameters()
    assert not layer.weight.equal(before)


def test_regularizers_and_dropout_carry_over():
    model = converted("spektral-disjoint/model.h5")
    assert model.gat_conv.edge_dropout == 0.5
    torch.testing.assert_close(torchgat.nn.regularization_loss(model), 0.01 * model.gat_conv.weight.square().sum())


def test_unsaved_self_loops_are_assumed_with_a_warning_or_taken_from_the_op_graph(tmp_path):
    folder = CASES / "spektral-dense-no-loops"
    with pytest.warns(UserWarning, match="--assume add_self_loops=false"):
        assert torchgat.from_tf(folder / "model.h5").gat_conv.add_self_loops
    from_ops = convert(folder / "model.h5", like=folder / "savedmodel")
    assert all(isinstance(note, Remark) for note in from_ops.notes)
    assert_matches(from_ops.model, folder)
    facts = ["--assume", "add_self_loops=true", "--assume", "gat_conv.add_self_loops=false"]
    assert not main(["convert", str(folder / "model.h5"), *facts, "-o", str(tmp_path / "model.safetensors")])
    assert_matches(torchgat.load(tmp_path / "model.safetensors"), folder)


@pytest.mark.parametrize("assume", [{"loops": False}, {"dense.add_self_loops": False}, {"add_self_loops": "no"}])
def test_an_assumption_that_fits_no_layer_is_refused(assume):
    with pytest.raises(InputError, match=r"assume.*add_self_loops"):
        converted("spektral-disjoint/model.h5", assume=assume)


@pytest.mark.parametrize("file", ["stellargraph-dense/keras_savedmodel", "spektral-subclassed/savedmodel"])
def test_an_op_graph_keeps_its_call_unless_layers_are_asked_for(file):
    conversion = convert(CASES / file)
    assert conversion.route == "ops"
    assert "--route layers" in conversion.fallback


@pytest.mark.parametrize(
    ("file", "answers"),
    [
        ("keras-gat/model.h5", {"activation": ["elu", "tanh", "softmax"], "attn_heads_reduction": ["average"]}),
        ("stellargraph-sparse/legacy_weights.h5", {"activation": ["elu", "tanh", "softmax"], "normalize": ["l2"]}),
        (
            "stellargraph-sparse/checkpoint",
            {"activation": ["elu", "tanh", "softmax"], "normalize": ["l2"], "chain": ["true"]},
        ),
        ("spektral-dense-no-loops/model.h5", {"mode": ["dense"], "add_self_loops": ["false", "true"]}),
        ("tutorial-keras2/checkpoint", {}),
    ],
)
def test_a_draft_asks_only_for_what_the_file_lacks(file, answers, tmp_path):
    architecture = filled_draft(CASES / file, tmp_path, answers)
    assert_matches(converted(file, architecture=architecture), (CASES / file).parent)


@pytest.mark.parametrize("name", WEIGHTS_ALONE)
def test_each_format_of_weights_drafts_spektrals_layers(name):
    draft = yaml.safe_load(draft_architecture(open_source(CASES / "spektral-disjoint" / name)))
    classes = [layer["class"] for layer in draft["layers"]]
    assert classes.count("spektral.GATConv") == 2
    assert {"spektral.GlobalAttentionPool", "spektral.GlobalAttnSumPool", "BatchNormalization"} <= set(classes)


@pytest.mark.parametrize(
    ("file", "message"),
    [
        ("keras-gat/model.h5", "keras-gat saves none.*--architecture"),
        ("stellargraph-links/model.h5", "(?s)pairs of nodes.*LinkEmbedding"),
    ],
)
def test_what_a_file_cannot_give_is_refused_with_the_way_out(file, message):
    with pytest.raises(UnsupportedError, match=message):
        converted(file)


def test_weights_of_another_model_do_not_fill_an_op_graphs_layers():
    with pytest.raises(FileError, match="do not fit"):
        converted("spektral-disjoint/legacy_weights.h5", like=CASES / "spektral-subclassed/savedmodel")


def test_an_op_graph_that_only_resembles_the_layers_is_refused(tmp_path):
    original = (CASES / "keras-gat/frozen.pb").read_bytes()
    slope, other = (torch.tensor(value).numpy().tobytes() for value in (0.2, 0.3))
    (tmp_path / "frozen.pb").write_bytes(original.replace(slope, other))
    with pytest.raises(UnsupportedError, match="something else than the layers"):
        torchgat.from_tf(tmp_path / "frozen.pb", route="layers")


def layer_named(config, name):
    return next(layer for layer in config["config"]["layers"] if layer["name"] == name)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: layer_named(c, "gat_conv").update(class_name="GCNConv"), "GCNConv"),
        (lambda c: layer_named(c, "gat_conv")["config"].update(residual=True), "has residual"),
        (lambda c: layer_named(c, "gat_conv").update(class_name="GraphMasking", config={}), "called on a list"),
        (lambda c: c["config"].update(output_layers=[["gat_conv", 0, 1]]), "attention_weights"),
        (lambda c: layer_named(c, "add")["inbound_nodes"][0].append(["input_2", 0, 0, {}]), "input_1 and input_2"),
    ],
)
def test_other_layers_and_wirings_are_refused_by_name(change, message):
    config = copy.deepcopy(open_source(CASES / "spektral-disjoint/model.h5").keras_config)
    change(config)
    with pytest.raises(UnsupportedError, match=message):
        translate(config)


def corpus_files():
    """Each file that tells its model, and each file of weights with the first such file as `like`."""
    for pattern in ("spektral-*", "stellargraph-*", "kerasgat-*", "kerasio-gat"):
        for path in sorted(LIBRARY_CORPUS.glob(f"{pattern}/case.json")):
            artifacts = json.loads(path.read_text())["artifacts"]
            whole = next(artifact["path"] for artifact in artifacts if artifact["self_describing"])
            for artifact in artifacts:
                like = None if artifact["self_describing"] else path.parent / whole
                yield pytest.param(path.parent, artifact["path"], like, id=f"{path.parent.name}/{artifact['path']}")


@pytest.mark.parametrize(("folder", "file", "like"), list(corpus_files()))
def test_the_corpus_matches_on_graphs_of_two_sizes(folder, file, like):
    model = convert(folder / file, like=like, route="layers").model
    for suffix in ("", "2"):
        found = torchgat.predict(model, torchgat.load_graph(folder / f"graph{suffix}.npz"))
        expected = torchgat.load_graph(folder / f"expected{suffix}.npz")
        torch.testing.assert_close(found["output"], expected["output"], atol=2e-5, rtol=1e-5)
