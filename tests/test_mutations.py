"""The first 400 cases of scripts/mutate.py."""

import sys

import pytest

if sys.platform == "win32":
    pytest.skip("needs POSIX timers", allow_module_level=True)

from scripts import mutate


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    mutate.prepare(path := tmp_path_factory.mktemp("mutations"))
    return path


@pytest.mark.parametrize("name", mutate.TARGETS)
def test_a_damaged_file_is_read_or_refused(name, folder):
    mutator = mutate.Mutator(name, folder)
    outcomes = {mutator.run(seed) for seed in range(4 * mutate.TARGETS[name].share)}
    assert "refused" in outcomes or name == "state-file"  # Its folder's only checkpoint stands in.


def test_other_numbers_are_noticed(folder, monkeypatch):
    monkeypatch.setattr("torchgat.tfio.bundle._verify", lambda *_: None)
    mutator = mutate.Mutator("data", folder)
    with pytest.raises(mutate.Fault, match="other numbers"):
        for seed in range(20):
            mutator.run(seed)
