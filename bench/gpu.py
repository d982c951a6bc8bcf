"""The GPU checks and timings, sized for one H100 and ten minutes.

``--device cpu --shrink 1000`` runs the same script without a GPU.
"""

import argparse
import subprocess
import sys
from collections.abc import Iterator
from importlib import import_module
from importlib.util import find_spec

import numpy as np
import pandas as pd

import scalekc as kc
from bench.problem import Problem, rows_of
from bench.timing import print_table, timed
from scalekc.engines.choice import entries_per_second, requested_engine
from scalekc.simulate import DESIGNS

COLUMNS = 11
EXPONENTIALS_PER_CYCLE = 16  # on each multiprocessor


def card_limit(device: str) -> float:
    """Return the entries per second at which the card's exponential units are saturated."""
    if device == "cpu":
        return float("nan")
    attributes = import_module("cupy").cuda.Device().attributes
    return (
        attributes["MultiProcessorCount"] * EXPONENTIALS_PER_CYCLE * attributes["ClockRate"] * 1e3
    )


def plain_rates(device: str, rows: int, centres: int) -> dict[str, float]:
    """Time Kᵀ(Kv) as it is commonly written, with tiles and with KeOps."""
    xp = import_module("cupy" if device == "cuda" else "numpy")
    torch, lazy = import_module("torch"), import_module("pykeops.torch").LazyTensor
    x = xp.asarray(np.random.default_rng(0).normal(size=(rows, COLUMNS)) / 4, dtype="float32")
    c, v = x[:centres], x[:centres, :1].copy()

    def tiles() -> float:
        total = 0
        for at in range(0, rows, 8192):
            block = x[at : at + 8192]
            squares = (block**2).sum(1)[:, None] + (c**2).sum(1) - 2 * block @ c.T
            kernel = xp.exp(-squares / 2)
            total = total + kernel.T @ (kernel @ v)
        return float(total.sum())

    def keops() -> float:
        points, anchors, vector = map(torch.from_dlpack, (x, c, v))
        kernel = (-lazy(points[:, None]).sqdist(lazy(anchors[None])) / 2).exp()
        return float((kernel.t() @ (kernel @ vector)).sum())

    return {f"plain {run.__name__}": rows * centres / timed(run, 3)[0] for run in (tiles, keops)}


def passes(device: str, centres: int) -> Iterator[dict[str, object]]:
    rows = 62_500
    engines = {name: requested_engine(name, device) for name in ("tiles", "keops")}
    rates = {
        f"scalekc {n}": entries_per_second(e, COLUMNS, rows, centres) for n, e in engines.items()
    }
    best = max(rates.values())
    for name, rate in (rates | plain_rates(device, rows, centres)).items():
        yield {
            "Pass": name,
            "Entries per second": rate,
            "Share of the card's limit": rate / card_limit(device),
            "Our best / this": best / rate,
        }


def fits(device: str, shrink: int, centres: int) -> Iterator[dict[str, object]]:
    def line(name: str, seconds: float, model: object = None) -> dict[str, object]:
        return {
            "Fit": name,
            "Seconds": seconds,
            "Engine": model.diagnostics_["engine"] if model else "",
        }

    design = DESIGNS["nonlinear"]
    data = design.sample(10**7 // shrink, seed=100)
    yield line(
        f"DoseResponse, {len(data['y']):,} rows",
        *timed(lambda: kc.DoseResponse(**design.roles, device=device).fit(data), 2),
    )

    large = Problem(*rows_of(10**8 // shrink, COLUMNS), centres)
    medium = Problem(large.x[: len(large.y) // 10], large.y[: len(large.y) // 10], centres)
    for problem in (large, medium):
        yield line(
            f"KernelRidge, {len(problem.y):,} rows, {centres:,} centres",
            *timed(lambda p=problem: p.model(device=device).fit(p.x, p.y), 2),
        )
    if find_spec("falkon"):
        from bench.peers.falkon_solver import time_falkon

        for keops in ("no", "force"):
            seconds, _ = time_falkon(medium, 2, use_cpu=device == "cpu", keops_active=keops)
            yield line(f"Falkon on the last problem, keops_active={keops!r}", seconds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--shrink", type=int, default=1, help="divide the sizes by this")
    options = parser.parse_args()
    requested_engine("keops", options.device)
    status = subprocess.call([sys.executable, "-m", "pytest", "-q", "-m", "gpu"])
    centres = int(10_000 / options.shrink ** (1 / 3))
    print_table(pd.DataFrame(passes(options.device, centres)))
    print_table(pd.DataFrame(fits(options.device, options.shrink, centres)))
    sys.exit(status)
