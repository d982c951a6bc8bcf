"""Draw an `Effect`."""

from typing import Any

import numpy as np
import pandas as pd

from scalekc.errors import require
from scalekc.inference.effect import Effect

_GREY = "0.6"


def literal(text: object) -> str:
    """Stop Matplotlib from reading the user's text as mathematics."""
    return str(text).replace("$", r"\$")


def plot_effect(effect: Effect, ax: Any = None) -> Any:
    """Draw a line if one numeric column varies, and otherwise a mark for each point."""
    if ax is None:
        _, ax = require("matplotlib.pyplot", "plot").subplots(
            figsize=(7, 4.4), layout="constrained"
        )
    (points,) = effect.axes.values()
    varying = points.loc[:, points.nunique() > 1] if len(points) > 1 else points
    is_line = varying.shape[1] == 1 and varying.dtypes.iloc[0].kind in "fM" and len(points) > 2
    if is_line:
        _line(ax, effect, varying.iloc[:, 0].to_numpy())
        if effect.observed is not None:
            _histogram(ax, effect.observed)
    else:
        varying = points
        _marks(ax, effect, points)
    ax.set_xlabel(literal(", ".join(map(str, varying.columns))))
    ax.set_ylabel(literal(effect.label))
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(frameon=False, fontsize="small")
    return ax


def _line(ax: Any, effect: Effect, positions: Any) -> None:
    order = np.argsort(positions)
    at, supported = positions[order], effect.supported[order]
    # Grey runs up to the nearest supported point, so that no stretch is left blank.
    doubtful = np.convolve(~supported, np.ones(3), "same") > 0
    if at.dtype.kind == "M":
        dates = require("matplotlib.dates", "plot")
        ax.xaxis_date()
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(ax.xaxis.get_major_locator()))
    percent = f"{100 * effect.level:g}%"
    for where, colour, names in (
        (doubtful, _GREY, (None, None, "not supported by the data")),
        (supported, "C0", (f"{percent} simultaneous band", f"{percent} pointwise", "estimate")),
    ):
        if not where.any():
            continue
        for low, high, alpha, name in (
            (effect.band_lower, effect.band_upper, 0.15, names[0]),
            (effect.lower, effect.upper, 0.3, names[1]),
        ):
            ax.fill_between(
                at,
                low[order],
                high[order],
                where,
                color=colour,
                alpha=alpha,
                linewidth=0,
                label=name,
            )
        ax.plot(at, np.where(where, effect.estimate[order], np.nan), color=colour, label=names[2])


def _histogram(ax: Any, observed: pd.Series) -> None:
    limits = ax.get_xlim()
    values = ax.xaxis.convert_units(observed.index.to_numpy())
    heights, edges = np.histogram(values, 40, limits, weights=observed.to_numpy())
    ax.stairs(
        0.12 * heights / max(heights.max(), 1e-12),
        edges,
        fill=True,
        color="0.85",
        transform=ax.get_xaxis_transform(),
        label="observed doses",
        zorder=0,
    )
    ax.set_xlim(limits)
    ax.margins(y=0.16)


def _marks(ax: Any, effect: Effect, points: pd.DataFrame) -> None:
    at = np.arange(len(points))
    colours = np.where(effect.supported, "C0", _GREY)
    percent = f"{100 * effect.level:g}%"
    ax.vlines(
        at,
        effect.band_lower,
        effect.band_upper,
        colours,
        linewidth=1,
        label=f"{percent} simultaneous",
    )
    ax.vlines(
        at,
        effect.lower,
        effect.upper,
        colours,
        linewidth=4,
        alpha=0.5,
        label=f"{percent} pointwise",
    )
    ax.scatter(at, effect.estimate, color=colours, zorder=3)
    names = [
        ", ".join(f"{value:.4g}" if isinstance(value, float) else literal(value) for value in row)
        for row in points.itertuples(index=False)
    ]
    ax.set_xticks(at, names, rotation=90 if sum(map(len, names)) > 60 else 0)
    ax.set_xlim(-0.5, len(at) - 0.5)
