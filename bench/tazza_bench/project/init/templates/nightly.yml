name: Nightly

on:
  schedule:
    - cron: "17 1 * * *"
  workflow_dispatch:

permissions: {}

jobs:
  cpu:
    permissions:
      contents: write
      pages: write
      id-token: write
    uses: ./.github/workflows/nightly-runner.yml
    with:
      machine: hosted-cpu
      labels: '["ubuntu-latest"]'
