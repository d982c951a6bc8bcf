"""Other ways to answer a design's queries. Each runs if its package is installed."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec

import numpy as np

from scalekc.simulate import DESIGNS, Design

_OBSERVED = {"DoseResponse", "HeterogeneousResponse", "FrontDoor", "Mediation", "DynamicResponse"}


@dataclass(frozen=True)
class Peer:
    """A function of a design's name, rows and seed that gives one estimate for each query."""

    function: str
    suits: Callable[[Design], bool]
    package: str = "sklearn"
    most_rows: float = np.inf

    def runs(self, name: str, rows: int) -> bool:
        """Tell whether it can answer this design here."""
        return (
            self.suits(DESIGNS[name]) and rows <= self.most_rows and bool(find_spec(self.package))
        )

    def __call__(self, name: str, data: dict[str, np.ndarray], seed: int) -> list[np.ndarray]:
        """Answer the design's queries."""
        module, function = self.function.split(".")
        return getattr(import_module(f"bench.peers.{module}"), function)(name, data, seed)


def _is_curve(design: Design) -> bool:
    return (
        design.roles == DESIGNS["nonlinear"].roles
        and design is not DESIGNS["treated"]
        and not callable(design.grid)
    )


def _is_hidden(design: Design) -> bool:
    return design.estimator in ("InstrumentalResponse", "ProxyResponse")


PEERS = {
    "recipe": Peer(
        "recipe.estimates", lambda d: d.estimator in _OBSERVED or callable(d.grid), most_rows=10**4
    ),
    "trees": Peer("learners.trees", _is_curve),
    "nystroem": Peer("learners.nystroem", _is_curve),
    "falkon": Peer("learners.falkon_ridge", _is_curve, "falkon"),
    "econml": Peer("learners.econml_splines", lambda d: _is_curve(d) and len(d.grid) > 2, "econml"),
    "doubleml": Peer(
        "learners.doubleml_means", lambda d: _is_curve(d) and len(d.grid) == 2, "doubleml"
    ),
    "regression": Peer("hidden.plain_regression", lambda d: _is_hidden(d) and not callable(d.grid)),
    "network": Peer("hidden.plain_network", lambda d: callable(d.grid), "torch"),
    "coarse": Peer("hidden.coarse_kernels", lambda d: callable(d.grid)),
    # Two pictures are more columns than kernels take.
    "kernels": Peer(
        "hidden.kernels", lambda d: callable(d.grid) and "outcome_proxies" not in d.roles
    ),
    "fitted-q": Peer("hidden.fitted_q", lambda d: d.estimator == "PolicyValue"),
}
