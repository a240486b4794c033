"""Patterns of benchmarks' names, as settings and trailers write them."""

import re
from fnmatch import fnmatchcase
from typing import NamedTuple

IN_ASV_FORM = re.compile(r"[^:\[(]+(\(.*\))?$", re.DOTALL)


def matches(pattern: str, name: str) -> bool:
    """Whether a pattern names a benchmark: by any run of its parts, with or without its parameters.

    `::` parts pytest's `file::Class::test[1]`, and a dot parts asv's `module.Class.time_x(1)`.
    `*` and `?` are wildcards. Brackets are not, since parameters are written in them.
    """
    separator, opening = (".", "(") if IN_ASV_FORM.match(name) else ("::", "[")
    plain, bracket, parameters = name.partition(opening)
    parts = plain.split(separator)
    spans = [separator.join(parts[start:end]) for end in range(1, len(parts) + 1) for start in range(end)]
    whole = [separator.join(parts[start:]) + bracket + parameters for start in range(len(parts))]
    return any(fnmatchcase(each, pattern.replace("[", "[[]")) for each in spans + whole)


class Families(NamedTuple):
    """Ever wider patterns that match one name."""

    function: str  # with any parameters
    parent: str  # its file; in asv, its class or module
    top: str  # its top folder; in asv, its top module or package


def families(name: str) -> Families:
    if IN_ASV_FORM.match(name):
        function = name.partition("(")[0]
        if "." not in function:
            return Families(function, function, function)
        return Families(function, f"{function.rpartition('.')[0]}.*", f"{function.partition('.')[0]}.*")
    function = name.partition("[")[0]
    file = function.partition("::")[0]
    folder, slash, _ = file.partition("/")
    return Families(function, file, f"{folder}/*" if slash else file)
