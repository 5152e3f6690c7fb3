"""The ``relkg`` command. Nothing here imports torch before the arguments are known to be right."""

import gc
import io
import os
import sys
import warnings
from collections.abc import Sequence
from contextlib import ExitStack, redirect_stderr, redirect_stdout

from pyg_relkg._utils.text import say
from pyg_relkg.cli.parser import parser

SHARED = ("train", "update", "classify", "compare", "evaluate")
"""The commands that the processes of a ``torchrun`` job share. The first does the others alone."""


def program() -> int:
    """:func:`main`, for a process of its own."""
    # The imports make a million objects that live to the end. Collections would go through them
    # again and again, also at the exit, and take a quarter of a short command's time.
    gc.set_threshold(100_000, 50, 100)
    code = main()
    gc.freeze()
    return code


def main(argv: Sequence[str] | None = None) -> int:
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):  # Its encoding may lack a name's characters.
            stream.reconfigure(errors="backslashreplace")
    options = vars(parser().parse_args(argv))
    # Large tensors then sit on huge pages, which saves a fault for every 4 KiB of each.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    command = options.pop("command")
    is_first = os.environ.get("WORLD_SIZE", "1") == "1" or os.environ.get("RANK", "0") == "0"
    if not is_first and command not in SHARED:
        return 0
    try:
        from pyg_relkg._utils.devices import memory_advice
        from pyg_relkg.cli import commands

        with warnings.catch_warnings(), ExitStack() as stack:
            stack.enter_context(memory_advice("Try --device cpu, or a machine with more"))
            warnings.showwarning = lambda message, *_, **__: say(f"Note: {message}")
            if not is_first:
                stack.enter_context(redirect_stdout(io.StringIO()))
                stack.enter_context(redirect_stderr(io.StringIO()))
            getattr(commands, command)(**options)
        sys.stdout.flush()
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        say("Interrupted")
        return 130
    except (ValueError, OSError, MemoryError, FloatingPointError, ModuleNotFoundError) as error:
        message = str(error) or type(error).__name__
        if isinstance(error, OSError) and error.strerror:
            message = f"{error.strerror}: {error.filename}" if error.filename else error.strerror
        say(f"relkg: error: {message}")
        return 1
    return 0
