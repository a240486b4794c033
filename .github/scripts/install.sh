#!/usr/bin/env bash
# Install this checkout of tazza into an environment of its own, apart from the one that is measured.
set -euo pipefail

checkout=$(cd "$(dirname "$0")/../.." && pwd)
venv=$(mktemp -d "${RUNNER_TEMP:-/tmp}/tazza-venv.XXXXXX")

bash "$checkout/.github/scripts/venv.sh" "$(command -v "${TAZZA_PYTHON:-python3}")" "$venv"
# -I keeps the measured project's folder and PYTHONPATH from shadowing pip.
"$venv/bin/python" -I -m ensurepip >/dev/null
"$venv/bin/python" -I -m pip install --quiet --disable-pip-version-check "$checkout"
echo "bin=$venv/bin" >>"${GITHUB_OUTPUT:-/dev/stdout}"
