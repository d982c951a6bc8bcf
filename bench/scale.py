"""The same fit from memory, from Zarr and on clusters; peak memory; and small fits."""

import multiprocessing
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import zarr
from distributed import Client, LocalCluster

import scalekc as kc
from bench.problem import Problem, rows_of
from bench.report import table, timed
from scalekc.data.zarr_writer import write_store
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


def time_cluster(path: Path, workers: int, repeats: int) -> float:
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=workers, **options) as cluster, Client(cluster):
        return time_store(path, repeats)


def interfaces(path: Path, rows: int, repeats: int) -> dict[str, object]:
    problem = Problem(*rows_of(rows, 11), CENTRES)
    memory = timed(lambda: problem.model().fit(problem.x, problem.y), repeats)[0]
    threads = time_store(path, repeats)
    two, one = time_cluster(path, 2, repeats), time_cluster(path, 1, repeats)
    return {
        "Rows": f"{rows:,}",
        "Memory, s": memory,
        "Zarr / memory": threads / memory,
        "Two workers / threads": two / threads,
        "One worker / two": one / two,
    }


def _measure(path: Path, is_default: bool) -> tuple[float, float]:
    if is_default:
        seconds = timed(lambda: kc.DoseResponse("a", "y", "x").fit(path).curve())[0]
    else:
        seconds = time_store(path, 1)
    # getrusage would report the parent's peak, which a child inherits.
    peak = next(
        line for line in Path("/proc/self/status").read_text().splitlines() if "VmHWM" in line
    )
    return seconds, int(peak.split()[1]) * 1024 / 1e9


def growth(name: str, paths: list[Path], is_default: bool) -> dict[str, object]:
    """Fit each store in a fresh process."""
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        (short, low), (long, high) = pool.map(_measure, paths, [is_default] * 2)
    return {
        "Fit": name,
        "10⁶ rows, s": short,
        "10⁷ rows, s": long,
        "Ratio": long / short,
        "10⁶ rows, GB": low,
        "10⁷ rows, GB": high,
    }


def small_fits() -> Iterator[dict[str, object]]:
    for name in ("nonlinear", "colangelo-lee"):
        design, times = DESIGNS[name], []
        for seed in range(100, 109):
            data = design.sample(1000, seed)
            times.append(
                timed(
                    lambda d=design, data=data: kc.DoseResponse(**d.roles).fit(data).curve(d.grid)
                )[0]
            )
        yield {
            "Default fit of 1,000 rows": name,
            "Median, s": float(np.median(times)),
            "Slowest, s": max(times),
        }


if __name__ == "__main__":
    table(small_fits())
    with tempfile.TemporaryDirectory() as folder:
        sizes = 10**6, 10**7
        stores = [write(Path(folder, f"ridge-{rows}"), rows) for rows in sizes]
        table(interfaces(*case) for case in zip(stores, sizes, (3, 1), strict=True))
        designs = [Path(folder, f"design-{rows}") for rows in sizes]
        for path, rows in zip(designs, sizes, strict=True):
            write_store(path, DESIGNS["nonlinear"].blocks(rows, seed=100))
        cases = (
            ("KernelRidge, 2,000 centres", stores, False),
            ("Default DoseResponse", designs, True),
        )
        table(growth(*case) for case in cases)
