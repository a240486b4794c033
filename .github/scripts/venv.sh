#!/usr/bin/env bash
# venv.sh PYTHON FOLDER makes an empty environment whose Python finds its own shared library.
#
# setup-python's builds find it by themselves only in a hosted runner's tool cache. Elsewhere they need LD_LIBRARY_PATH.
# The measured Python must not inherit that, or it could load this one's library in place of its own.
set -euo pipefail

python=$(realpath "$1") venv=$2
library=$(dirname "$(dirname "$python")")/lib
if ! compgen -G "$library/libpython3*.so*" >/dev/null; then
  exec "$python" -I -m venv --without-pip "$venv"
fi

LD_LIBRARY_PATH=$library${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} "$python" -I -m venv --without-pip "$venv"
rm "$venv"/bin/python*
# shellcheck disable=SC2016
printf '#!/bin/bash\nLD_LIBRARY_PATH=%q${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} exec -a "$0" %q "$@"\n' "$library" "$python" >"$venv/bin/python"
chmod +x "$venv/bin/python"

# The loader has read the variable by the time that Python runs. Python may read a .pth file twice, but imports once.
site=$(echo "$venv"/lib/python*/site-packages)
echo "import restore_library_path" >"$site/restore_library_path.pth"
cat >"$site/restore_library_path.py" <<'END'
import os

if given := os.environ.pop("LD_LIBRARY_PATH", "").partition(":")[2]:
    os.environ["LD_LIBRARY_PATH"] = given
END
