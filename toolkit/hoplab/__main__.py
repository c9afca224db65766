"""`python -m hoplab` is the `hoplab` command."""

import sys

from hoplab.cli import main

sys.exit(main())
