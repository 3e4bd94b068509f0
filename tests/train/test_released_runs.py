"""What `fit` stored in format version 1, for each kind of data, gives what it gave then."""

import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow.csv
import pyarrow.parquet
import pytest
import torch
import yaml

import torchgat
from tests.paths import FIXTURES
from tests.train.runs import command, weights

RUNS = FIXTURES / "format-1/runs"
CASES = ["tables", "heterogeneous", "regression", "folds", "graphs", "literal", "records", "npz", "weights"]
SOURCE_FLAGS = ("nodes", "edges", "graphs", "records", "npz")

pytestmark = pytest.mark.filterwarnings("ignore:.*text and ragged features", "error:.*another split")


@pytest.fixture(autouse=True)
def _their_data(_in_scratch_folder):
    shutil.copytree(RUNS / "data", ".", dirs_exist_ok=True)
    shutil.copytree(FIXTURES / "records", ".", dirs_exist_ok=True)


def assert_is_as_stored(found, case):
    as_text = pyarrow.csv.ConvertOptions(column_types={"id": "string"})
    expected = pyarrow.csv.read_csv(RUNS / case / "predictions.csv", convert_options=as_text).to_pydict()
    found = found.to_pydict()
    assert list(found) == list(expected)
    for name, column in expected.items():
        if isinstance(column[0], float):
            np.testing.assert_allclose(found[name], column, rtol=1e-5, atol=1e-6)
        else:
            assert list(map(str, found[name])) == list(map(str, column))


def assert_scores_as_stored(found, case, **tolerance):
    expected = json.loads((RUNS / case / "scores.json").read_text())
    assert {name: found[name] for name in expected} == pytest.approx(expected, **tolerance)


@pytest.mark.parametrize("case", CASES)
def test_the_same_predictions_and_scores(case):
    stored = f"--ckpt_path {RUNS / case}/best.ckpt --config {RUNS / case}/config.yaml"
    command(f"predict {stored} -o p.parquet")
    assert_is_as_stored(pyarrow.parquet.read_table("p.parquet"), case)
    assert_scores_as_stored(command(f"test {stored}"), case, rel=1e-5, abs=1e-5)

    data = yaml.safe_load((RUNS / case / "config.yaml").read_text())["data"]
    paths = {flag: data[flag] for flag in SOURCE_FLAGS}
    assert_is_as_stored(torchgat.predict_table(RUNS / case / "model.safetensors", paths), case)


@pytest.mark.parametrize("case", ["literal", "heterogeneous"])
def test_a_resumed_run_keeps_its_recipe(case):
    stored = f"--ckpt_path {RUNS / case}/best.ckpt --config {RUNS / case}/config.yaml"
    command(f"fit {stored} --trainer.max_epochs 3 --model.learning_rate 0 --trainer.default_root_dir again")
    assert torch.load("again/version_0/last.ckpt")["torchgat"]["format_version"] == "2"
    command("predict --ckpt_path again/version_0/last.ckpt -o p.parquet")
    assert_is_as_stored(pyarrow.parquet.read_table("p.parquet"), case)


@pytest.mark.parametrize("case", ["regression", "graphs", "heterogeneous"])
def test_a_stored_config_trains_the_same_model(case):
    command(f"fit --config {RUNS / case}/config.yaml")
    found, expected = weights(Path(case, "version_0/best.ckpt")), weights(RUNS / case / "best.ckpt")
    assert {name: each.shape for name, each in found.items()} == {name: each.shape for name, each in expected.items()}
    assert_scores_as_stored(command(f"test --ckpt_path {case}/version_0/best.ckpt"), case, rel=1e-3)


def test_a_stored_config_of_the_2018_layer_still_leaves_the_weights_out():
    config, ckpt = RUNS / "weights/config.yaml", RUNS / "weights/best.ckpt"
    with pytest.warns(UserWarning, match="the edges' features are not used"):
        command(f"fit --config {config}")
    torch.testing.assert_close(weights("weights/version_0/best.ckpt"), weights(ckpt))
    assert yaml.safe_load(Path("weights/version_0/config.yaml").read_text())["model"]["edge_features"] is False

    command(f"fit --config {config} --ckpt_path {ckpt} --trainer.max_epochs 3")
    assert torchgat.load("weights/version_1/last.ckpt").edge_channels is None
    command(f"fit --config {config} --model.edge_features true")
    assert torchgat.load("weights/version_2/last.ckpt").edge_channels == 1
