"""A rank that our own launcher has started."""

import pickle
import sys

from tazza_bench.running.ranks.process import run_rank

run_rank(*pickle.load(sys.stdin.buffer))
