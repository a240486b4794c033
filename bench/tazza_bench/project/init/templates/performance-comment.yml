# This can write to pull requests, so it runs only the default branch's code.
name: Performance comment

on:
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
      - uses: actions/checkout@v7
        with:
          persist-credentials: false

      - uses: actions/setup-python@v6
        with:
          python-version: "@PYTHON@"

      - name: Install tazza, without its dependencies
        run: python -m pip install --quiet --no-deps -r .github/tazza-requirements.txt

      - name: Download the reports
        uses: actions/download-artifact@v8
        continue-on-error: true # the comment then says that there is no verdict
        with:
          name: tazza-gate
          path: ${{ runner.temp }}/tazza-reports
          run-id: ${{ github.event.workflow_run.id }}
          github-token: ${{ github.token }}

      - name: Post the comment
        env:
          GITHUB_TOKEN: ${{ github.token }}
          INPUT_ARTIFACT: tazza-gate
          TAZZA_REPORTS: ${{ runner.temp }}/tazza-reports
        run: python -I -m tazza_gate.github.comment
