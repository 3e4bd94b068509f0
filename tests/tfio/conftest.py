import shutil

import pytest

from tests.paths import FIXTURES


@pytest.fixture
def copy_of(tmp_path):
    """Copies a fixture folder to where a test may damage it."""
    return lambda name: shutil.copytree(FIXTURES / name, tmp_path / name)
