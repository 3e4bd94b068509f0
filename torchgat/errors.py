"""The errors that torchgat raises on purpose. Only their base class is public."""


class TorchGATError(Exception):
    """Base of every error that torchgat raises on purpose."""


class InputError(TorchGATError, ValueError):
    """An argument, option or graph is wrong. The message names it, with what was expected and found."""


class FileError(TorchGATError):
    """A file is missing, damaged, unwritable or not of the kind asked for. The message names it."""


class UnsupportedError(TorchGATError):
    """A sound model uses something that cannot be reproduced exactly. The message names the way out."""
