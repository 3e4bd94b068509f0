import shutil

import pytest
import torch

import torchgat
from tests.convert.cases import assert_matches
from tests.paths import CORPUS, FIXTURES, needs_corpus
from torchgat import TorchGATError
from torchgat.nn import GAT, GATv2Conv, regularization_loss

CASE = FIXTURES / "tfgnn" / "two-layers"


@needs_corpus
@pytest.mark.parametrize("form", ["keras_savedmodel", "tf_weights", "checkpoints"])
def test_cora(form):
    folder = CORPUS / "tfgnn-cora"
    logits = assert_matches(torchgat.from_tf(folder / form, like=folder / "keras_savedmodel"), folder, 1e-4)["output"]
    labels = torchgat.load_graph(folder / "labels.npz")
    assert (logits.argmax(1) == labels["y"])[labels["test_index"]].sum() == 825


def test_the_model_is_made_of_our_layers_with_tensorflows_training_options():
    model = torchgat.from_tf(CASE / "keras")
    assert [type(part) for part in model.children()] == [torch.nn.Dropout, GATv2Conv, GATv2Conv]
    assert (model.first_n_e.edge_dropout, model.training) == (0.25, False)
    kernels = [weight for name, weight in model.first_n_e.named_parameters() if "bias" not in name]
    torch.testing.assert_close(regularization_loss(model), 0.01 * sum(weight.square().sum() for weight in kernels))


def test_weights_alone_are_refused_with_the_way_out():
    with pytest.raises(TorchGATError, match=r"no architecture.*like="):
        torchgat.from_tf(CASE / "weights")


def test_weights_of_another_model_list_every_fault():
    with pytest.raises(TorchGATError) as error:
        torchgat.from_tf(CASE / "weights", like=FIXTURES.parents[1] / "checkpoints/karate-tfgnn/saved_model")
    assert str(error.value).count("missing: ") == str(error.value).count("left over: ") == 10


def test_a_damaged_weight_is_found_by_its_checksum(tmp_path):
    data = shutil.copytree(CASE / "keras", tmp_path / "m") / "variables/variables.data-00000-of-00001"
    data.write_bytes(b"\x01" + data.read_bytes()[1:])
    with pytest.raises(TorchGATError, match=r"variables\.data.*checksum"):
        torchgat.from_tf(tmp_path / "m")


def hand_built(**options):
    return GAT(4, 2, **{"num_heads": 2, "per_head_channels": 2, "out_heads": 2, **options})


@pytest.mark.parametrize("form", ["keras", "weights", "manager", "legacy.h5", "model.weights.h5"])
@pytest.mark.parametrize("make", [hand_built, lambda: torchgat.from_tf(CASE / "keras")])
def test_weights_load_into_an_existing_module(make, form):
    model = make()
    for weight in model.parameters():
        torch.nn.init.zeros_(weight)
    torchgat.load_tf_weights(model, CASE / form)
    assert_matches(model, CASE)


@needs_corpus
def test_the_papers_checkpoint_loads_into_a_hand_built_gat():
    model = GAT(1433, 7, conv="gat")
    torchgat.load_tf_weights(model, CORPUS / "gat2018-cora" / "checkpoint")
    assert_matches(model, CORPUS / "gat2018-cora", 1e-4)


@pytest.mark.parametrize(
    ("options", "fault"),
    [
        ({"num_layers": 1}, "left over"),
        ({"num_layers": 3}, "missing"),
        ({"norm": "batch"}, "layers.0.norm.weight"),
        ({"num_heads": 1, "per_head_channels": 4}, r"expected shape \[4, 1\], found \[2, 2\]"),
        ({"conv_options": {"use_bias": False}}, "left over.*bias"),
    ],
)
def test_loading_is_strict_and_leaves_the_module_alone(options, fault):
    model = hand_built(**options)
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    with pytest.raises(TorchGATError, match=fault):
        torchgat.load_tf_weights(model, CASE / "weights")
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)
