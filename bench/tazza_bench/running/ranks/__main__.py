"""A rank that our own launcher has started."""

import pickle
import sys

from tazza_bench.running.ranks.process import serve

serve(*pickle.load(sys.stdin.buffer))
