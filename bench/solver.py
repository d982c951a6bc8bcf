"""KernelRidge against the Falkon package. It takes about 15 minutes on two cores."""

import argparse

from bench.falkon_peer import time_falkon
from bench.problem import Problem, rows_of
from bench.report import table, timed

# Rows, columns, centres, and whether Falkon can also store the kernel matrix in 24 GB.
CASES = {
    "main": (10**6, 11, 2000, True),
    "small": (10**4, 11, 2000, True),
    "wide": (10**6, 100, 2000, False),
    "many-centres": (150_000, 11, 8000, False),
}
STREAMING = {
    "16 MiB tiles": {"max_cpu_mem": 2**24},
    "32 MiB tiles": {"max_cpu_mem": 2**25},
    "128 MiB tiles": {"max_cpu_mem": 2**27},
    "defaults": {},
}
STORED = {"store_kernel_d_threshold": 1}
TRIAL_ROWS, TRIAL_CENTRES = 30_000, 2000


def fastest_streaming(problem: Problem) -> str:
    """Try each of Falkon's streaming settings on the first rows."""
    trial = Problem(problem.x[:TRIAL_ROWS], problem.y[:TRIAL_ROWS], TRIAL_CENTRES)
    return min(STREAMING, key=lambda name: time_falkon(trial, **STREAMING[name])[0])


def compare(rows: int, columns: int, size: int, can_store: bool) -> dict[str, object]:
    problem, repeats = Problem(*rows_of(rows, columns), size), 5 if rows <= 10**4 else 1
    ours, model = timed(lambda: problem.model().fit(problem.x, problem.y), repeats + can_store)
    name = fastest_streaming(problem)
    theirs, predict = time_falkon(problem, repeats, **STREAMING[name])
    stored = time_falkon(problem, repeats, **STORED)[0] if can_store else None
    return {
        "Rows × columns, centres": f"{rows:,} × {columns}, {size:,}",
        "scalekc, s": ours,
        "Its excess": problem.excess(model.predict),
        "Falkon streaming, s": f"{theirs:.3g} ({name})",
        "Ratio": theirs / ours,
        "Falkon storing the kernel, s": stored or "",
        "Ratio ": stored / ours if stored else "",
        "Falkon's excess": problem.excess(predict),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    table(compare(*CASES[name]) for name in parser.parse_args().cases)
