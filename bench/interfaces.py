"""Every estimator and query through the API, the command line and a cluster, on one new table."""

import tempfile
import warnings
from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import scalekc as kc
from bench.commands import output_of, write_job
from bench.runner import Choice, Job, Rows
from bench.timing import local_client, timed
from scalekc.data.zarr_writer import write_store

ROWS, POINTS = 40_000, 1000
# The interface, the source and the features.
ROUTES = {
    "API": ("api", "memory", "Nystrom"),
    "Command": ("command", "parquet", "Nystrom"),
    "Cluster": ("cluster", "zarr", "Nystrom"),
    "Fourier": ("api", "parquet", "RandomFourier"),
    "Neural": ("api", "zarr", "Neural"),
}
_X = [f"x{at}" for at in range(6)]
_DOSE = {"treatment": "a", "outcome": "y"}
_CURVES = {"curve": [], "slope": [], "contrast": []}
# Each estimator's roles, and each of its queries with the arguments that take a table of points.
ESTIMATORS: dict[str, tuple[dict[str, Any], dict[str, list[str]]]] = {
    "DoseResponse": (
        _DOSE | {"covariates": _X},
        _CURVES | {"contrast": ["population"], "cdf": [], "quantiles": []},
    ),
    "HeterogeneousResponse": (_DOSE | {"covariates": _X[1:], "modifiers": "x0"}, _CURVES),
    "FrontDoor": (_DOSE | {"mediators": "m"}, _CURVES),
    "Mediation": (_DOSE | {"mediators": "m", "covariates": _X}, {"curve": [], "decompose": []}),
    "DynamicResponse": (
        {"treatments": ["a", "b"], "outcome": "y", "covariates": [_X, "m"]},
        {"curve": [], "contrast": []},
    ),
    "InstrumentalResponse": (
        _DOSE | {"instruments": "z", "covariates": _X[1:]},
        _CURVES | {"predict": ["data"]},
    ),
    "ProxyResponse": (
        _DOSE | {"treatment_proxies": "z", "outcome_proxies": "w", "covariates": _X[1:]},
        _CURVES | {"policy_value": ["data"]},
    ),
    "PolicyValue": (
        {"state": "x1", "action": "b", "reward": "y", "next_state": "next", "terminal": "end"}
        | {"policy": "then", "discount": 0.9},
        {"value": ["initial_states"], "q": ["states", "actions"]},
    ),
    "KernelRidge": ({"X": _X, "y": "y"}, {"predict": ["X"]}),
    "ConditionalMeanEmbedding": ({"X": _X, "y": "y"}, {"predict": ["X"]}),
}


def _table(rows: int) -> pd.DataFrame:
    generator = np.random.default_rng(rows)
    x, noise = generator.triangular(-2, -1, 3, (6, rows)), generator.normal(size=(7, rows))
    z, w = x[0] + noise[0], x[0] + noise[1]
    a = np.tanh(z) + 0.4 * x[1] + noise[2]
    m = np.arctan(a) + 0.3 * x[2] + noise[3]
    b = (m + 2 * noise[4] > 0).astype(int)
    y = np.sin(m) + 0.3 * (a + b) + np.tanh(x[0] + x[3]) + noise[5]
    following = 0.6 * x[1] + 0.3 * b + 0.5 * noise[6]
    columns = {"z": z, "w": w, "a": a, "m": m, "b": b, "y": y, "next": following}
    columns |= {"then": (following > 0).astype(int), "end": x[4] > 2}
    return pd.DataFrame(dict(zip(_X, x, strict=True)) | columns)


def _arguments(method: str, tables: list[str], points: Any) -> dict[str, Any]:
    return dict.fromkeys(tables, points) | ({"policy": "m"} if method == "policy_value" else {})


def _by_command(estimator: str, features: str, data: Path, points: Path) -> dict[str, float]:
    roles, methods = ESTIMATORS[estimator]
    queries = {
        method: {"method": method} | _arguments(method, tables, str(points))
        for method, tables in methods.items()
    }
    model = roles | {"estimator": estimator, "features": features}
    job = write_job(data.with_name("job.toml"), data, model, queries=queries)
    return {"job": timed(lambda: output_of("run", job))[0]}


def _by_api(estimator: str, features: str, data: Any, table: pd.DataFrame) -> dict[str, float]:
    (roles, methods), inputs, points = ESTIMATORS[estimator], [data], table[:POINTS]
    if "X" in roles:  # a regression takes arrays
        roles, inputs, points = {}, [table[_X], table["y"]], points[_X]
    model = getattr(kc, estimator)(**roles, features=getattr(kc, features)())
    seconds = {"fit": timed(lambda: model.fit(*inputs))[0]}
    for method, tables in methods.items():
        query = partial(getattr(model, method), **_arguments(method, tables, points))
        seconds[method] = timed(query)[0]
    if hasattr(model, "expect"):
        seconds["expect"] = timed(lambda: model.expect(np.abs, points))[0]
    return seconds


def route(estimator: str, rows: int, route: str) -> Rows:
    (interface, source, features), table = ROUTES[route], _table(rows)
    with (
        tempfile.TemporaryDirectory() as folder,
        local_client(2) if interface == "cluster" else nullcontext(),
        warnings.catch_warnings(category=kc.ScalekcWarning, action="ignore"),
    ):
        sources = {name: Path(folder, f"rows.{name}") for name in ("parquet", "zarr")}
        table.to_parquet(sources["parquet"])
        write_store(sources["zarr"], [table])
        table[:POINTS].to_parquet(points := Path(folder, "points.parquet"))
        if interface == "command":
            seconds = _by_command(estimator, features, sources[source], points)
        else:
            seconds = _by_api(estimator, features, sources.get(source, table), table)
    return [{"step": step, "seconds": own} for step, own in seconds.items()]


def jobs(choice: Choice) -> Iterator[Job]:
    for rows in choice.sizes or [ROWS]:
        for estimator in choice.estimators or ESTIMATORS:
            for name in ROUTES:
                if name != "Neural" or find_spec("torch"):
                    yield Job(route, {"estimator": estimator, "rows": rows, "route": name})


def tables(frame: pd.DataFrame) -> Iterator[pd.DataFrame]:
    lines = []
    for (estimator, rows), own in frame.groupby(["estimator", "rows"], sort=False):
        line = {"Estimator": estimator, "Rows": rows}
        line |= own.groupby("route", sort=False)["seconds"].sum().to_dict()
        for _, query in own.query("step not in ('fit', 'job')").nlargest(1, "seconds").iterrows():
            line["Slowest query"] = f"`{query['step']}`, {query['seconds']:.2g}"
        lines.append(line)
    yield pd.DataFrame(lines)
