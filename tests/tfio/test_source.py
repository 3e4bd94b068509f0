import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.paths import CORPUS, FIXTURES, needs_corpus
from torchgat.errors import FileError
from torchgat.tfio.object_graph import read_object_graph
from torchgat.tfio.source import open_source

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"


def add_checkpoint(folder, name):
    for file in list(folder.glob("model.*")):
        shutil.copy(file, folder / file.name.replace("model", name))


@pytest.mark.parametrize("name", ["", "saved_model.pb"])
def test_keras_saved_model(name):
    source = open_source(str(FIXTURES / "bundles" / "keras" / name))
    assert (source.format, source.path) == ("Keras SavedModel", FIXTURES / "bundles" / "keras")
    assert source.keras_config["class_name"] == "Functional"
    assert source.keras_config["config"]["layers"][1]["config"]["activation"] == "tanh"
    assert list(source.meta_graph.signatures["serving_default"].inputs) == ["x"]


def test_saved_model_without_variables():
    source = open_source(FIXTURES / "bundles" / "constants")
    assert (source.format, source.bundle, source.keras_config) == ("SavedModel", None, None)
    assert "leaky" in source.meta_graph.graph.nodes


def test_object_checkpoint():
    source = open_source(FIXTURES / "bundles" / "objects")
    assert (source.format, source.path.name, source.meta_graph) == ("checkpoint", "ckpt-1", None)


@pytest.mark.parametrize("name", ["", "model", "model.index", "model.meta", "model.data-00000-of-00001", "checkpoint"])
def test_every_way_to_name_a_checkpoint(copy_of, name):
    folder = copy_of("gat2018/trained")
    (folder / "checkpoint").write_text('model_checkpoint_path: "gone"\n')
    (folder / "._model.index").touch()
    source = open_source(folder / name)
    assert (source.format, source.bundle.prefix) == ("TF1 checkpoint", folder / "model")
    assert source.meta_graph.path == folder / "model.meta"


@pytest.mark.parametrize(
    ("recorded", "name"),
    [
        ("best.ckpt-7", "best.ckpt-7"),
        ("/home/someone/run/best", "best"),
        ("../best", "best"),
        (r"C:\\Users\\someone\\new", "new"),
        (r"C:\Users\someone\new", "new"),
        (r"C:\runs\100", "100"),
        (r"/runs/mod\303\250le", "modèle"),
    ],
)
def test_the_checkpoint_file_is_followed_only_within_its_folder(copy_of, recorded, name):
    folder = copy_of("gat2018/trained")
    add_checkpoint(folder, name)
    state = f'model_checkpoint_path: "{recorded}"\r\nall_model_checkpoint_paths: "model"\r\n'
    (folder / "checkpoint").write_text(state)
    assert open_source(folder).path == folder / name


def test_taking_another_checkpoint_than_the_named_one_is_not_silent(copy_of):
    folder = copy_of("gat2018/trained")
    (folder / "checkpoint").write_text('model_checkpoint_path: "gone"')
    with pytest.warns(UserWarning, match="names 'gone', which is absent; using 'model"):
        open_source(folder)


@pytest.mark.parametrize("state", [None, b"\xff\x00", b'model_checkpoint_path: "gone"'])
def test_several_checkpoints_are_listed(copy_of, state):
    folder = copy_of("gat2018/trained")
    add_checkpoint(folder, "best")
    if state:
        (folder / "checkpoint").write_bytes(state)
    with pytest.raises(FileError, match=r"several checkpoints.*best, model"):
        open_source(folder)


@pytest.mark.parametrize(
    ("fixture", "file"),
    [
        ("bundles/keras", "saved_model.pb"),
        ("bundles/keras", "keras_metadata.pb"),
        ("bundles/keras", "variables/variables.index"),
        ("gat2018/trained", "model.meta"),
    ],
)
@pytest.mark.parametrize(
    "damage", [lambda d: d[: len(d) // 2], lambda _: b"", lambda _: b"<html>", lambda _: LFS_POINTER]
)
def test_a_damaged_file_is_named(copy_of, fixture, file, damage):
    folder = copy_of(fixture)
    (folder / file).write_bytes(damage((folder / file).read_bytes()))
    with pytest.raises(FileError, match=f"{file} is (damaged|truncated|a Git LFS pointer)"):
        _ = open_source(folder).meta_graph


@pytest.mark.parametrize(
    ("fixture", "file"),
    [
        ("bundles/keras", "saved_model.pb"),
        ("bundles/keras", "variables/variables.index"),
        ("bundles/keras", "variables/variables.data-00000-of-00001"),
        ("gat2018/trained", "model.index"),
    ],
)
def test_a_missing_file_is_named(copy_of, fixture, file):
    folder = copy_of(fixture)
    (folder / file).unlink()
    with pytest.raises(FileError, match=f"{file} is missing"):
        open_source(folder)


@pytest.mark.parametrize(
    ("name", "content", "error", "message"),
    [
        ("notes.txt", b"hello", FileError, "is not a TensorFlow model"),
        ("model.h5", b"hello", FileError, "is not a TensorFlow model"),
        ("model.h5", LFS_POINTER, FileError, "is a Git LFS pointer"),
        ("frozen.pb", b"hello", FileError, "is damaged"),
        ("model.h5", b"\x89HDF\r\n\x1a\n", FileError, "is truncated or damaged"),
        ("model.keras", b"PK\x03\x04", FileError, "is truncated or damaged"),
        ("frozen.pbtxt", b"node {", FileError, "is damaged"),
    ],
)
def test_other_files(tmp_path, name, content, error, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(error, match=f"{name} {message}"):
        open_source(tmp_path / name)


def test_paths_that_hold_no_model(tmp_path):
    with pytest.raises(FileError, match="holds no TensorFlow model"):
        open_source(tmp_path)
    with pytest.raises(FileError, match="model does not exist"):
        open_source(tmp_path / "no" / "model")
    with pytest.raises(FileError, match="x" * 300):
        open_source(tmp_path / ("x" * 300))


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="no named pipes")
def test_a_pipe_is_refused_without_waiting(tmp_path):
    os.mkfifo(tmp_path / "model.index")
    with pytest.raises(FileError, match="not a regular file"):
        open_source(tmp_path)


def test_reading_loads_neither_torch_nor_tensorflow():
    code = (
        "import sys; from torchgat.tfio.source import open_source; open_source(sys.argv[1]).meta_graph; "
        "print({'torch', 'tensorflow'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", code, FIXTURES / "bundles" / "keras"]
    assert subprocess.check_output(command, text=True).strip() == "set()"


@needs_corpus
def test_every_checkpoint_and_saved_model_of_the_corpus():
    opened = 0
    for case in CORPUS.rglob("case.json"):
        for artifact in json.loads(case.read_text())["artifacts"]:
            if not (case.parent / artifact["path"]).is_file():
                source = open_source(case.parent / artifact["path"])
                for key, entry in source.bundle.entries.items():
                    assert source.bundle.read(key).shape == entry.shape
                assert (read_object_graph(source.bundle) is None) == (source.format == "TF1 checkpoint")
                assert (source.meta_graph is not None) == artifact["self_describing"]
                opened += 1
    assert opened > 70
