"""A fit's diagnostics in a few readable lines."""

from collections.abc import Mapping
from typing import Any

_NOTABLE_SHARE = 0.002
_MOST_LISTED = 12
_WHY_NO_MORE_CENTRES = {
    "choice": "as chosen",
    "rows": "as many as the rows call for",
    "rank": "more would add nothing",
    "settled": "doubling them no longer moved the curve",
    "memory limit": "stopped by the memory limit while the curve was still moving",
}


class Text(str):
    """A string that a prompt or a notebook shows without quotes and escapes."""

    def __repr__(self) -> str:
        return str(self)


def summarise(title: str, found: Mapping[str, Any]) -> str:
    """Return the rows used, the columns that mattered, the centres, convergence and overlap."""
    dropped = f", {found['dropped_rows']:,} dropped as incomplete" if found["dropped_rows"] else ""
    notable = [
        f"{name} ({share:.0%})" if share >= 0.01 else f"{name} (<1%)"
        for name, share in found["relevance"].items()
        if share >= _NOTABLE_SHARE
    ]
    more = f" and {len(notable) - _MOST_LISTED} more" if len(notable) > _MOST_LISTED else ""
    solver = "direct, exact"
    if found["solver"] != "direct":
        passes, excess = found["solver_passes"], found["excess"]
        solver = f"{found['solver']}, converged in {passes} passes (excess {excess:.1g})"
    share = found["supported_share"]
    support = "all default doses" if share == 1 else f"only {share:.0%} of the default doses"
    remarks = ""
    if found["unresolved"]:
        remarks += "\nWarning:  some confounding is unresolved, so intervals are widened"
    if "first_stage_f" in found:
        verdict = "weak" if found["weak"] else "strong enough"
        verdict += "; too few values to identify a curve" * (not found["shape_identified"])
        remarks += f"\nStrength: first-stage F = {found['first_stage_f']:,.1f}, which is {verdict}"
    return Text(
        f"{title}\n"
        f"Rows:     {found['rows']:,} used{dropped}\n"
        f"Mattered: {', '.join(notable[:_MOST_LISTED]) or 'no column'}{more}\n"
        f"Centres:  {found['centers']:,}; {_WHY_NO_MORE_CENTRES[found['centers_stopped_by']]}\n"
        f"Solver:   {solver}\n"
        f"Overlap:  {support} are supported; the weakest is worth "
        f"{found['fewest_effective_rows']:,.0f} rows{remarks}"
    )
