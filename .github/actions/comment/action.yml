name: tazza gate comment
description: Keep one comment on the pull request up to date. Use it in a workflow_run workflow.

inputs:
  artifact:
    description: The name that the gate's action gave its artifact. Each name has its own comment.
    default: tazza-gate

runs:
  using: composite
  steps:
    - name: Download the reports
      uses: actions/download-artifact@v8
      continue-on-error: true # the comment then says that there is no verdict
      with:
        name: ${{ inputs.artifact }}
        path: ${{ runner.temp }}/tazza-reports/${{ inputs.artifact }}
        run-id: ${{ github.event.workflow_run.id }}
        github-token: ${{ github.token }}

    - name: Post the comment
      shell: bash
      env:
        GITHUB_TOKEN: ${{ github.token }}
        INPUT_ARTIFACT: ${{ inputs.artifact }}
        TAZZA_REPORTS: ${{ runner.temp }}/tazza-reports/${{ inputs.artifact }}
      run: python3 -I "$GITHUB_ACTION_PATH/../../scripts/comment.py"
