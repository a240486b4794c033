# Runs only once the repository variable GPU_RUNNER names the machine. No pull request's code reaches it.
name: Nightly on a GPU

on:
  schedule:
    - cron: "47 1 * * *"
  workflow_dispatch:

permissions: {}

jobs:
  gpu:
    if: vars.GPU_RUNNER != ''
    permissions:
      contents: write
      issues: write
    uses: ./.github/workflows/nightly-runner.yml # zizmor: ignore[self-repository]
    with:
      machine: ${{ vars.GPU_RUNNER }}
      labels: '["self-hosted", "linux", "gpu"]'
      config: asv.gpu.conf.json
      verify: make .venv/installed-dev && .venv/bin/pytest -m gpu --require-gpu
