"""The `threads` and `progress` arguments that every batch call takes."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from pylca import _native
from pylca._core.scalars import flag, thread_count


class ProgressBar:
    """The extension calls `show` every 50 ms, `show_gap` for one signal, and `close` at the end."""

    def __init__(self, delay: float = 0) -> None:
        from tqdm.auto import tqdm

        self._bar = tqdm(
            desc="pylca",
            total=1.0,
            delay=delay,
            miniters=0,
            disable=not _stderr_is_open(),
            bar_format="{l_bar}{bar}| {elapsed}<{remaining}{postfix}",
        )

    def show(self, done: float) -> None:
        self._bar.update(max(min(done, 1.0) - self._bar.n, 0.0))

    def show_gap(self, gap: float) -> None:
        self.show_note(f"gap {gap:.1e}")

    def show_note(self, text: str) -> None:
        self._bar.set_postfix_str(text, refresh=False)

    def close(self, finished: bool) -> None:
        if finished:
            self._bar.n = 1.0
        self._bar.close()


def _stderr_is_open() -> bool:
    return sys.stderr is not None and not getattr(sys.stderr, "closed", False)


def _bar_if_watched() -> ProgressBar | None:
    """A bar that appears after two seconds, if a terminal or a notebook will show it."""
    # Loggers and GUIs replace stderr with objects that may have no more than `write`.
    on_terminal = _stderr_is_open() and hasattr(sys.stderr, "isatty") and sys.stderr.isatty()
    return ProgressBar(delay=2) if on_terminal or "ipykernel" in sys.modules else None


class RunOptions(NamedTuple):
    threads: int  # 0 for OpenMP's default
    open_bar: Callable[[], ProgressBar | None] | None
    open_at_once: bool  # if False, the bar is opened only for a long call


DEFAULT = RunOptions(0, _bar_if_watched, False)


def run(threads: int | None, progress: bool | None) -> RunOptions:
    if threads is None and progress is None:
        return DEFAULT
    team = 0 if threads is None else min(thread_count(threads), 1 << 20)
    if team < 0:
        team = max(_native.default_threads() + 1 + team, 1)
    if progress is None:
        return RunOptions(team, _bar_if_watched, False)
    return (
        RunOptions(team, ProgressBar, True)
        if flag(progress, "progress")
        else RunOptions(team, None, False)
    )


@contextmanager
def progress(options: RunOptions) -> Iterator[Callable[[float], None]]:
    """For a loop in Python: a function that shows the share that is done, on the call's bar."""
    bar, finished = options.open_bar and options.open_bar(), False
    try:
        yield bar.show if bar else lambda done: None
        finished = True
    finally:
        if bar:
            bar.close(finished)


def as_arguments(options: RunOptions) -> dict[str, int | bool | None]:
    """The arguments from which `run` makes these options."""
    automatic = options.open_bar is _bar_if_watched
    return {
        "threads": options.threads or None,
        "progress": None if automatic else options.open_at_once,
    }
