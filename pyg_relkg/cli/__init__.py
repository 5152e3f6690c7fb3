"""The ``relkg`` command. Nothing here imports torch before the arguments are known to be right."""

import os
import sys
import warnings
from collections.abc import Sequence

from pyg_relkg.cli.parser import parser
from pyg_relkg.text import say


def main(argv: Sequence[str] | None = None) -> int:
    options = vars(parser().parse_args(argv))
    # Large tensors then sit on huge pages, which saves a fault for every 4 KiB of each.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    try:
        from pyg_relkg.cli import commands

        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: say(f"Note: {message}")
            getattr(commands, options.pop("command"))(**options)
        sys.stdout.flush()
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        say("Interrupted. To go on with a training run, repeat its command with --out and --resume")
        return 130
    except (ValueError, OSError, MemoryError, FloatingPointError) as error:
        message = str(error) or type(error).__name__
        if isinstance(error, OSError) and error.strerror:
            message = f"{error.strerror}: {error.filename}" if error.filename else error.strerror
        say(f"relkg: error: {message}")
        return 1
    return 0
