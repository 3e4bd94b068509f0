"""Time and memory of a step. Needs only the standard library, since TensorFlow's environment runs it too."""

import ctypes
import gc
import re
import time
from collections.abc import Callable, Mapping
from pathlib import Path

Step = Callable[[], object]
ROUNDS, CALLS_PER_ROUND, SECONDS_PER_ROUND = 3, 2, 0.3


def best_seconds(steps: Mapping[str, Step]) -> dict[str, float]:
    """The fastest call of each step. They take turns, so that a busy spell does not fall on one alone."""
    for step in steps.values():
        step()
    times: dict[str, list[float]] = {name: [] for name in steps}
    for _ in range(ROUNDS):
        for name, step in steps.items():
            turn: list[float] = []
            while len(turn) < CALLS_PER_ROUND or sum(turn) < SECONDS_PER_ROUND:
                start = time.perf_counter()
                step()
                turn.append(time.perf_counter() - start)
            times[name] += turn
    return {name: min(seconds) for name, seconds in times.items()}


def peak_growth(step: Step) -> int:
    """The most resident memory that a warmed-up step adds, in bytes. Linux with glibc only."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = resident_bytes("VmRSS")
    step()
    return resident_bytes("VmHWM") - before


def resident_bytes(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def costs(forward: Mapping[str, Step], training: Mapping[str, Step]) -> dict[str, dict[str, float]]:
    """For each contender, the three figures of the table."""
    forward_seconds, training_seconds = best_seconds(forward), best_seconds(training)
    return {
        name: {"forward": forward_seconds[name], "training": training_seconds[name], "memory": peak_growth(step)}
        for name, step in training.items()
    }
