import sys

from tazza_bench.cli import main

sys.exit(main())
