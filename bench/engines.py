"""Kernel entries per second in one block of a solver's pass, for each engine on one CPU thread."""

import os

from bench.report import table
from scalekc.engines.choice import entries_per_second, requested_engine
from scalekc.resources import blas_threads

if __name__ == "__main__":
    os.environ["OMP_NUM_THREADS"] = "1"
    engines = {name: requested_engine(name, "cpu") for name in ("tiles", "keops")}
    with blas_threads(1):
        table(
            {"Columns": columns}
            | {name: entries_per_second(e, columns, 4000, 2000) for name, e in engines.items()}
            for columns in (3, 11)
        )
