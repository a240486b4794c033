"""Each case recorded from Caffe2, on every backend and both executors. TAZZA_GOLDEN_DIR names another folder of them.

Where a case records a defect of Caffe2, the test checks the mathematically right result instead.
"""

import itertools

import numpy as np
import pytest

import tazza
from support.golden import FOLDER, Case
from support.nets import EXECUTORS, TARGETS

NAMES = sorted(path.stem for path in FOLDER.glob("*.npz"))
if not NAMES:
    raise pytest.UsageError(f"there are no cases in {FOLDER}")

LSTM_OPTIONS = [
    {"form": form, "recompute": again} for form in ("stepped", "unrolled", "fused") for again in (False, True)
]


@pytest.mark.slow
@pytest.mark.parametrize("backend", TARGETS)
@pytest.mark.parametrize("name", NAMES)
def test_golden(name, backend):
    case = Case(name)
    if case.spec["quirk"]:
        CORRECTIONS[case.spec["quirk"]](case, backend)
        return
    for executor, options in itertools.product(EXECUTORS, LSTM_OPTIONS if case.has_operator("LSTM") else [{}]):
        case.assert_matches(case.replay(backend, executor, **options))


def a_clamped_probability_gets_no_gradient(case, backend):
    clamped = case.arrays["in/p"] < 1e-20
    case.assert_matches(
        case.replay(backend), {**case.expected, "grad/p": np.where(clamped, 0, case.expected["grad/p"])}
    )


def the_first_tied_maximum_gets_the_gradient(case, backend):
    (op,), x, dy = case.spec["ops"], case.arrays["in/x"], case.arrays["seed/y"]
    kernel, stride, pad = op["args"]["kernel"], op["args"].get("stride", 1), op["args"].get("pad", 0)
    padded = np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)], constant_values=-np.inf)
    dx = np.zeros_like(x)
    for n, c, i, j in np.ndindex(dy.shape):
        row, column = divmod(padded[n, c, i * stride :, j * stride :][:kernel, :kernel].argmax(), kernel)
        dx[n, c, i * stride + row - pad, j * stride + column - pad] += dy[n, c, i, j]
    case.assert_matches(case.replay(backend), {**case.expected, "grad/x": dx})


def every_position_follows_the_formula(case, backend):
    arguments = {"embedding_size": 100, "alpha": 10000, "amplitude": 1, **case.spec["ops"][0]["args"]}
    k = np.arange(arguments["embedding_size"])
    angles = case.arrays["in/pos"][..., None] / arguments["alpha"] ** (k / len(k))
    case.assert_matches(case.replay(backend), {"out/y": arguments["amplitude"] * np.sin(angles + k % 2 * np.pi / 2)})


def a_repeated_row_is_updated_once_with_its_whole_gradient(case, backend):
    optimizer, table = case.spec["optimizer"], case.arrays["in/table"].astype(float)
    rate, m, v = optimizer["args"]["base_learning_rate"], np.zeros_like(table), np.zeros_like(table)
    losses, tables = [], []
    for t, (indices, target) in enumerate(zip(case.arrays["feed/idx"], case.arrays["feed/target"], strict=True), 2):
        error, g, rows = table[indices] - target, np.zeros_like(table), np.unique(indices)
        np.add.at(g, indices, error / len(indices))
        if optimizer["name"] == "adam":
            m[rows], v[rows] = 0.9 * m[rows] + 0.1 * g[rows], 0.999 * v[rows] + 0.001 * g[rows] ** 2
            table[rows] -= rate * np.sqrt(1 - 0.999**t) / (1 - 0.9**t) * m[rows] / (np.sqrt(v[rows]) + 1e-8)
        else:
            v += g**2
            table -= rate * g / (np.sqrt(v) + 1e-4)
        losses.append((error**2).sum() / 2 / len(indices))
        tables.append(table.copy())
    case.assert_matches(case.replay(backend), {"trace/loss": np.array(losses), "trace/table": np.array(tables)})


def a_missing_gamma_is_refused(case, backend):
    with pytest.raises(tazza.UsageError, match="needs a gamma"):
        case.replay(backend)
    case.spec["optimizer"]["args"]["gamma"] = 1e-30  # what Caffe2 did, asked for on purpose
    case.assert_matches(case.replay(backend))


def momentum_means_what_it_says(case, backend):
    """Caffe2's real momentum was the given one times the rate. Asked for that much, the engine follows it."""
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        case.assert_matches(case.replay(backend))
    arguments = case.spec["optimizer"]["args"]
    arguments["momentum"] *= arguments["base_learning_rate"]
    case.assert_matches(case.replay(backend))


CORRECTIONS = {
    "a clamped probability still gets a gradient": a_clamped_probability_gets_no_gradient,
    "every tied maximum gets the whole gradient": the_first_tied_maximum_gets_the_gradient,
    "position 0 gives NaN": every_position_follows_the_formula,
    "only column 0 is read": every_position_follows_the_formula,
    "a repeated row is updated once per occurrence": a_repeated_row_is_updated_once_with_its_whole_gradient,
    "a missing gamma is 0: learning stops": a_missing_gamma_is_refused,
    "the momentum buffer is multiplied by the rate": momentum_means_what_it_says,
}
