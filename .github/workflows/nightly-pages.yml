# This REPLACES the repository's whole Pages site with the dashboard. A Pages site is public, even for a private
# repository, unless an enterprise has restricted it. Delete this file to stop publishing.
name: Nightly pages

on: # zizmor: ignore[dangerous-triggers]
  workflow_run:
    workflows: [Nightly, Nightly on a GPU]
    types: [completed]

permissions: {}

concurrency:
  group: pages

jobs:
  publish:
    # A pull request can give its own workflow one of those names, but not one of these events.
    if: >-
      (github.event.workflow_run.event == 'schedule' || github.event.workflow_run.event == 'workflow_dispatch')
      && github.event.workflow_run.head_branch == github.event.repository.default_branch
      && github.event.workflow_run.conclusion != 'skipped'
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      actions: read
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deployment.outputs.page_url }}
    steps:
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: tazza-dashboard
          path: ${{ runner.temp }}/dashboard
          run-id: ${{ github.event.workflow_run.id }}
          github-token: ${{ github.token }}

      # A run keeps the artifacts of its earlier attempts, and Pages refuses to choose among two of one name.
      - uses: actions/upload-pages-artifact@fc324d3547104276b827a68afc52ff2a11cc49c9 # v5.0.0
        with:
          name: site-${{ github.run_attempt }}
          path: ${{ runner.temp }}/dashboard

      - uses: actions/deploy-pages@cd2ce8fcbc39b97be8ca5fce6e763baed58fa128 # v5.0.0
        id: deployment
        with:
          artifact_name: site-${{ github.run_attempt }}
