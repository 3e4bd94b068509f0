import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from torchgat import TorchGATError
from torchgat import functional as F

DATA, IDS = torch.tensor([1.0, 2.0, 4.0, 100.0]), torch.tensor([0, 2, 0, -1])
LOWEST, HIGHEST = torch.finfo().min, torch.finfo().max
OPS = [F.segment_sum, F.segment_mean, F.segment_max, F.segment_min, F.segment_prod, F.segment_softmax]


@pytest.mark.parametrize(
    ("op", "expected"),
    [
        (F.segment_sum, [5, 0, 2]),
        (F.segment_mean, [2.5, 0, 2]),
        (F.segment_max, [4, LOWEST, 2]),
        (F.segment_min, [1, HIGHEST, 2]),
        (F.segment_prod, [4, 1, 2]),
    ],
)
def test_empty_segments_and_negative_ids(op, expected):
    assert op(DATA, IDS, 3).tolist() == expected
    assert torch.jit.script(op)(DATA, IDS, 3).tolist() == expected


def test_integer_extremes_mark_empty_segments():
    data, ids = torch.tensor([3, -7], dtype=torch.int32), torch.tensor([0, 0])
    assert F.segment_max(data, ids, 2).tolist() == [3, -(2**31)]
    assert F.segment_min(data, ids, 2).tolist() == [-7, 2**31 - 1]


def test_softmax_is_stable_and_gives_dropped_rows_nothing():
    logits = torch.tensor([-1e4, 1e4, -1e4, torch.nan])
    assert F.segment_softmax(logits, IDS, 3).tolist() == [0.5, 1.0, 0.5, 0.0]


def test_tied_maxima_share_the_gradient():
    data = torch.tensor([2.0, 2.0, 1.0], requires_grad=True)
    F.segment_max(data, torch.zeros(3, dtype=torch.int64), 1).backward()
    assert data.grad.tolist() == [0.5, 0.5, 0.0]


def test_mean_counts_past_the_range_of_bfloat16():
    data = torch.zeros(1024, dtype=torch.bfloat16).index_fill(0, torch.tensor([0]), 1024)
    assert F.segment_mean(data, torch.zeros(1024, dtype=torch.int64), 1).tolist() == [1.0]


@given(st.lists(st.integers(0, 4), min_size=1, max_size=3), st.data())
def test_sum_agrees_with_a_loop_for_ids_of_any_rank(shape, draw):
    data = torch.randn(shape)
    ids = torch.randint(-1, 3, shape[: draw.draw(st.integers(0, len(shape)))])
    expected = torch.zeros(3, *data.shape[ids.dim() :])
    for position in np.ndindex(*ids.shape):
        if ids[position] >= 0:
            expected[ids[position]] += data[position]
    torch.testing.assert_close(F.segment_sum(data, ids, 3), expected)


@pytest.mark.parametrize("op", OPS)
def test_gradients(op):
    data = torch.randn(7, 2, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda d: op(d, torch.tensor([2, 0, 1, 2, -1, 0, 2]), 3), data)


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize(
    ("ids", "cause"), [([0, 3, 0, 0], "index 3 is out of range"), ([0, 1], "leading axes"), ([0.0] * 4, "integers")]
)
def test_bad_ids_are_refused(op, ids, cause):
    with pytest.raises(TorchGATError, match=f"segment_ids.*{cause}"):
        op(DATA, torch.tensor(ids), 3)
