"""Parity of the two backends of the segment ops. scripts/build_torch_scatter.sh installs the package."""

from unittest import mock

import pytest
import torch

from torchgat import functional as F

torch_scatter = pytest.importorskip("torch_scatter")

IDS = torch.tensor([3, 0, 3, -1, 0, 3, 5, 6, 6])  # Segments 1, 2 and 4 are empty.
DATA = {
    "random": torch.linspace(-2, 2, 18).sin().reshape(9, 2),
    "ties": torch.tensor([2.0, 1, 2, 9, 1, 0, 4, 0, 0]),
    "special": torch.tensor([1.0, torch.nan, 2, torch.nan, 1, 0, -torch.inf, torch.inf, 1]),
}


@pytest.mark.parametrize("kind", DATA)
@pytest.mark.parametrize("op", [F.segment_sum, F.segment_mean, F.segment_max, F.segment_min])
def test_both_backends_agree(op, kind, monkeypatch):
    def run():
        data = DATA[kind].clone().requires_grad_()
        result = op(data, IDS, 7)
        return result, None if kind == "special" else torch.autograd.grad(result, data, torch.ones_like(result))

    with mock.patch.object(torch_scatter, "scatter_sum", wraps=torch_scatter.scatter_sum) as spy:
        found = run()
        assert spy.called
        monkeypatch.setenv("TORCHGAT_BACKEND", "reference")
        spy.reset_mock()
        torch.testing.assert_close(found, run(), equal_nan=True)
        assert not spy.called


def test_the_packages_own_empty_segments_differ():
    assert torch_scatter.scatter_max(torch.ones(1), torch.tensor([1]))[0][0] == 0
    assert F.segment_max(torch.ones(1), torch.tensor([1]), 2)[0] == torch.finfo().min
