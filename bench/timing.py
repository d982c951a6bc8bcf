"""Time, peak memory, local clusters and printing for the benchmarks."""

import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from scalekc.resources import peak_memory

_ROOT = Path(__file__).parents[1]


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
    # A Dask worker is a daemon, from which multiprocessing refuses to start a process.
    with tempfile.TemporaryDirectory() as folder:
        letter = Path(folder, "letter")
        letter.write_bytes(pickle.dumps(partial(action, *arguments)))
        subprocess.run([sys.executable, "-m", __name__, letter], cwd=_ROOT, check=True)
        return pickle.loads(letter.read_bytes())


def _answer(letter: Path) -> None:
    seconds, _ = timed(pickle.loads(letter.read_bytes()))
    letter.write_bytes(pickle.dumps((seconds, peak_memory() / 1e9)))


@contextmanager
def local_client(workers: int) -> Iterator[Any]:
    """Start worker processes of one core each, on loopback."""
    from distributed import Client, LocalCluster

    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=workers, env={"SLURM_CPUS_PER_TASK": "1"}, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


def _cell(value: Any) -> str:
    if pd.isna(value):
        return ""
    if isinstance(value, bool) or not isinstance(value, int | float):
        return str(value)
    if isinstance(value, int) or 1000 <= abs(value) < 1e9:
        return f"{value:,.0f}"
    return f"{value:.3g}"


def print_table(frame: pd.DataFrame) -> None:
    """Print a Markdown table."""
    lines = [frame.columns, ["---"] * frame.shape[1], *frame.astype(object).to_numpy()]
    print("", *(f"| {' | '.join(map(_cell, line))} |" for line in lines), sep="\n", flush=True)


if __name__ == "__main__":
    _answer(Path(sys.argv[1]))
