"""Timing and printing for the benchmarks."""

import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any


def timed(action: Callable[[], Any], repeats: int = 1) -> tuple[float, Any]:
    """Return the best time of an action, and its last result."""
    best = float("inf")
    for _ in range(repeats):
        started = time.perf_counter()
        result = action()
        best = min(best, time.perf_counter() - started)
    return best, result


def in_fresh_process(action: Callable[..., Any], *arguments: Any) -> tuple[float, float]:
    """Return an action's seconds, and the peak gigabytes of a process that does nothing else."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measured, action, *arguments).result()


def _measured(action: Callable[..., Any], *arguments: Any) -> tuple[float, float]:
    seconds, _ = timed(lambda: action(*arguments))
    # getrusage would report the parent's peak, which a child inherits.
    lines = Path("/proc/self/status").read_text().splitlines()
    return seconds, int(next(line for line in lines if "VmHWM" in line).split()[1]) * 1024 / 1e9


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
