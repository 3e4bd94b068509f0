"""The `torchgat` command: argument parsing and printing. Each command imports what it needs when it runs."""

import sys
import warnings
from collections.abc import Sequence

from torchgat.cli.parser import TRAINING_VERBS, parse
from torchgat.cli.printing import printable
from torchgat.errors import TorchGATError


def main(argv: Sequence[str] | None = None) -> None:
    arguments = list(sys.argv[1:] if argv is None else argv)
    warnings.formatwarning = lambda message, *_, **__: f"warning: {printable(str(message))}\n"
    try:
        if arguments and arguments[0] in TRAINING_VERBS:
            from torchgat.cli import training

            training.run(arguments)
        else:
            options = parse(arguments)
            options.pop("run")(**options)
    except TorchGATError as error:
        print("error:", "\n".join(map(printable, str(error).split("\n"))), file=sys.stderr)
        raise SystemExit(1) from None
    except KeyboardInterrupt:
        raise SystemExit(130) from None
