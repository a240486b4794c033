# This runs the pull request's code, so it has no secret and no token that can write.
name: Performance

on: [pull_request, merge_group]

permissions:
  contents: read

concurrency:
  group: performance-${{ github.ref }}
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
        uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          path: project
          fetch-depth: 0
          persist-credentials: false

      - &python
        uses: actions/setup-python@ece7cb06caefa5fff74198d8649806c4678c61a1 # v6.3.0
        with:
          python-version: "3.12"

      # So a pull request that changes tazza is judged by the one before it.
      - &install
        name: Install the gate that the base names, if it names one
        env:
          BASE: ${{ github.event.merge_group.base_sha || 'HEAD^1' }}
        run: |
          judge=HEAD
          if git cat-file -e "$BASE:.github/tazza-requirements.txt" 2>/dev/null; then judge=$BASE; fi
          git worktree add --detach ../judge "$judge"
          cd ../judge
          python -m venv "$RUNNER_TEMP/tazza"
          "$RUNNER_TEMP/tazza/bin/pip" install --quiet -r .github/tazza-requirements.txt

      # Add whatever else the benchmarks import.
      - name: Install the measured environment
        run: |
          python -m venv --clear "$RUNNER_TEMP/measured"
          export VIRTUAL_ENV="$RUNNER_TEMP/measured" PATH="$RUNNER_TEMP/measured/bin:$PATH"
          python -m pip install --quiet pytest pytest-benchmark .
          echo "VIRTUAL_ENV=$VIRTUAL_ENV" >>"$GITHUB_ENV"

      # The nightly saves this on the default branch. Entries are filed by what they are made from, so any is safe.
      - uses: actions/cache/restore@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        with:
          path: |
            ~/.cache/tazza/builds
            ~/.cache/tazza/kernels
          key: tazza-${{ runner.os }}-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: tazza-${{ runner.os }}-

      - name: Run one shard of the gate
        id: gate
        env:
          TAZZA_BIN: ${{ runner.temp }}/tazza/bin
          INPUT_PYTHON: ${{ runner.temp }}/measured/bin/python
          INPUT_SHARD: ${{ matrix.shard }}/${{ strategy.job-total }}
        run: exec "$TAZZA_BIN/python" -I -m tazza_gate.github.gate

      - name: Upload the shard's reports
        if: always() && steps.gate.outputs.reports != ''
        uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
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
        uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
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
        uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: tazza-gate
          path: ${{ steps.gate.outputs.reports }}
          overwrite: true
