"""Which columns a fitted regression depends on."""

import numpy as np

from scalekc.engines.engine import HOST
from scalekc.regression.ridge import Fitter, Regression

_ROWS = 200
_MOST_COLUMNS = 40


def relevance(fitter: Fitter, fit: Regression) -> dict[str, float]:
    """Return the share of the outcome's variance that shuffling each column changes.

    Only columns inside a kernel are tried, the shortest lengthscales first.
    """
    variables, sample = fitter.dataset.variables, fitter.dataset.sample
    values = sample.spaced(_ROWS).values
    reach: dict[tuple[str, int], float] = {}
    for factor in fit.prior.factors:
        sources = variables[factor.role].sources[factor.metric.columns]
        for source, scale in zip(sources, factor.metric.scales, strict=True):
            reach[factor.role, source] = max(scale, reach.get((factor.role, source), 0.0))
    before = fit.predict(values, HOST)
    order = np.random.default_rng(0).permutation(len(before))
    shares = {}
    for role, source in sorted(reach, key=reach.__getitem__, reverse=True)[:_MOST_COLUMNS]:
        shuffled = np.where(variables[role].sources == source, values[role][order], values[role])
        change = fit.predict(values | {role: shuffled}, HOST) - before
        shares[variables[role].labels[source]] = float(np.mean(np.square(change)) / 2)
    return dict(sorted(shares.items(), key=lambda pair: -pair[1]))
