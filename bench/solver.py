"""KernelRidge against the Falkon package."""

from collections.abc import Iterator
from importlib.util import find_spec

from bench.problem import Problem, rows_of
from bench.runner import Choice, Job, Rows
from bench.timing import timed

# Rows, columns and centres.
CASES = (10**4, 11, 2000), (10**6, 11, 2000), (10**6, 100, 2000), (300_000, 11, 8000)
MOST_STORED_ENTRIES = 1e9  # twice as many can exhaust 24 GB
MOST_EXACT_WORK = 1e13
STREAMING = {
    "16 MiB tiles": {"max_cpu_mem": 2**24},
    "32 MiB tiles": {"max_cpu_mem": 2**25},
    "128 MiB tiles": {"max_cpu_mem": 2**27},
    "defaults": {},
}
STORED = {"store_kernel_d_threshold": 1}
TRIAL_ROWS, TRIAL_CENTRES = 20_000, 2000


def solver(rows: int, columns: int, centres: int) -> Rows:
    from bench.peers.falkon_solver import time_falkon

    problem, repeats = Problem(*rows_of(rows, columns), centres), 7 if rows <= 10**4 else 1
    can_store = rows * centres <= MOST_STORED_ENTRIES and columns <= 11
    ours, model = timed(lambda: problem.model().fit(problem.x, problem.y), repeats + can_store)
    trial = Problem(problem.x[:TRIAL_ROWS], problem.y[:TRIAL_ROWS], TRIAL_CENTRES)
    name = min(STREAMING, key=lambda name: time_falkon(trial, **STREAMING[name])[0])
    theirs, predict = time_falkon(problem, repeats, **STREAMING[name])
    stored = time_falkon(problem, repeats, **STORED)[0] if can_store else None
    is_exact = rows * centres**2 <= MOST_EXACT_WORK
    return [
        {
            "scalekc, s": ours,
            "Its excess": problem.excess(model.predict) if is_exact else None,
            "Falkon streaming, s": f"{theirs:.3g} ({name})",
            "Ratio": theirs / ours,
            "Ratio, kernel stored": stored and stored / ours,
            "Falkon's excess": problem.excess(predict) if is_exact else None,
        }
    ]


def jobs(choice: Choice) -> Iterator[Job]:
    cases = (
        [(rows, *case[1:]) for rows in choice.sizes for case in CASES[1:]]
        if choice.sizes
        else CASES
    )
    for case in cases if find_spec("falkon") else ():
        yield Job(solver, dict(zip(("rows", "columns", "centres"), case, strict=True)))
