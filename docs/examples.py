"""Run the manual's examples. ``python docs/examples.py`` draws their figures again."""

import re
from pathlib import Path

from matplotlib import pyplot

DOCS = Path(__file__).parent
PAGES = [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))]
PAGES = [page for page in PAGES if "```python" in page.read_text("utf-8")]


def run_examples(page, folder):
    """Run a page's code, save each section's plot under its heading, and return the variables."""
    names = {}
    for section in page.read_text("utf-8").split("\n## "):
        exec("\n".join(re.findall(r"```python\n(.*?)```", section, re.S)), names)
        if pyplot.get_fignums():
            heading = section.partition("\n")[0].lower().replace(" ", "-")
            pyplot.savefig(folder / f"{heading}.png", dpi=80)
            pyplot.close("all")
    return names


if __name__ == "__main__":
    for page in PAGES[1:]:
        run_examples(page, DOCS / "figures")
