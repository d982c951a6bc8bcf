"""Timing and printing for the benchmarks."""

import time
from collections.abc import Callable
from typing import Any


def timed(action: Callable[[], Any], repeats: int = 1) -> tuple[float, Any]:
    """Return the best time of an action, and its last result."""
    best = float("inf")
    for _ in range(repeats):
        started = time.perf_counter()
        result = action()
        best = min(best, time.perf_counter() - started)
    return best, result


def row(values: Any) -> None:
    """Print one line of a Markdown table."""
    cells = [f"{value:.3g}" if isinstance(value, float) else str(value) for value in values]
    print(f"| {' | '.join(cells)} |", flush=True)


def table(rows: Any) -> None:
    """Print dictionaries as a Markdown table, each as soon as it is ready."""
    print()
    for number, values in enumerate(rows):
        if number == 0:
            row(values)
            row(["---"] * len(values))
        row(values.values())
    print()
