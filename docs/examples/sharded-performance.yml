# This runs the pull request's code, so it has no secret and no token that can write.
name: Performance

on: pull_request

permissions:
  contents: read

concurrency:
  group: performance-${{ github.event.pull_request.number }}
  cancel-in-progress: true

defaults:
  run:
    working-directory: project

jobs:
  shard:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false # a regression in one shard must not cancel the others
      matrix:
        shard: [1, 2, 3, 4]
    steps:
      - &checkout
        uses: actions/checkout@v7
        with:
          path: project
          fetch-depth: 0
          persist-credentials: false

      - &python
        uses: actions/setup-python@v6
        with:
          python-version: "3.12"

      # So a pull request that changes tazza is judged by the one before it.
      - &install
        name: Install the gate that the base names, if it names one
        run: |
          judge=HEAD
          if git cat-file -e HEAD^1:.github/tazza-requirements.txt 2>/dev/null; then judge=HEAD^1; fi
          git worktree add --detach ../judge "$judge"
          cd ../judge
          python -m venv "$RUNNER_TEMP/tazza"
          "$RUNNER_TEMP/tazza/bin/pip" install --quiet -r .github/tazza-requirements.txt

      # Add whatever else the benchmarks import.
      - name: Install the measured environment
        run: python -m pip install --quiet -r .github/tazza-requirements.txt

      - name: Run one shard of the gate
        id: gate
        env:
          TAZZA_BIN: ${{ runner.temp }}/tazza/bin
          INPUT_PYTHON: python
          INPUT_SHARD: ${{ matrix.shard }}/${{ strategy.job-total }}
        run: exec "$TAZZA_BIN/python" -I -m tazza_gate.github.gate

      - name: Upload the shard's reports
        if: always() && steps.gate.outputs.reports != ''
        uses: actions/upload-artifact@v7
        with:
          name: tazza-gate-shard-${{ matrix.shard }}
          path: ${{ steps.gate.outputs.reports }}
          overwrite: true

  gate:
    needs: shard
    if: always() # a skipped job would count as a success
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - *checkout
      - *python
      - *install

      - name: Download the shards' reports
        uses: actions/download-artifact@v8
        continue-on-error: true # the merge then says what is missing
        with:
          pattern: tazza-gate-shard-*
          path: ${{ runner.temp }}/shards

      - name: Merge the shards
        id: gate
        env:
          TAZZA_BIN: ${{ runner.temp }}/tazza/bin
          INPUT_MERGE: ${{ runner.temp }}/shards
        run: exec "$TAZZA_BIN/python" -I -m tazza_gate.github.gate

      - name: Upload the reports
        if: always() && steps.gate.outputs.reports != ''
        uses: actions/upload-artifact@v7
        with:
          name: tazza-gate
          path: ${{ steps.gate.outputs.reports }}
          overwrite: true
