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
    defaults:
      run:
        working-directory: project
    steps:
      - uses: actions/checkout@v7
        with:
          path: project
          fetch-depth: 0@SUBMODULES@
          persist-credentials: false

      - uses: actions/setup-python@v6
        with:
          python-version: "@PYTHON@"

      # So a pull request that changes tazza is judged by the one before it.
      - name: Install the gate that the base names, if it names one
        run: |
          judge=HEAD
          if git cat-file -e HEAD^1:.github/tazza-requirements.txt 2>/dev/null; then judge=HEAD^1; fi
          git worktree add --detach ../judge "$judge"
          cd ../judge
          python -m venv "$RUNNER_TEMP/tazza"
          "$RUNNER_TEMP/tazza/bin/pip" install --quiet -r .github/tazza-requirements.txt

      # Add whatever else the benchmarks import. Only scenarios and models need tazza here.
      - name: Install the measured environment
        run: |
          @INSTALL@

      # Kernels are filed by their source and the CPU, so any older cache is safe to restore.
      - uses: actions/cache@v6
        with:
          path: ~/.cache/tazza/kernels
          key: kernels-${{ github.run_id }}
          restore-keys: kernels-

      - name: Run the gate
        id: gate
        env:
          TAZZA_BIN: ${{ runner.temp }}/tazza/bin
          INPUT_PYTHON: python
          INPUT_PYTEST_ARGS: @SELECTION@
        run: exec "$TAZZA_BIN/python" -I -m tazza_gate.github.gate

      - name: Upload the reports
        if: always() && steps.gate.outputs.reports != ''
        uses: actions/upload-artifact@v7
        with:
          name: tazza-gate
          path: ${{ steps.gate.outputs.reports }}
          overwrite: true
