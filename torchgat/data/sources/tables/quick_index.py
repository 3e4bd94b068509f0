"""Finding millions of ids that are written exactly as the nodes have them, several times faster than pyarrow does.

Its `index_in` probes for one id at a time, and waits for memory at each. Here each step is taken in NumPy for thousands
of ids at once, so the waits overlap.
"""

from abc import ABC, abstractmethod

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from torchgat.spec.cells import is_text

_LONGEST = 63  # bytes
_MOST_PLACES_A_NUMBER = 16
_AT_A_TIME = 1 << 15  # Texts whose working arrays fit the processor's cache.
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_FIRST_BYTES = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)


class QuickIndex(ABC):
    """The places of some distinct ids."""

    def find_all(self, cells: pa.ChunkedArray, places: np.ndarray) -> bool:
        """Fill `places` with those of `cells`, unless one of them is not there."""
        if not (is_text(cells.type) or pa.types.is_integer(cells.type)) or cells.null_count:
            return False
        start = 0
        for chunk in cells.chunks:
            for offset in range(0, len(chunk), _AT_A_TIME):
                some = chunk.slice(offset, _AT_A_TIME)
                if not self._find(some, places[start : start + len(some)]):
                    return False
                start += len(some)
        return True

    @abstractmethod
    def _find(self, cells: pa.Array, places: np.ndarray) -> bool: ...


def quick_index(ids: pa.Array) -> QuickIndex | None:
    """None for `ids` that are too long."""
    if not len(ids) or pc.max(pc.binary_length(ids)).as_py() > _LONGEST:
        return None
    numbers = _plain_numbers(ids) if ids[0].as_py().isdecimal() else None
    if numbers is not None and numbers.max() < _MOST_PLACES_A_NUMBER * len(ids):
        return _NumberIndex(numbers)
    return _TextIndex(ids)


class _NumberIndex(QuickIndex):
    """Ids that are small whole numbers index a table of their places."""

    def __init__(self, numbers: np.ndarray) -> None:
        self._places = np.full(numbers.max() + 2, -1, np.int32)  # The last stands for all larger numbers.
        self._places[numbers] = np.arange(len(numbers))

    def _find(self, cells: pa.Array, places: np.ndarray) -> bool:
        numbers = _plain_numbers(cells)
        if numbers is None:
            return False
        places[:] = self._places.take(numbers, mode="clip")
        return bool(places.min() >= 0)


class _TextIndex(QuickIndex):
    """A hash table in which a text is a few 64-bit words, and a taken slot passes its text on to the next."""

    def __init__(self, texts: pa.Array) -> None:
        # The last byte of the last word is left for the length.
        self._width = (pc.max(pc.binary_length(texts)).as_py() or 0) // 8 + 1
        self._bits = (4 * len(texts)).bit_length()
        self._words = self._as_words(texts)
        self._places = np.full(1 << self._bits, -1, np.int32)
        pending, slots = np.arange(len(texts), dtype=np.int32), self._slots(self._words)
        while len(pending):
            is_free = self._places[slots] < 0
            self._places[slots[is_free]] = pending[is_free]
            has_lost = self._places[slots] != pending
            pending, slots = pending[has_lost], self._next(slots[has_lost])

    def _find(self, cells: pa.Array, places: np.ndarray) -> bool:
        words = self._as_words(cells if is_text(cells.type) else cells.cast(pa.string()))
        slots = self._slots(words)
        pending: np.ndarray | None = None  # At first all are.
        while len(slots):
            found = self._places.take(slots)
            if found.min() < 0:
                return False
            places[slice(None) if pending is None else pending] = found
            candidates = self._words.take(found, axis=0)
            differs = candidates[:, 0] != words[:, 0]
            for position in range(1, self._width):
                differs |= candidates[:, position] != words[:, position]
            others = np.flatnonzero(differs)
            pending = others if pending is None else pending[others]
            words, slots = words.take(others, axis=0), self._next(slots[others])
        return True

    def _as_words(self, texts: pa.Array) -> np.ndarray:
        """uint64 [texts, width]: each text's bytes, then zeros, and last its length. A longer text is cut."""
        _, offsets, content = texts.buffers()
        dtype = np.int64 if pa.types.is_large_string(texts.type) else np.int32
        bounds = np.frombuffer(offsets, dtype)[texts.offset : texts.offset + len(texts) + 1].astype(np.intp)
        starts, lengths = bounds[:-1] - bounds[0], np.diff(bounds)
        padded = np.zeros(bounds[-1] - bounds[0] + 8 * self._width, np.uint8)
        padded[: bounds[-1] - bounds[0]] = np.frombuffer(content or b"", np.uint8)[bounds[0] : bounds[-1]]
        word_at = np.ndarray(len(padded) - 7, "<u8", padded, strides=(1,))  # One for every byte, so they overlap.
        words = np.empty((len(texts), self._width), np.uint64)
        for position in range(self._width):
            kept = _FIRST_BYTES.take(lengths - 8 * position, mode="clip")
            np.bitwise_and(word_at[8 * position :][starts], kept, out=words[:, position])
        words[:, -1] &= _FIRST_BYTES[7]
        words[:, -1] |= np.minimum(lengths, 255).view(np.uint64) << np.uint64(56)
        return words

    def _slots(self, words: np.ndarray) -> np.ndarray:
        mixed = words[:, 0] * _MIXER
        for position in range(1, self._width):
            mixed ^= mixed >> np.uint64(32)
            mixed += words[:, position]
            mixed *= _MIXER
        mixed ^= mixed >> np.uint64(29)
        mixed *= _MIXER
        return (mixed >> np.uint64(64 - self._bits)).view(np.int64)

    def _next(self, slots: np.ndarray) -> np.ndarray:
        return (slots + 1) & (len(self._places) - 1)


def _plain_numbers(cells: pa.Array) -> np.ndarray | None:
    """int64, if each cell is a whole number from 0 in its one plain spelling, so that equal numbers are equal ids."""
    try:
        numbers = cells.cast(pa.uint64()).to_numpy().view(np.int64)
    except pa.ArrowInvalid:
        return None
    if is_text(cells.type):  # The cast also takes "007" and "0x1F".
        from_zero = cells.filter(pc.starts_with(cells, "0"))
        if pc.not_equal(from_zero, "0").true_count:
            return None
    return numbers if numbers.min() >= 0 else None
