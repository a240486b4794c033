name: tazza gate
description: Fail a pull request that makes a benchmark suite slower or makes it use more memory.

inputs:
  python:
    description: The interpreter that has what the project's own suite needs.
    default: python
  base-python:
    description: Another interpreter for the base.
  head-python:
    description: Another interpreter for the head.
  base:
    description: The commit to compare with. The default is a pull request's merge base with its target branch, or a merge group's base.
  threshold:
    description: The slowdown to catch reliably, such as 5%.
  budget:
    description: The gate's time budget, in seconds.
  device:
    description: Passed to pytest as --device, such as cuda. The suite must have that option.
  strict:
    description: Whether an inconclusive verdict fails the step, true or false.
    default: "false"
  pytest-args:
    description: Arguments for pytest, quoted as in a shell but never expanded.
  shard:
    description: The part of the suite that this job of a matrix judges, such as 1/4.
  merge:
    description: A folder with the artifacts of all the shards. They are merged into one verdict, and nothing is timed.
  working-directory:
    description: The folder to run the gate in.
    default: .
  artifact:
    description: The name of the artifact that holds the reports. Each job of a matrix needs its own, except that a shard adds its number.
    default: tazza-gate

outputs:
  verdict:
    description: pass, regression, inconclusive or broken.
    value: ${{ steps.gate.outputs.verdict || 'broken' }}
  reports:
    description: The folder that holds result.json, report.md, report.html and junit.xml.
    value: ${{ steps.gate.outputs.reports }}

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@ece7cb06caefa5fff74198d8649806c4678c61a1 # v6.3.0
      with:
        python-version: "3.12"
        update-environment: false # `python` must stay the measured one

    - id: install
      name: Install tazza
      shell: bash
      env:
        TAZZA_PYTHON: ${{ steps.python.outputs.python-path }}
      run: bash "$GITHUB_ACTION_PATH/.github/scripts/install.sh"

    - id: gate
      name: Run the gate
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        TAZZA_BIN: ${{ steps.install.outputs.bin }}
        INPUT_PYTHON: ${{ inputs.python }}
        INPUT_BASE_PYTHON: ${{ inputs.base-python }}
        INPUT_HEAD_PYTHON: ${{ inputs.head-python }}
        INPUT_BASE: ${{ inputs.base }}
        INPUT_THRESHOLD: ${{ inputs.threshold }}
        INPUT_BUDGET: ${{ inputs.budget }}
        INPUT_DEVICE: ${{ inputs.device }}
        INPUT_STRICT: ${{ inputs.strict }}
        INPUT_PYTEST_ARGS: ${{ inputs.pytest-args }}
        INPUT_SHARD: ${{ inputs.shard }}
        INPUT_MERGE: ${{ inputs.merge }}
      run: exec "$TAZZA_BIN/python" -I "$GITHUB_ACTION_PATH/bench/tazza_gate/github/gate.py"

    - name: Upload the reports
      if: always() && steps.gate.outputs.reports != ''
      uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
      with:
        name: ${{ inputs.artifact }}${{ steps.gate.outputs.suffix }}
        path: ${{ steps.gate.outputs.reports }}
        overwrite: true
