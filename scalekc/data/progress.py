"""Progress: a bar on a terminal, and plain lines in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

_QUIET_SECONDS = 3.0


class Progress:
    """Report each step of a fit on standard error.

    Parameters
    ----------
    enabled
        ``None`` reports only on a terminal, and only once the fit has run for a few seconds.
    """

    def __init__(self, enabled: bool | None = False) -> None:
        self._on_terminal = sys.stderr is not None and sys.stderr.isatty()
        self._enabled = self._on_terminal if enabled is None else enabled
        self._started = time.monotonic()
        self._quiet = _QUIET_SECONDS if enabled is None else 0.0

    @contextmanager
    def step(self, label: str, rows: int | None) -> Iterator[Callable[[int], object]]:
        """Yield a function that takes the number of rows newly done."""
        elapsed = time.monotonic() - self._started
        if self._enabled and not self._on_terminal:
            size = f" ({rows:,} rows)" if rows else ""
            print(f"[{elapsed:7.1f} s] {label}{size}", file=sys.stderr, flush=True)
        if not (self._enabled and self._on_terminal):
            yield lambda rows: None
            return
        with tqdm(
            desc=f"[{elapsed:.0f} s] {label}",
            total=rows,
            unit=" rows",
            unit_scale=True,
            bar_format=None if rows else "{desc}",
            leave=False,
            delay=max(0.0, self._quiet - elapsed),
        ) as bar:
            yield bar.update
