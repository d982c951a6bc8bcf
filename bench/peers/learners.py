"""General-purpose learners, made into dose-response curves."""

from collections.abc import Callable

import numpy as np
from scipy.spatial.distance import pdist
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import RidgeCV
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import SplineTransformer, StandardScaler

from scalekc.simulate import DESIGNS

Data = dict[str, np.ndarray]
AVERAGED_ROWS = 20_000
CENTRES = 1000
MOST_NYSTROEM_ROWS = 200_000  # it holds several copies of the whole feature matrix
BOOSTING = {"max_iter": 500, "early_stopping": True, "random_state": 0}


def _inputs(data: Data) -> np.ndarray:
    return np.column_stack([data["a"], data["x"]])


def _averaged(predict: Callable, name: str, data: Data) -> list[np.ndarray]:
    x = data["x"][:AVERAGED_ROWS]
    means = [predict(np.c_[np.full(len(x), a), x]).mean() for a in DESIGNS[name].grid]
    return [np.array(means)]


def _median_scales(data: Data) -> np.ndarray:
    """Give the treatment and the covariates each their median distance."""
    inputs = _inputs({name: data[name][:1000] for name in "ax"})
    own, others = (pdist(block) for block in (inputs[:, :1], inputs[:, 1:]))
    return np.r_[np.median(own[own > 0]), np.full(inputs.shape[1] - 1, np.median(others))]


def trees(name: str, data: Data, seed: int) -> list[np.ndarray]:
    model = HistGradientBoostingRegressor(**BOOSTING).fit(_inputs(data), data["y"])
    return _averaged(model.predict, name, data)


def nystroem(name: str, data: Data, seed: int) -> list[np.ndarray]:
    scales, rows = _median_scales(data), slice(MOST_NYSTROEM_ROWS)
    features = Nystroem(gamma=0.5, n_components=min(CENTRES, len(data["y"])), random_state=0)
    model = make_pipeline(features, RidgeCV(np.logspace(-4, 2, 13)))
    model.fit(_inputs(data)[rows] / scales, data["y"][rows])
    return _averaged(lambda inputs: model.predict(inputs / scales), name, data)


def falkon_ridge(name: str, data: Data, seed: int) -> list[np.ndarray]:
    import falkon
    import torch

    scales, mean, rows = _median_scales(data), data["y"].mean(), len(data["y"])
    options = falkon.FalkonOptions(use_cpu=True, keops_active="no", max_cpu_mem=2**24)
    kernel = falkon.kernels.GaussianKernel(1.0, options)
    model = falkon.Falkon(kernel, 0.1 / rows, min(CENTRES, rows), seed=0, options=options)

    def tensor(array: np.ndarray) -> torch.Tensor:
        return torch.tensor(array, dtype=torch.float32)

    model.fit(tensor(_inputs(data) / scales), tensor(data["y"][:, None] - mean))
    return _averaged(lambda x: mean + model.predict(tensor(x / scales)).numpy(), name, data)


def econml_splines(name: str, data: Data, seed: int) -> list[np.ndarray]:
    """LinearDML estimates contrasts only. The level makes the curve's mean the outcome's."""
    from econml.dml import LinearDML

    splines = SplineTransformer(n_knots=6, knots="quantile", include_bias=False)
    basis = splines.fit_transform(data["a"][:, None])
    if len(basis) < 5000 or data["x"].shape[1] > 50:
        outcome = doses = make_pipeline(StandardScaler(), RidgeCV(np.logspace(-2, 4, 13)))
    else:
        outcome = HistGradientBoostingRegressor(**BOOSTING)
        doses = MultiOutputRegressor(HistGradientBoostingRegressor(random_state=0))
    model = LinearDML(model_y=outcome, model_t=doses, random_state=0)
    effects = model.fit(data["y"], basis, W=data["x"]).const_marginal_effect().ravel()
    at_grid = splines.transform(DESIGNS[name].grid[:, None])
    return [data["y"].mean() + (at_grid - basis.mean(axis=0)) @ effects]


def doubleml_means(name: str, data: Data, seed: int) -> list[np.ndarray]:
    import doubleml

    boosting = BOOSTING | {"max_depth": 3}
    learners = HistGradientBoostingRegressor(**boosting), HistGradientBoostingClassifier(**boosting)
    table = doubleml.DoubleMLData.from_arrays(data["x"], data["y"], data["a"])
    model = doubleml.DoubleMLAPOS(table, *learners, treatment_levels=DESIGNS[name].grid.tolist())
    return [model.fit().coef]
