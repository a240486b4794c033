"""Patterns of benchmarks' names, as settings and trailers write them."""

from fnmatch import fnmatchcase


def matches(pattern: str, name: str) -> bool:
    """Whether a pattern names a benchmark: by any run of its `::` parts, with or without its parameters.

    `*` and `?` are wildcards. Brackets are not, since parameters are written in them.
    """
    plain, bracket, parameters = name.partition("[")
    parts = plain.split("::")
    spans = ["::".join(parts[start:end]) for end in range(1, len(parts) + 1) for start in range(end)]
    whole = ["::".join(parts[start:]) + bracket + parameters for start in range(len(parts))]
    return any(fnmatchcase(each, pattern.replace("[", "[[]")) for each in spans + whole)
