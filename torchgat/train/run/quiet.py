"""Keeps Lightning's tips, and its warnings that do not apply to graphs, off the console."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

_IRRELEVANT = (
    r".*smaller than the logging interval",
    r".*module\(s\) in eval mode at the start of training",  # The module switches them itself.
    r".*isinstance\(treespec, LeafSpec\)",  # Lightning's own use of a deprecated torch name.
    r".*was called before the ``update`` method",  # A process had no share of a small split.
    r"(?s)Grad strides do not match.*grad\.sizes\(\) = \[\d+, 1\]",  # The stride of an axis of size 1 means nothing.
    r".*Please add the following callbacks: \['Timer'\]",  # A run that max_time has stopped goes on without it.
)

_LEVELS = {
    "lightning.pytorch": logging.WARNING,
    "lightning.fabric": logging.WARNING,
    # It tells that a process has died, just before it kills all others.
    "lightning.fabric.strategies.launchers.subprocess_script": logging.INFO,
}


@contextmanager
def quiet_lightning() -> Iterator[None]:
    loggers = [logging.getLogger(name) for name in _LEVELS]
    levels = [logger.level for logger in loggers]
    with warnings.catch_warnings():
        for message in _IRRELEVANT:
            warnings.filterwarnings("ignore", message)
        try:
            for logger in loggers:
                logger.setLevel(_LEVELS[logger.name])
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)
