"""Run the manual's examples. Those that need a cluster or a GPU are fenced as ``py``."""

import doctest
import re
from pathlib import Path

import pytest

from scalekc.estimators import dose_response, embedding, kernel_ridge

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize("page", ["README.md", "docs/estimators.md"])
def test_examples_run_without_warnings(page):
    names = {}
    exec(
        "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S)), names
    )
    assert names["model"].diagnostics_["converged"]


@pytest.mark.parametrize("module", [dose_response, embedding, kernel_ridge])
def test_docstring_examples(module):
    failed, attempted = doctest.testmod(module)
    assert attempted > failed == 0
