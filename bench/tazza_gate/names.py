"""The shape of a benchmark's name: pytest's `file.py::Class::test[1-a]`, or asv's `module.Class.time_x(1, 'a')`."""

import re
from typing import NamedTuple

ASV_NAME = re.compile(r"(?P<function>(?P<parent>(?P<top>[\w-]+)(?:\.[\w-]+)*)\.\w+)(?P<parameters>\(.*\))?", re.DOTALL)


class Families(NamedTuple):
    """Ever wider patterns that match one name."""

    function: str  # with any parameters
    parent: str  # its file; in asv, its class or module
    top: str  # its top folder; in asv, its top module or package


def families(name: str) -> Families:
    if asv := ASV_NAME.fullmatch(name):
        return Families(asv["function"] + ("(*)" if asv["parameters"] else ""), f"{asv['parent']}.*", f"{asv['top']}.*")
    function = name.partition("[")[0]
    file = function.partition("::")[0]
    folder, slash, _ = file.partition("/")
    return Families(function, file, f"{folder}/*" if slash else file)
