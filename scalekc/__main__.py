"""Run the command line with ``python -m scalekc``."""

import sys

from scalekc.cli import main

sys.exit(main())
