"""The same fit from memory, from Zarr and on clusters; small fits; and the engines."""

import os
import tempfile
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import zarr

import scalekc as kc
from bench.problem import Problem, rows_of
from bench.runner import Choice, Job, Rows
from bench.timing import in_fresh_process, local_client, timed
from scalekc.data.zarr_writer import write_store
from scalekc.engines.choice import entries_per_second, requested_engine
from scalekc.resources import blas_threads
from scalekc.simulate import DESIGNS

CENTRES = 2000


def write(path: Path, rows: int) -> Path:
    blocks = DESIGNS["nonlinear"].blocks(rows, seed=100)
    write_store(path, ({"x": np.column_stack([b["a"], b["x"]]), "y": b["y"]} for b in blocks))
    return path


def time_store(path: Path, repeats: int) -> float:
    group = zarr.open_group(path, mode="r")
    model = Problem(*rows_of(62_500, 11), CENTRES).model()
    return timed(lambda: model.fit(group["x"], group["y"]), repeats)[0]


def interfaces(rows: int) -> Rows:
    problem, repeats = Problem(*rows_of(rows, 11), CENTRES), 3 if rows <= 10**6 else 1
    memory = timed(lambda: problem.model().fit(problem.x, problem.y), repeats)[0]
    with tempfile.TemporaryDirectory() as folder:
        path, cluster = write(Path(folder, "rows"), rows), {}
        threads = time_store(path, repeats)
        for workers in (1, 2):
            with local_client(workers):
                cluster[workers] = time_store(path, repeats)
        seconds, peak = in_fresh_process(time_store, path, 1)
    return [
        {
            "Memory, s": memory,
            "Zarr / memory": threads / memory,
            "Two workers / threads": cluster[2] / threads,
            "One worker / two": cluster[1] / cluster[2],
            "Fresh process, s": seconds,
            "Its peak, GB": peak,
        }
    ]


def small_fits(design: str) -> Rows:
    chosen, times = DESIGNS[design], []
    for seed in range(100, 109):
        data = chosen.sample(1000, seed)
        times.append(timed(lambda d=data: kc.DoseResponse(**chosen.roles).fit(d).curve())[0])
    return [{"1,000 rows, median s": np.median(times), "Slowest, s": max(times)}]


def engines(columns: int) -> Rows:
    os.environ["OMP_NUM_THREADS"] = "1"
    names = ["tiles", "keops"] if find_spec("pykeops") else ["tiles"]
    with blas_threads(1):
        rates = {
            n: entries_per_second(requested_engine(n, "cpu"), columns, 4000, 2000) for n in names
        }
    return [{f"`{name}`, entries per µs": rate / 1e6 for name, rate in rates.items()}]


def jobs(choice: Choice) -> Iterator[Job]:
    yield from (Job(small_fits, {"design": name}) for name in ("nonlinear", "colangelo-lee"))
    yield from (Job(interfaces, {"rows": rows}) for rows in choice.sizes or (10**6, 10**7))
    yield from (Job(engines, {"columns": columns}) for columns in (3, 11))
