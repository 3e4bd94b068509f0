import contextlib
import random
import tracemalloc

import google_crc32c
import numpy as np
import pytest

from tests.paths import FIXTURES
from torchgat.errors import FileError, TorchGATError, UnsupportedError
from torchgat.tfio import schema
from torchgat.tfio.bundle import Bundle, Entry
from torchgat.tfio.object_graph import read_object_graph
from torchgat.tfio.table import mask_crc, read_table

BUNDLES = FIXTURES / "bundles"


def read_all(prefix):
    bundle = Bundle(prefix)
    return {key: bundle.read(key) for key in bundle.entries}


def varints(*values):
    encoded = bytearray()
    for value in values:
        while value >= 0x80:
            encoded.append(value & 0x7F | 0x80)
            value >>= 7
        encoded.append(value)
    return bytes(encoded)


def write_table(path, table):
    """An index with valid checksums, so that a test reaches the checks behind them."""

    def block(records):
        body = b"".join(varints(0, len(key), len(value)) + key + value for key, value in records)
        body += bytes(4) + (1).to_bytes(4, "little") + b"\0"
        return body + mask_crc(google_crc32c.value(body)).to_bytes(4, "little")

    data = block(sorted(table.items()))
    index = block([(b"\xff", varints(0, len(data) - 5))])
    footer = varints(0, 0, len(data), len(index) - 5).ljust(40, b"\0") + path.read_bytes()[-8:]
    path.write_bytes(data + index + footer)


@contextlib.contextmanager
def editing(index, key, kind="BundleEntry"):
    table = read_table(index)
    proto = schema.parse(kind, table[key])
    yield proto
    write_table(index, table | {key: proto.SerializeToString()})


@pytest.mark.parametrize("name", ["dtypes", "sliced"])
def test_reads_what_tensorflow_wrote(name):
    tensors, expected = read_all(BUNDLES / name / "ckpt"), np.load(BUNDLES / name / "expected.npz")
    assert set(tensors) - {"string"} == set(expected)
    for key, array in expected.items():
        np.testing.assert_array_equal(tensors[key], array, strict=True)
        assert tensors[key].flags.writeable


def test_entries_give_the_stored_dtype_and_whole_shapes():
    assert Bundle(BUNDLES / "dtypes" / "ckpt").entries["bfloat16"] == Entry("bfloat16", (2, 3))
    expected = {"grid": Entry("float32", (5, 4)), "long": Entry("int8", (8300,))}
    assert Bundle(BUNDLES / "sliced" / "ckpt").entries == expected


def test_strings():
    strings = Bundle(BUNDLES / "dtypes" / "ckpt").read("string")
    assert strings.tolist() == [[b"", b"\x00\xff"], [b"graph", b"x" * 300]]


def test_a_large_tensor_is_read_without_a_copy(copy_of):
    folder = copy_of("bundles/dtypes")
    values = np.arange(3_000_000, dtype=np.float32).reshape(-1, 3)
    with (folder / "ckpt.data-00000-of-00001").open("ab") as file, editing(folder / "ckpt.index", b"float32") as entry:
        entry.offset, entry.size = file.tell(), file.write(values.tobytes())
        entry.shape.dim[0].size, entry.crc32c = len(values), mask_crc(google_crc32c.value(values.tobytes()))
    bundle = Bundle(folder / "ckpt")
    tracemalloc.start()
    found = bundle.read("float32")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(found, values)
    assert peak < 1.1 * values.nbytes


@pytest.mark.parametrize(
    ("file", "damage", "cause"),
    [
        ("ckpt.data-00001-of-00002", None, "is missing"),
        ("ckpt.data-00001-of-00002", lambda data: data[:-1], "is truncated"),
        ("ckpt.data-00000-of-00002", lambda data: b"?" + data[1:], "checksum"),
        ("ckpt.data-00000-of-00002", lambda _: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        ("ckpt.index", None, "is missing"),
        ("ckpt.index", lambda data: data[:-1], "is truncated"),
        ("ckpt.index", lambda _: b"", "is truncated"),
        ("ckpt.index", lambda data: data[:20] + b"?" + data[21:], "checksum"),
        ("ckpt.index", lambda data: data[100:], "past the end"),
    ],
)
def test_damage_names_the_file_and_the_cause(copy_of, file, damage, cause):
    path = copy_of("bundles/sliced") / file
    if damage is None:
        path.unlink()
    else:
        path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(FileError, match=f"{file} .*{cause}"):
        read_all(path.parent / "ckpt")


@pytest.mark.parametrize(
    ("key", "size", "cause"),
    [(b"float32", 24, "are not a float32 tensor"), (b"float32", 12 << 40, "truncated"), (b"string", 24, "string")],
)
def test_a_huge_declared_shape_is_refused_on_opening(copy_of, key, size, cause):
    folder = copy_of("bundles/dtypes")
    with editing(folder / "ckpt.index", key) as entry:
        entry.shape.dim[0].size, entry.size = 1 << 40, size
    with pytest.raises(FileError, match=cause):
        Bundle(folder / "ckpt")


def test_slices_must_cover_the_tensor_once(copy_of):
    folder = copy_of("bundles/sliced")
    with editing(folder / "ckpt.index", b"long") as entry:
        del entry.slices[0]
    with pytest.raises(FileError, match="do not add up"):
        Bundle(folder / "ckpt")
    with editing(folder / "ckpt.index", b"long") as entry:
        entry.slices.append(entry.slices[0])
        entry.shape.dim[0].size = 8200 + 36 + 8200
    with pytest.raises(FileError, match="overlap"):
        Bundle(folder / "ckpt")


def test_big_endian_is_refused(copy_of):
    folder = copy_of("bundles/dtypes")
    with editing(folder / "ckpt.index", b"", "BundleHeader") as header:
        header.endianness = 1
    with pytest.raises(UnsupportedError, match="big-endian"):
        Bundle(folder / "ckpt")


def test_an_unknown_key_is_named():
    with pytest.raises(FileError, match="no tensor 'kernel'"):
        Bundle(BUNDLES / "dtypes" / "ckpt").read("kernel")


@pytest.mark.parametrize("name", ["dtypes", "sliced"])
def test_a_changed_byte_never_gives_other_numbers(copy_of, name):
    folder, rng, refused = copy_of(f"bundles/{name}"), random.Random(0), 0
    expected = read_all(folder / "ckpt")
    for _ in range(200):
        path = rng.choice(sorted(folder.glob("ckpt.*")))
        original = path.read_bytes()
        changed = bytearray(original)
        changed[rng.randrange(len(changed))] ^= rng.randrange(1, 256)
        path.write_bytes(changed)
        try:
            np.testing.assert_equal(read_all(folder / "ckpt"), expected)
        except TorchGATError:
            refused += 1
        path.write_bytes(original)
    assert refused > 150  # The rest hit the footer's padding, or a block that is never read.


def follow(nodes, path):
    node = nodes[0]
    for name in path.split("/"):
        node = nodes[node.children[name]]
    return node


@pytest.mark.parametrize(("prefix", "root"), [("keras/variables/variables", ""), ("objects/ckpt-1", "model/")])
def test_the_object_graph_leads_to_each_weight(prefix, root):
    bundle = Bundle(BUNDLES / prefix)
    nodes = read_object_graph(bundle)
    assert follow(nodes, f"{root}layer_with_weights-0").checkpoint_key is None
    for name, expected in np.load(BUNDLES / "keras" / "expected.npz").items():
        variable = follow(nodes, f"{root}layer_with_weights-0/{name}")
        assert variable.full_name == f"dense/{name}"
        np.testing.assert_array_equal(bundle.read(variable.checkpoint_key), expected)


def test_an_optimizer_owns_its_slots():
    nodes = read_object_graph(Bundle(BUNDLES / "objects" / "ckpt-1"))
    keys = [nodes[slot].checkpoint_key for slot in follow(nodes, "optimizer").slot_variables]
    assert len(keys) == 4
    assert all(".OPTIMIZER_SLOT" in key for key in keys)


def test_a_name_based_checkpoint_has_no_object_graph():
    assert read_object_graph(Bundle(BUNDLES / "dtypes" / "ckpt")) is None
