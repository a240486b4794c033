"""One adapter for each format of suite. Everything after the adapter is shared.

An adapter is a module with a function `run(setup: Setup, session: Session) -> Ending`, which has two duties:

1. List the benchmarks, with ids that are the same in every process, and pass that to `session.serve`.
2. When `serve` asks it to run one, set that up, and hand its `Call` to `session.measure`.

What `run` returns says why the suite stopped, in case the gate is still waiting.
"""

ADAPTERS = {"pytest": ".pytest_suite"}
