import pytest
import torch
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def _own_state_folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def without_kernels(monkeypatch):
    """For tests of many shapes, each of which would compile a kernel of its own."""
    monkeypatch.setenv("TORCHGAT_BACKEND", "reference")


@pytest.fixture(params=["fused", "reference"])
def backend(request, monkeypatch):
    """Runs a test once on each backend."""
    monkeypatch.setenv("TORCHGAT_BACKEND", request.param)
    return request.param


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)
