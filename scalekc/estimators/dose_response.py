"""The dose-response curve, E[Y^(a)], when every confounder is observed."""

from typing import Any

import numpy as np
import pandas as pd

from scalekc.arrays import Host
from scalekc.errors import InputError
from scalekc.estimators.base import OUTCOME, diagnose
from scalekc.estimators.causal import CausalEstimator, Names
from scalekc.inference.answer import Answer
from scalekc.inference.effect import Effect
from scalekc.regression.adjustment import Adjustment, average, effective_rows
from scalekc.regression.propensity import TREATMENT
from scalekc.regression.ridge import Fitter

COVARIATES = "covariates"
_STEP = 1e-3


class DoseResponse(CausalEstimator):
    """DOC"""

    def __init__(
        self,
        treatment: Names,
        outcome: str,
        covariates: Names | None,
        *,
        kernel: Any = None,
        features: Any = None,
        penalty: float | None = None,
        debias: bool = True,
        solver: Any = "auto",
        engine: str = "auto",
        device: str = "cpu",
        memory_limit: int | str | None = None,
        progress: bool | None = None,
        random_state: int = 0,
    ) -> None:
        self.treatment = treatment
        self.outcome = outcome
        self.covariates = covariates
        self.kernel = kernel
        self.features = features
        self.penalty = penalty
        self.debias = debias
        self.solver = solver
        self.engine = engine
        self.device = device
        self.memory_limit = memory_limit
        self.progress = progress
        self.random_state = random_state

    def _roles(self) -> dict[str, Names | None]:
        return {TREATMENT: self.treatment, OUTCOME: self.outcome, COVARIATES: self.covariates}

    def _fit(self, fitter: Fitter) -> dict[str, Any]:
        summands = [[COVARIATES], [TREATMENT], [TREATMENT, COVARIATES]]
        task = self._task(self.variables_, [TREATMENT, COVARIATES], summands)
        self.adjustment_, prior, first = Adjustment.fit(fitter, task, [COVARIATES], self.debias)
        return diagnose(fitter, prior, first, self.adjustment_.growth)

    def curve(self, doses: Any = None, *, level: float = 0.95) -> Effect:
        encoded, frame = self._points(TREATMENT, doses, "doses")
        fit = self.adjustment_.corrected
        codec = self.variables_[OUTCOME].codecs[0]
        phi = fit.features({TREATMENT: encoded})
        e = average(fit, phi, fit.background)
        return Answer(e.value*codec.scale+codec.mean, e.influence*codec.scale, fit.buckets, effective_rows(fit, phi, fit.background), self.adjustment_.overlap.uncovered(encoded), codec.scale).effect({"dose": frame}, "", level)
