"""What a checkpoint's pickle would build, checked from its opcodes before torch builds it."""

import pickletools
import re
from dataclasses import dataclass

from torchgat.errors import UnsupportedError
from torchgat.limits import MAX_NESTING, MAX_PLAIN_VALUES, Budget, check_limit

# Fewer than `weights_only` allows: that list grows with each imported library, and can allocate any size.
_ALLOWED = re.compile(
    r"collections (OrderedDict|Counter)|__builtin__ set|torch (Size|\w+Storage)"
    r"|torch\._utils _rebuild_(tensor_v2|parameter)"
)
_FILLERS = ("APPEND", "APPENDS", "SETITEM", "SETITEMS", "BUILD")


@dataclass(slots=True)
class _Extent:
    values: int = 1
    depth: int = 0


def check_pickle(content: bytes) -> None:
    """A tuple that is very deep, or holds another many times over, would crash or stall torch as it hashes a key."""
    budget = Budget(MAX_PLAIN_VALUES, "values in the checkpoint")
    frames: list[list[_Extent]] = [[]]  # The stack, cut at its marks.
    memo: dict[object, _Extent] = {}
    for opcode, argument, _ in pickletools.genops(content):
        if opcode.name == "GLOBAL" and not _ALLOWED.fullmatch(str(argument)):
            raise UnsupportedError(f"holds more than tensors and plain data: {argument!r:.80}")
        if opcode.name == "MARK":
            frames.append([])
            check_limit(len(frames) - 1, MAX_NESTING, "levels of nesting in the checkpoint")
        elif opcode.name.endswith("PUT"):
            memo[argument] = frames[-1][-1]
        elif opcode.name.endswith("GET"):
            frames[-1].append(memo[argument])
            budget.spend(memo[argument].values)
        elif opcode.stack_after:
            fills = opcode.name in _FILLERS
            if pickletools.markobject in opcode.stack_before:
                parts = frames.pop()
            else:
                parts = [frames[-1].pop() for _ in opcode.stack_before[fills:]]
            if not fills:
                frames[-1].append(_Extent())
                budget.spend(1)
            _hold(frames[-1][-1], parts)


def _hold(container: _Extent, parts: list[_Extent]) -> None:
    for part in parts:
        container.values += part.values
        container.depth = max(container.depth, part.depth + 1)
    check_limit(container.depth, MAX_NESTING, "levels of nesting in the checkpoint")
