import operator
from collections import OrderedDict, defaultdict, namedtuple

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from torchgat import TorchGATError
from torchgat.functional import flatten, map_structure, pack_sequence_as

Pair = namedtuple("Pair", "b a")
structures = st.recursive(
    st.none() | st.integers() | st.text(max_size=2),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=12,
)


def test_keys_are_sorted_and_none_is_a_leaf():
    assert flatten({"b": 1, "a": (2, None), "c": OrderedDict(z="text", y=Pair(4, 5))}) == [2, None, 1, 4, 5, "text"]


def test_ranges_and_dict_views_are_sequences():
    assert flatten([range(2), {"a": 5}.values()]) == [0, 1, 5]


def test_packing_follows_sorted_keys_and_keeps_their_order():
    assert list(pack_sequence_as({"b": 0, "a": 0}, [1, 2]).items()) == [("b", 2), ("a", 1)]


@given(structures)
def test_packing_undoes_flattening(structure):
    assert pack_sequence_as(structure, flatten(structure)) == structure


def test_several_structures_are_matched_by_key():
    result = map_structure(operator.sub, {"a": 5, "b": Pair(7, 9)}, {"b": Pair(1, 2), "a": 3})
    assert result == {"a": 2, "b": Pair(6, 7)}
    assert isinstance(result["b"], Pair)


def test_container_types_are_kept():
    class Features(dict):
        pass

    assert type(map_structure(abs, Features(a=-1))) is Features
    assert map_structure(abs, defaultdict(list, a=-1)).default_factory is list


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"a": [1]}, r"structure\['a'\]: a list of 2 against a list of 1"),
        ({"a": (1, 2)}, "a list of 2 against a tuple of 2"),
        ({"a": 1}, "a list of 2 against a leaf"),
        ({"b": [1, 2]}, r"keys \['a'\] against a dict with keys \['b'\]"),
    ],
)
def test_a_mismatch_says_where(other, message):
    with pytest.raises(TorchGATError, match=message):
        map_structure(operator.add, {"a": [1, 2]}, other)


def test_types_may_differ_on_request():
    assert map_structure(operator.add, [1, 2], (10, 20), check_types=False) == [11, 22]


def test_packing_needs_one_value_per_leaf():
    with pytest.raises(TorchGATError, match="has 2 leaves, found 3"):
        pack_sequence_as([0, 0], [1, 2, 3])


def test_gradients_pass_through():
    x = torch.randn(3, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda t: tuple(flatten(map_structure(torch.mul, {"a": [t]}, {"a": [t]}))), x)
