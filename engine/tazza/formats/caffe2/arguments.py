"""What a file may give as the arguments of Caffe2's operators."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tazza.errors import ModelError

MAX_WINDOW = 2**16 - 1


def _whole(most: int) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, int) and abs(value) <= most


def _list_of(check: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda values: isinstance(values, list) and all(map(check, values))


# The names that some operator reads, what their values must be, and the test of that.
KINDS: list[tuple[str, str, Callable[[Any], bool]]] = [
    ("(kernel|stride|dilation|pad)(_[hwtlbr])?|size", f"a whole number up to {MAX_WINDOW:,}", _whole(MAX_WINDOW)),
    ("(kernel|stride|dilation|pad)s", f"a list of whole numbers up to {MAX_WINDOW:,}", _list_of(_whole(MAX_WINDOW))),
    (
        "axis|axis_w|add_axis|broadcast|group|legacy_pad|global_pooling|count_include_pad|is_test|dtype|to|top_k"
        "|trans_a|trans_b|embedding_size|drop_states|input_as_shape|label_prob",
        "a whole number",
        _whole(2**31 - 1),
    ),
    ("shape|extra_shape|axes|dims|split", "a list of whole numbers", _list_of(_whole(2**63))),
    (
        "alpha|beta|bias|epsilon|scale|min|max|mean|std|value|amplitude|forget_bias",
        "a number",
        lambda value: isinstance(value, int | float),
    ),
    ("values", "a list of numbers", lambda value: isinstance(value, list | np.ndarray)),
    ("order", "NCHW or NHWC", lambda value: isinstance(value, str) and value.upper() in ("NCHW", "NHWC")),
    ("axis_str", "N, C, H or W", lambda value: isinstance(value, str) and value in ("", *"NCHW")),
]


def checked(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments that mean something here. Caffe2 too ignores the others, such as `use_cudnn`."""
    kept = {}
    for name, value in arguments.items():
        for pattern, expected, check in KINDS:
            if re.fullmatch(pattern, name):
                if not check(value):
                    raise ModelError(f"the argument {name!r} must be {expected}, not {value!r:.40}")
                kept[name] = value.upper() if name == "order" else value
    return kept
