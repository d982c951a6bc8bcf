"""Draw an `Effect`."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import dates
from matplotlib.patches import StepPatch

from scalekc.inference.answer import describe_point
from scalekc.inference.effect import FIELDS, Effect

_GREY = "0.6"
_MOST_LINES, _MOST_TICKS = 6, 40


def literal(text: object) -> str:
    """Stop Matplotlib from reading the user's text as mathematics."""
    return str(text).replace("$", r"\$")


def plot_effect(effect: Effect, ax: Any = None) -> Any:
    """Draw lines if one numeric column varies, and otherwise marks, or a heat map of a surface."""
    if ax is None:
        from matplotlib import pyplot

        _, ax = pyplot.subplots(figsize=(7, 4.4), layout="constrained")
    points, *others = effect.axes.values()
    if others and len(others[0]) > _MOST_LINES:
        return _heat_map(ax, effect, points, others[0])
    varying = points.loc[:, points.nunique() > 1] if len(points) > 1 else points
    is_line = varying.shape[1] == 1 and varying.dtypes.iloc[0].kind in "fM" and len(points) > 2
    varying = varying if is_line else points
    names = [literal(describe_point(row)) for _, row in others[0].iterrows()] if others else [""]
    for at, name in enumerate(names):
        part = _column(effect, at) if others else effect
        if is_line:
            _line(ax, part, varying.iloc[:, 0].to_numpy(), f"C{at}", name)
        else:
            _marks(ax, part, points, f"C{at}", name, 0.5 * ((at + 0.5) / len(names) - 0.5))
    if is_line and effect.observed is not None:
        _histogram(ax, effect.observed)
    ax.set_xlabel(literal(", ".join(map(str, varying.columns))))
    ax.set_ylabel(literal(effect.label))
    ax.spines[["top", "right"]].set_visible(False)
    entries = dict(zip(*ax.get_legend_handles_labels()[::-1], strict=True))
    ax.legend(entries.values(), entries, frameon=False, fontsize="small")
    return ax


def _column(effect: Effect, at: int) -> Effect:
    return replace(effect, **{name: getattr(effect, name)[:, at] for name in FIELDS})


def _heat_map(ax: Any, effect: Effect, across: pd.DataFrame, up: pd.DataFrame) -> Any:
    """Colour the supported cells, and leave the others grey."""
    coordinates, orders = [], []
    for points, axis in ((across, ax.xaxis), (up, ax.yaxis)):
        is_numeric = points.shape[1] == 1 and points.dtypes.iloc[0].kind in "fM"
        positions = points.iloc[:, 0].to_numpy() if is_numeric else np.arange(len(points))
        if not is_numeric:
            axis.set_ticks(*_ticks(points))
        axis.set_label_text(literal(", ".join(map(str, points.columns))))
        orders.append(np.argsort(positions))
        coordinates.append(positions[orders[-1]])
    cells = np.where(effect.supported, effect.estimate, np.nan)[np.ix_(*orders)]
    ax.set_facecolor(_GREY)
    ax.figure.colorbar(
        ax.pcolormesh(*coordinates, cells.T, shading="nearest"), label=literal(effect.label)
    )
    return ax


def _ticks(points: pd.DataFrame) -> tuple[Any, list[str]]:
    """Return the positions and names of as many points as can be read."""
    positions = np.arange(0, len(points), -(-len(points) // _MOST_TICKS))
    return positions, [
        ", ".join(f"{value:.4g}" if isinstance(value, float) else literal(value) for value in row)
        for row in points.iloc[positions].itertuples(index=False)
    ]


def _line(ax: Any, effect: Effect, positions: Any, own_colour: str, own_name: str) -> None:
    order = np.argsort(positions)
    at, supported = positions[order], effect.supported[order]
    # Grey runs up to the nearest supported point, so that no stretch is left blank.
    doubtful = np.convolve(~supported, np.ones(3), "same") > 0
    if at.dtype.kind == "M":
        ax.xaxis_date()
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(ax.xaxis.get_major_locator()))
    percent = f"{100 * effect.level:g}%"
    for where, colour, names in (
        (doubtful, _GREY, (None, None, "not supported by the data")),
        (
            supported,
            own_colour,
            (f"{percent} simultaneous band", f"{percent} pointwise", own_name or "estimate"),
        ),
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
    heights = 0.12 * heights / max(heights.max(), 1e-12)
    bars = StepPatch(heights, edges, color="0.85", label="observed doses", zorder=0)
    bars.set_transform(ax.get_xaxis_transform())
    ax.add_artist(bars)  # as a patch, it would stretch the axis to zero
    ax.set_xlim(limits)
    ax.margins(y=0.16)


def _marks(
    ax: Any, effect: Effect, points: pd.DataFrame, colour: str, name: str, shift: float
) -> None:
    at = np.arange(len(points)) + shift
    colours = np.where(effect.supported, colour, _GREY)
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
    ax.scatter(at, effect.estimate, color=colours, zorder=3, label=name)
    positions, names = _ticks(points)
    ax.set_xticks(positions, names, rotation=90 if sum(map(len, names)) > 60 else 0)
    ax.set_xlim(-0.5, len(at) - 0.5)
