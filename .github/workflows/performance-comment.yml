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

      - uses: ./.github/actions/comment
