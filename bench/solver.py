"""KernelRidge against the Falkon package. It takes about 15 minutes on two cores."""

from collections.abc import Iterator

import psutil

from bench.falkon_peer import time_falkon
from bench.problem import Problem, rows_of
from bench.report import table, timed

CASES = [(10**6, 11, 2000), (10**6, 100, 2000), (200_000, 11, 8000), (10**4, 11, 2000)]
STREAMING = {
    "16 MiB tiles": {"max_cpu_mem": 2**24},
    "32 MiB tiles": {"max_cpu_mem": 2**25},
    "128 MiB tiles": {"max_cpu_mem": 2**27},
    "defaults": {},
}
STORED = {"store_kernel_d_threshold": 1}
TRIAL_ENTRIES = 6 * 10**7


def fastest_streaming(problem: Problem) -> str:
    """Try each of Falkon's streaming settings on the first rows."""
    rows = max(TRIAL_ENTRIES // problem.size, problem.size)
    trial = Problem(problem.x[:rows], problem.y[:rows], problem.size)
    times = {}
    for name, settings in STREAMING.items():
        try:
            times[name] = time_falkon(trial, **settings)[0]
        except MemoryError:  # the tile budget is too small for this many centres
            continue
    return min(times, key=times.get)


def compare() -> Iterator[dict[str, object]]:
    for rows, columns, size in CASES:
        problem, repeats = Problem(*rows_of(rows, columns), size), 5 if rows <= 10**4 else 1
        ours, model = timed(lambda p=problem: p.model().fit(p.x, p.y), repeats + (size < 8000))
        name = fastest_streaming(problem)
        theirs, predict = time_falkon(problem, repeats, **STREAMING[name])
        fits = 4 * rows * size < 0.6 * psutil.virtual_memory().total
        stored = time_falkon(problem, repeats, **STORED)[0] if fits else float("nan")
        yield {
            "Rows × columns, centres": f"{rows:,} × {columns}, {size:,}",
            "scalekc, s": ours,
            "Its excess": problem.excess(model.predict),
            "Falkon streaming, s": f"{theirs:.3g} ({name})",
            "Ratio": theirs / ours,
            "Falkon storing the kernel, s": stored,
            "Ratio ": stored / ours,
            "Falkon's excess": problem.excess(predict),
        }


if __name__ == "__main__":
    table(compare())
