"""The same fit from memory, from Zarr and on clusters; peak memory; and small fits."""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import zarr
from distributed import Client, LocalCluster

import scalekc as kc
from bench.problem import Problem, rows_of
from bench.report import in_fresh_process, table, timed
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


def ridge_fit(path: Path) -> None:
    time_store(path, 1)


def default_fit(path: Path) -> None:
    kc.DoseResponse("a", "y", "x").fit(path).curve()


def growth(name: str, paths: list[Path], action: Callable[[Path], None]) -> dict[str, object]:
    (short, low), (long, high) = (in_fresh_process(action, path) for path in paths)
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
            ("KernelRidge, 2,000 centres", stores, ridge_fit),
            ("Default DoseResponse", designs, default_fit),
        )
        table(growth(*case) for case in cases)
