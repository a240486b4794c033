"""Which files in an asv suite's folder may be the measured code. To asv, all of that folder is benchmark code."""

import re
from collections.abc import Collection
from pathlib import Path

from tazza_gate.checkout.workload.sources import IMPORT, SOURCE_SUFFIXES, SuiteSources


def may_be_measured(
    tree: Path, files: Collection[str], holders: Collection[str], folder: Path, own_modules: Collection[str]
) -> set[str]:
    """The modules there that the project imports; or all the code, if the suite imports nothing else of the project."""
    inside = [file for file in files if Path(file).is_relative_to(folder) and (tree / file).is_file()]
    imports = (x for file in inside if file.endswith(".py") for x in IMPORT.findall((tree / file).read_bytes()))
    named = set(re.findall(r"(?<![\w.])\w+", b"\n".join(imports).decode(errors="replace")))
    if named.isdisjoint(set(own_modules) - {folder.name}):
        return {file for file in inside if Path(file).suffix in (".py", *SOURCE_SUFFIXES)}
    return SuiteSources(tree, files, holders, [folder], own_modules).imported_from_outside()
