name: Nightly

on:
  schedule:
    - cron: "17 1 * * *"
  workflow_dispatch:

permissions: {}

jobs:
  cpu:
    permissions:
      contents: write # for the branch `results`
      issues: write # to report a new regression
    uses: ./.github/workflows/nightly-runner.yml # zizmor: ignore[self-repository]
    with:
      machine: hosted-cpu
      labels: '["ubuntu-latest"]'
