"""One adapter for each format of suite. Everything after the adapter is shared.

An adapter is a module with a function `run(setup: Setup, session: Session) -> Ending`. What that returns says why the
suite stopped, in case the gate is still waiting. It has two duties.

1. List the benchmarks, and pass that `Listing` to `session.serve`.
   - An id is the name that the suite's own tool gives, and the same in every process.
   - `Listed.file` is benchmark code, of which both sides run one version.
   - A benchmark that head adds is taken to be a removed one, renamed, if their fingerprints are equal.
2. When `serve` asks it to run one, set that up, and hand its `Call` to `session.measure`.
   - Catch what the benchmark raises, and return a failed `Ending` whose message starts with the exception's class.
     From that the gate tells a benchmark that needs head's new code from one that is broken.
   - For an id that the suite lacks, return `Ending("failed", NOT_COLLECTED, is_absent=True)`.
"""

OLDEST_PYTEST = 7  # the first whose nodes have a `path`

ADAPTERS = {"pytest": ".pytest_suite", "asv": ".asv_suite"}
