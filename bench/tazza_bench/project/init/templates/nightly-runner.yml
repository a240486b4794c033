# One runner's night: results go to the branch `results`, and the dashboard to Pages.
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
        default: @CONFIG@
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
    outputs:
      site: ${{ steps.upload.outcome }}
      artifact: site-${{ inputs.machine }}-${{ github.run_attempt }}
    env:
      MACHINE: ${{ inputs.machine }}
      CONFIG: ${{ inputs.config }}
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0@SUBMODULES@

      - uses: actions/setup-python@v6
        with:
          python-version: "@PYTHON@"

@MEASURED@      - name: Install tazza
        run: |
          python -m venv --clear "$RUNNER_TEMP/tazza"
          "$RUNNER_TEMP/tazza/bin/pip" install --quiet -r .github/tazza-requirements.txt
          echo "$RUNNER_TEMP/tazza/bin" >>"$GITHUB_PATH"

      - name: Verify the runner
        if: inputs.verify != ''
        env:
          VERIFY: ${{ inputs.verify }}
        run: bash -ec "$VERIFY"

      - name: Fetch the results
        id: fetch
        run: python -I -m tazza_gate.github.results fetch @RESULTS@ results

      # If time runs out, what was measured is still pushed, and the next night goes on from there.
      - name: Measure and judge
        timeout-minutes: 310
        run: |
          tazza nightly --config "$CONFIG" --machine "$MACHINE"@ARGUMENTS@

      - name: Push the results
        id: push
        if: always() && steps.fetch.outcome == 'success'
        run: python -I -m tazza_gate.github.results push @RESULTS@ results

      - name: Draw the dashboard with every runner's latest results
        id: draw
        if: always() && steps.push.outcome == 'success'
        run: tazza nightly --config "$CONFIG" --machine "$MACHINE" --publish-only

      # A run keeps the artifacts of its earlier attempts, and Pages refuses to choose among two of one name.
      - uses: actions/upload-pages-artifact@v5
        id: upload
        if: always() && steps.draw.outcome == 'success'
        with:
          name: site-${{ inputs.machine }}-${{ github.run_attempt }}
          path: @HTML@

  publish:
    needs: measure
    if: always() && needs.measure.outputs.site == 'success'
    runs-on: ubuntu-latest
    timeout-minutes: 15
    concurrency:
      group: pages
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deployment.outputs.page_url }}
    steps:
      - uses: actions/deploy-pages@v5
        id: deployment
        with:
          artifact_name: ${{ needs.measure.outputs.artifact }}
