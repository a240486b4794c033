# This can write to pull requests, so it runs only the default branch's code.
name: Performance comment

on: # zizmor: ignore[dangerous-triggers]
  workflow_run:
    workflows: [Performance]
    types: [completed]

permissions: {}

# One at a time for a commit, so that two runs cannot both add a comment.
concurrency:
  group: performance-comment-${{ github.event.workflow_run.head_sha }}

jobs:
  comment:
    if: github.event.workflow_run.event == 'pull_request'
    runs-on: ubuntu-latest
    timeout-minutes: 5
    permissions:
      actions: read
      contents: read
      pull-requests: write
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false

      - uses: actions/setup-python@ece7cb06caefa5fff74198d8649806c4678c61a1 # v6.3.0
        with:
          python-version: "@PYTHON@"

      - name: Install tazza, without its dependencies
        run: python -m pip install --quiet --no-deps -r .github/tazza-requirements.txt

      - name: Download the reports of every job
        uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        continue-on-error: true # the comment then says that there is no verdict
        with:
          path: ${{ runner.temp }}/tazza-reports
          run-id: ${{ github.event.workflow_run.id }}
          github-token: ${{ github.token }}

      - name: Post the comment
        env:
          GITHUB_TOKEN: ${{ github.token }}
          INPUT_ARTIFACT: tazza-gate
          TAZZA_REPORTS: ${{ runner.temp }}/tazza-reports
        run: python -I -m tazza_gate.github.comment
