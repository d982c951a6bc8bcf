"""Open a saved model."""

import os
from typing import Any

from scalekc.errors import InputError
from scalekc.estimators.base import MODEL, Estimator
from scalekc.storage.archive import read_archive


def load(path: str | os.PathLike[str]) -> Any:
    """Open a model that ``save`` wrote. No code in the file is run.

    Parameters
    ----------
    path : path or URL
        The model's folder.

    Returns
    -------
    estimator
        It answers every query as the saved one did.
    """
    model = read_archive(path, MODEL)
    if not isinstance(model, Estimator):
        raise InputError(f"The model {os.fspath(path)!r} is damaged: it holds no estimator.")
    return model
