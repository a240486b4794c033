"""`python -m tazza_bench`, which is the `tazza` command."""

import sys

from tazza_bench.cli import main

sys.exit(main())
