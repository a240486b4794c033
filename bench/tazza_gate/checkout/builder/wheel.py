"""Unpacks a wheel into one folder, as `pip install --target` does."""

import importlib.metadata
import re
import shutil
import zipfile
from pathlib import Path

from tazza_gate.checkout.builder.tools import Failure

# A side's environment has copies of the scripts, in which its own Python takes the place of this one.
SHEBANG = b"#!/usr/bin/python\n"
SCRIPT = """import sys
from {module} import {name}
if __name__ == "__main__":
    sys.exit({function}())
"""
FOLDERS = {"scripts": "bin", "headers": "include"}  # the other parts of a wheel's `.data` go to the top


def unpack(wheel: Path, site: Path) -> None:
    try:
        with zipfile.ZipFile(wheel) as archive:
            for member in archive.infolist():
                path = Path(archive.extract(member, site))
                if member.external_attr >> 16 & 0o111:
                    path.chmod(0o755)
    except (FileNotFoundError, zipfile.BadZipFile) as error:
        raise Failure(f"Its backend made no sound wheel: {error}") from None
    for metadata in list(site.glob("*.dist-info")):
        for part in list(metadata.with_suffix(".data").glob("*")):
            shutil.copytree(part, site / FOLDERS.get(part.name, ""), dirs_exist_ok=True)
        shutil.rmtree(metadata.with_suffix(".data"), ignore_errors=True)
        for entry in importlib.metadata.Distribution.at(metadata).entry_points:
            if entry.group in ("console_scripts", "gui_scripts"):
                text = SCRIPT.format(module=entry.module, name=entry.attr.partition(".")[0], function=entry.attr)
                (site / "bin").mkdir(exist_ok=True)
                (site / "bin" / Path(entry.name).name).write_bytes(SHEBANG + text.encode())
    for script in filter(Path.is_file, site.glob("bin/*")):
        script.write_bytes(re.sub(rb"\A#!python.*\n", SHEBANG, script.read_bytes()))
        script.chmod(0o755)
