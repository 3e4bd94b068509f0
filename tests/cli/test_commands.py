import re
import subprocess
import sys

import pytest

import torchgat
from tests.paths import FIXTURES
from torchgat.cli import main
from torchgat.cli.printing import printable

CASE = FIXTURES / "tfgnn" / "two-layers"


def run(capsys, *arguments):
    main([str(argument) for argument in arguments])
    return capsys.readouterr().out


def test_convert_inspect_export(capsys, tmp_path):
    model = tmp_path / "m.safetensors"
    table = run(capsys, "convert", CASE / "manager", "--like", CASE / "keras", "-o", model)
    assert ["[2,", "2]", "first_n_e.attention"] in [line.split()[1:] for line in table.splitlines()]
    assert "[nodes, 4]" in run(capsys, "inspect", model)
    assert "differs from PyTorch by" in run(capsys, "export", model, "-o", tmp_path / "m.PT")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.PT", "m.safetensors"]


def test_inspect_shows_format_layers_and_weights(capsys):
    text = run(capsys, "inspect", CASE / "keras")
    for expected in (
        "Keras SavedModel",
        "GATv2Conv",
        "num_heads=2",
        "receiver_tag=TARGET",
        "_w_query/kernel",
        "[4, 4]",
    ):
        assert expected in text


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("convert", FIXTURES, "-o", "m.safetensors"), "holds no TensorFlow model"),
        (("convert", CASE / "weights", "-o", "m.safetensors"), "--like"),
        (("convert", CASE / "keras", "-o", "m.onnx"), "expected a .safetensors"),
        (("convert", CASE / "keras", "-o", CASE / "graph.npz" / "m.safetensors"), "cannot be written"),
        (("export", "absent.safetensors", "-o", "m.onnx"), "absent.safetensors: no such file"),
        (("export", "absent.safetensors", "-o", "m.txt"), "the suffix picks the format"),
        (("inspect", CASE / "graph.npz"), "graph.npz"),
        (("demo", "-o", CASE), "not an empty folder"),
    ],
)
def test_bad_input_gives_one_message_and_no_file(arguments, cause, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match="1"):
        run(capsys, *arguments)
    message = capsys.readouterr().err
    assert message.startswith("error: ")
    assert cause in message
    assert not list(tmp_path.iterdir())


def test_names_from_a_file_cannot_drive_the_terminal():
    assert printable("a\x1b[2J\nß") == r"a\x1b[2J\nß"


def test_demo(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "torchgat-demo").mkdir()
    text = run(capsys, "demo")
    assert "Matches TensorFlow" in text
    assert "Matches PyTorch" in text
    assert str(tmp_path / "torchgat-demo-2") in text
    before, after = (torchgat.load(f"torchgat-demo-2/{name}.safetensors") for name in ("converted", "fine-tuned"))
    assert not next(before.parameters()).equal(next(after.parameters()))
    share_before, share_after = map(int, re.findall(r"(\d+)%", text))
    assert share_after > share_before


def test_help_and_import_load_nothing_heavy():
    code = (
        "import sys, torchgat.cli; torchgat.cli.parser.build_parser(); assert 'torch' not in sys.modules\n"
        "import torchgat; torchgat.nn, torchgat.from_tf, torchgat.load\n"
        "print({'numba', 'lightning', 'onnx', 'torch_geometric', 'tensorflow'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
