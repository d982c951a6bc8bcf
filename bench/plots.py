"""The manual's plots, from whichever of their columns a suite's results have."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter, NullFormatter

_LABELS = {"rows": "rows", "seconds": "seconds", "rmse": "RMSE", "gigabytes": "peak memory, GB"}
_PLOTS = {
    "error-rows": ("rows", "rmse"),
    "error-time": ("seconds", "rmse"),
    "memory-rows": ("rows", "gigabytes"),
}
_MOST_ACROSS = 3


def draw(frame: pd.DataFrame, stem: Path) -> None:
    """Save a panel for each query, with a line for each method through its sizes."""
    if "mse" in frame:
        frame = frame.assign(rmse=frame["mse"] ** 0.5)
    for name, (across, up) in _PLOTS.items():
        if not {"query", "method", "rows", across, up} <= set(frame):
            continue
        measured = frame.dropna(subset=[across, up])
        has_line = measured.groupby("query")["rows"].transform("nunique") > 1
        if across == "rows" and has_line.any():
            measured = measured[has_line]
        panels = measured.groupby("query", sort=False)
        columns, methods = min(len(panels), _MOST_ACROSS), list(frame["method"].unique())
        lines = -(-len(panels) // columns)
        figure = Figure((1.2 + 3.6 * columns, 3.2 * lines), layout="constrained")
        for at, (query, runs) in enumerate(panels, 1):
            ax = figure.add_subplot(lines, columns, at, title=query, xscale="log")
            for method, own in runs.groupby("method", sort=False):
                points = own.groupby(own["rows"].to_numpy())[[across, up]].median()
                ax.plot(points[across], points[up], f"C{methods.index(method)}o-", label=method)
            ax.set(xlabel=_LABELS[across], ylabel=_LABELS[up])
            ax.set_yscale("log") if up == "rmse" else ax.set_ylim(0, 1.1 * runs[up].max())
            # The default's minor labels overlap.
            ax.xaxis.set_minor_formatter(NullFormatter() if across == "rows" else LogFormatter())
        entries = {line.get_label(): line for ax in figure.axes for line in ax.lines}
        figure.legend(entries.values(), entries, loc="outside right upper", frameon=False)
        figure.savefig(f"{stem}-{name}.png", dpi=90)
