# One runner's night: its results and the dashboard go to the branch `results`, and a new regression to an issue.
name: Nightly runner

on:
  workflow_call:
    inputs:
      machine:
        description: The runner's name in the results
        type: string
        required: true
      labels:
        description: The labels that choose the runner, as a JSON list
        type: string
        required: true
      config:
        description: asv's configuration
        type: string
        default: asv.conf.json
      verify:
        description: A command that must pass first, such as a test of the GPU
        type: string
        default: ""

jobs:
  measure:
    # The results follow one branch.
    if: github.event_name == 'schedule' || github.ref_name == github.event.repository.default_branch
    runs-on: ${{ fromJSON(inputs.labels) }}
    timeout-minutes: 355
    concurrency:
      group: nightly-${{ inputs.machine }}
    permissions:
      contents: write
      issues: write
    env:
      MACHINE: ${{ inputs.machine }}
      CONFIG: ${{ inputs.config }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          fetch-depth: 0
          persist-credentials: false

      - uses: actions/setup-python@ece7cb06caefa5fff74198d8649806c4678c61a1 # v6.3.0
        with:
          python-version: "3.12"

      - name: Install tazza
        run: |
          python -m venv --clear "$RUNNER_TEMP/tazza"
          "$RUNNER_TEMP/tazza/bin/pip" install --quiet -r .github/tazza-requirements.txt
          echo "$RUNNER_TEMP/tazza/bin" >>"$GITHUB_PATH"

      - name: Verify the runner
        if: inputs.verify != ''
        env:
          VERIFY: ${{ inputs.verify }}
        run: bash -ec "$VERIFY"

      - uses: actions/cache/restore@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        if: runner.environment == 'github-hosted'
        with:
          path: |
            ~/.cache/tazza/builds
            ~/.cache/tazza/kernels
          key: tazza-${{ runner.os }}-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: tazza-${{ runner.os }}-

      - name: Fetch the results
        id: fetch
        env:
          GITHUB_TOKEN: ${{ github.token }}
        run: python -I -m tazza_gate.github.results fetch .asv/results results

      # If time runs out, what was measured is still pushed, and the next night goes on from there.
      - name: Measure and judge
        timeout-minutes: 310
        run: |
          tazza nightly --config "$CONFIG" --machine "$MACHINE" --json "$RUNNER_TEMP/night.json" -- bench/tazza_bench pyproject.toml

      - name: Push the results
        id: push
        if: always() && steps.fetch.outcome == 'success'
        env:
          GITHUB_TOKEN: ${{ github.token }}
        run: python -I -m tazza_gate.github.results push .asv/results results

      - name: Report new regressions in an issue
        if: always() && steps.fetch.outcome == 'success'
        env:
          GITHUB_TOKEN: ${{ github.token }}
        run: python -I -m tazza_gate.github.issue "$RUNNER_TEMP/night.json"

      - name: Draw the dashboard with every runner's latest results
        id: draw
        if: always() && steps.push.outcome == 'success'
        run: tazza nightly --config "$CONFIG" --machine "$MACHINE" --publish-only

      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        if: always() && steps.draw.outcome == 'success'
        with:
          name: tazza-dashboard
          path: .asv/html
          include-hidden-files: true
          overwrite: true

      - name: Push the dashboard
        if: always() && steps.draw.outcome == 'success'
        env:
          GITHUB_TOKEN: ${{ github.token }}
        run: |
          cp .asv/html/index.html .asv/results/dashboard.html
          python -I -m tazza_gate.github.results push .asv/results results

      # A pull request can read the default branch's cache, but not another pull request's.
      - uses: actions/cache/save@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        if: always() && runner.environment == 'github-hosted'
        with:
          path: |
            ~/.cache/tazza/builds
            ~/.cache/tazza/kernels
          key: tazza-${{ runner.os }}-${{ github.run_id }}-${{ github.run_attempt }}
