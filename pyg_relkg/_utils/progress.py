"""Shows what a run is doing: as a bar on a terminal, and elsewhere as a line now and then."""

import io
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tqdm import tqdm

from pyg_relkg._utils.text import say

LINE_SECONDS = 20
TIMED = "{desc}: {elapsed} so far"
COUNTED = "{desc}: {percentage:.0f}% |{bar}| after {elapsed}, up to {remaining} left{postfix}"

_BARS: ContextVar[list[tqdm] | None] = ContextVar("bars", default=None)
"""Holds the present task's bar, if progress is shown."""


@contextmanager
def reporting(is_shown: bool, first_task: str) -> Iterator[None]:
    """Within this block, :func:`begin` and :func:`tell` write to stderr if ``is_shown``."""
    bars, is_over, is_terminal = list[tqdm](), threading.Event(), _is_terminal()

    def keep_showing() -> None:  # In a thread, since one call into torch may take minutes.
        while not is_over.wait(1 if is_terminal else LINE_SECONDS):
            for bar in bars.copy():
                bar.refresh() if is_terminal else say(str(bar))

    token, thread = _BARS.set(bars if is_shown else None), threading.Thread(target=keep_showing)
    thread.start()
    try:
        begin(first_task)
        yield
    finally:
        is_over.set()
        thread.join()
        _BARS.reset(token)
        for bar in bars:
            bar.close()


def _is_terminal() -> bool:
    """Under ``pythonw`` there is no stderr, and a logger's stand-in for it may only write."""
    return getattr(sys.stderr, "isatty", bool)()


def is_reporting() -> bool:
    return _BARS.get() is not None


def tell(text: str) -> None:
    if text and is_reporting():
        say(text)


def begin(task: str, share: float | None = None) -> tqdm:
    """Ends the present task. If the new one has a ``share`` that is done, keep it in ``bar.n``."""
    if (bars := _BARS.get()) is None:
        return tqdm(disable=True)
    if bars:
        bars.pop().close()
    text, is_terminal = TIMED if share is None else COUNTED, _is_terminal()
    text = text if is_terminal else text.replace(" |{bar}|", "")
    file = sys.stderr if is_terminal else io.StringIO()  # The bar then only keeps the time.
    bars.append(tqdm(None, task, 1, leave=False, file=file, initial=share or 0, bar_format=text))
    return bars[0]
