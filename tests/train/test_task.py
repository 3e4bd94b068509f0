import pytest
import torch

import torchgat
from torchgat import TorchGATError
from torchgat.nn import GAT, regularization_loss
from torchgat.train.datamodule import GraphDataModule
from torchgat.train.fine_tune import evaluate, fine_tune


@pytest.fixture
def data():
    return GraphDataModule("KarateClub", add_self_loops=True)


def scores(model, data, split):
    logits, labels = torchgat.predict(model, data.inputs)["output"][data.split(split)], data.labels[data.split(split)]
    return torch.nn.functional.cross_entropy(logits, labels).item(), (logits.argmax(1) == labels).float().mean().item()


def test_fine_tune_keeps_the_best_epoch_and_leaves_no_trace(data, tmp_path, monkeypatch, capfd, recwarn):
    monkeypatch.chdir(tmp_path)
    model = GAT(34, 4)
    before = evaluate(model, data)
    best = fine_tune(model, data, epochs=200, learning_rate=0.05, patience=5)
    after = evaluate(model, data)
    assert best["val_loss"] == pytest.approx(after["val_loss"]) and after["val_loss"] < before["val_loss"]
    assert (after["test_loss"], after["test_accuracy"]) == pytest.approx(scores(model, data, "test"))
    assert not model.training and not list(tmp_path.iterdir()) and capfd.readouterr() == ("", "")
    assert not [warning for warning in recwarn if "lightning" in warning.filename]


def test_regularizers_count_in_the_training_loss_only(data):
    model = GAT(34, 4, conv_options={"kernel_regularizer": {"l2": 0.1}})
    metrics = fine_tune(model, data, epochs=1, learning_rate=0)
    penalty = regularization_loss(model).item()
    assert penalty > 1 and metrics["train_loss"] == pytest.approx(scores(model, data, "train")[0] + penalty)
    assert metrics["val_loss"] == pytest.approx(scores(model, data, "val")[0])


def test_a_model_in_eval_mode_trains_with_its_dropout(data):
    model, modes = GAT(34, 4, dropout=0.5).eval(), []
    model.register_forward_hook(lambda module, *_: modes.append((torch.is_grad_enabled(), module.training)))
    fine_tune(model, data, epochs=2)
    assert modes[-4:] == [(True, True), (False, False)] * 2


def test_frozen_weights_stay(data):
    model = GAT(34, 4)
    model.layers[0].requires_grad_(False)
    before = {name: weight.clone() for name, weight in model.named_parameters()}
    fine_tune(model, data, epochs=2, weight_decay=0.1)
    moved = {name.split(".")[1] for name, weight in model.named_parameters() if not weight.equal(before[name])}
    assert moved == {"1"}


def test_a_final_softmax_is_not_applied_twice(data):
    plain = GAT(34, 4)
    soft = GAT(34, 4, conv_options=[{}, {"activation": "softmax"}])
    soft.load_state_dict(plain.state_dict())
    assert evaluate(soft, data) == pytest.approx(evaluate(plain, data), rel=1e-5)


@pytest.mark.parametrize(
    ("sizes", "options", "message"),
    [
        ((7, 4), {}, "takes 7 features per node, the data has 34"),
        ((34, 5), {}, "scores 5 classes, the data has 4"),
        ((34, 4), {"edge_channels": 2}, "lacks edge_attr"),
    ],
)
def test_a_model_that_does_not_fit(data, sizes, options, message):
    with pytest.raises(TorchGATError, match=f"does not fit KarateClub: .*{message}"):
        fine_tune(GAT(*sizes, **options), data)


def test_a_loss_that_is_not_finite_stops_the_run(data):
    with pytest.raises(TorchGATError, match=r"_loss is (nan|inf) in epoch \d+; try a lower"):
        fine_tune(GAT(34, 4), data, learning_rate=1e30)
