"""Users' names on their way in and out."""

import difflib
import re
import sys
import unicodedata
import warnings
from collections.abc import Iterable
from inspect import currentframe
from itertools import takewhile
from traceback import walk_stack

from tqdm import tqdm

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def clean(name: object) -> str:
    """The only changes that a name undergoes: trimming and Unicode NFC."""
    return unicodedata.normalize("NFC", str(name).strip())


def note_lookalikes(kind: str, names: Iterable[str]) -> None:
    """Names stay exact, so two that differ only by a slip of typing are pointed out."""
    first: dict[str, str] = {}
    for name in names:
        plain = " ".join(unicodedata.normalize("NFKC", name).casefold().rstrip(".").split())
        if first.setdefault(plain, name) != name:
            warn(f"{first[plain]!r} and {name!r} are two different {kind}")
            return


def printable(text: str) -> str:
    """``text`` on one line, with nothing in it that a terminal would obey."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def say(text: str) -> None:
    tqdm.write(printable(text), file=sys.stderr)  # Above any bar.


def warn(text: str | Warning) -> None:
    """Warns at the user's own line, however deep in the library the cause lies."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_stack(currentframe()))
    ours = takewhile(lambda name: name.startswith(("pyg_relkg", "contextlib")), modules)
    warnings.warn(text, stacklevel=1 + len(list(ours)))


def unknown(kind: str, name: str, known: Iterable[str]) -> ValueError:
    """The error for a name that is not among ``known``, with the nearest that are."""
    names = {option.casefold(): option for option in known}
    wanted = name.casefold()
    pool = list(names)
    if len(pool) > 50_000:  # difflib takes a second for every 50,000.
        pool = [option for option in pool if wanted[:3] in option or wanted[-3:] in option][:50_000]
    close = difflib.get_close_matches(wanted, pool, n=3)
    close = close or [option for option in pool if wanted and wanted in option][:3]
    if len(names) <= 32 and not close:
        return ValueError(f"Unknown {kind} {name!r}. Choose from {_listed(names.values())}")
    hint = f". Did you mean {_listed(names[option] for option in close)}?" if close else ""
    return ValueError(f"Unknown {kind} {name!r}{hint}")


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names))
