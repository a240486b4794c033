# This runs the pull request's code, so it has no secret and no token that can write.
name: Performance

on: pull_request

permissions:
  contents: read

concurrency:
  group: performance-${{ github.event.pull_request.number }}
  cancel-in-progress: true

jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v7
        with:
          path: project
          fetch-depth: 0
          persist-credentials: false

      - name: Take the gate from the base, if the base has one
        working-directory: project
        run: |
          judge=HEAD
          if git cat-file -e HEAD^1:action.yml 2>/dev/null; then judge=HEAD^1; fi
          git worktree add --detach ../judge "$judge"

      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"

      - name: Install the measured environment
        working-directory: project
        run: make .venv/installed-base

      # Kernels are filed by their source and the CPU, so any older cache is safe to restore.
      - uses: actions/cache@v6
        with:
          path: ~/.cache/tazza/kernels
          key: kernels-${{ github.run_id }}
          restore-keys: kernels-

      - uses: ./judge
        with:
          working-directory: project
          python: .venv/bin/python
          pytest-args: bench/tazza_bench pyproject.toml
