"""Reads a case recorded from Caffe2, and replays it on the engine."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

import tazza
from support.nets import workspace_on
from tazza import nn, ops
from tazza.autodiff import dense
from tazza.formats.caffe2.operators import Call, apply_operator

FOLDER = Path(os.environ.get("TAZZA_GOLDEN_DIR") or Path(__file__).parents[1] / "data" / "golden")
GIVEN = ("in", "feed", "seed")
OPTIMIZERS = {"sgd": nn.SGD, "adam": nn.Adam, "adagrad": nn.Adagrad, "rms_prop": nn.RMSProp}


class Case:
    def __init__(self, name, rank=None):
        """With `rank`, this process is that one of the case's replicas."""
        self.rank = rank
        with np.load(FOLDER / f"{name}.npz") as stored:
            self.arrays = dict(stored)
        self.spec = json.loads(str(self.arrays.pop("spec")))
        self.expected = {key: array for key, array in self.arrays.items() if key.partition("/")[0] not in GIVEN}

    def role(self, role):
        return {key.partition("/")[2]: array for key, array in self.arrays.items() if key.startswith(f"{role}/")}

    def has_operator(self, type):
        return any(op["type"] == type for op in self.spec["ops"])

    def assert_matches(self, found, expected=None):
        expected = self.expected if expected is None else expected
        assert expected
        for key, array in expected.items():
            if key.startswith("stats/"):
                assert found[key] == pytest.approx(array[:2], abs=0.02 * array[1]), key
                continue
            assert (found[key].shape, found[key].dtype.kind) == (array.shape, array.dtype.kind), key
            tolerances = {"rtol": self.spec["rtol"], "atol": self.spec["atol"]}
            np.testing.assert_allclose(found[key], array, **tolerances, equal_nan=False, err_msg=key)

    def replay(self, backend, executor="serial", **lstm_options):
        """Every expected array, as the engine computes it."""
        if self.has_operator("CreateBlobsQueue"):
            return self._replay_queue()
        spec, (net, kept) = self.spec, self._net(lstm_options)
        prefixes = [f"replica_{r}/" for r in range(spec["replicas"])] if spec["replicas"] > 1 else [""]
        prefixes = prefixes if self.rank is None else [""]
        workspace = workspace_on(backend, threads=1 if executor == "serial" else 3)
        program = workspace.compile(net, executor)
        program.feed(**{name: array for name, array in self.role("in").items() if name in net.inputs})
        steps = []
        for step in range(spec["steps"]):
            for name, fed in self.role("feed").items():
                own = fed[step] if self.rank is None else fed[step, self.rank]
                for prefix, array in zip(prefixes, own if prefixes[0] else [own], strict=True):
                    if name == "lr_injection":
                        workspace.write(f"{prefix}rate_injection", array)
                    else:
                        program.feed(**{prefix + name: array})
            program.run()
            steps.append(
                {
                    key: workspace.read(prefixes[0] + kept[key]) if key in kept else program.fetch(prefixes[0] + key)
                    for key in self.expected
                }
            )
        found = {
            key: np.stack([step[key] for step in steps]) if key.startswith("trace/") else array
            for key, array in steps[-1].items()
        }
        return {key: [array.mean(), array.std()] if key.startswith("stats/") else array for key, array in found.items()}

    def _net(self, lstm_options):
        """The net, whose outputs are named like the expected arrays, and those arrays that are parameters instead."""
        spec, model, sources = self.spec, nn.Model(), self._sources()
        blobs = dict(sources)
        for op in spec["ops"]:
            if op["type"] == "LSTM":
                blobs.update(
                    zip(
                        op["outputs"],
                        _lstm([blobs[name] for name in op["inputs"]], op["args"], lstm_options),
                        strict=False,
                    )
                )
            else:
                apply_operator(Call(op["type"], op["outputs"], op["args"], model), op["inputs"], blobs)
        persistent = list(self.role("in")) if spec["steps"] > 1 or spec["optimizer"] else []
        model.updates.update((sources[name], blobs[name]) for name in persistent if blobs[name] != sources[name])
        values = {f"{role}/{name}": y for role in ("out", "trace", "stats") for name, y in blobs.items()}
        values |= self._gradients(sources, blobs)
        kept = {f"{role}/{name}": name for role in ("out", "trace") for name in persistent}
        outputs = {key: values[key] for key in self.expected if key not in kept}
        if not spec["optimizer"]:
            return model.net(outputs), kept
        forward = model.net({**outputs, "loss": ops.add_all([blobs[name] for name in spec["backward"]])})
        if self.rank is not None:
            return nn.data_parallel_rank(
                forward, self._optimizer(), self.rank, spec["replicas"], average=False, bucket_bytes=50
            ), kept
        if spec["replicas"] > 1:
            return nn.data_parallel(forward, self._optimizer(), spec["replicas"], average=False), kept
        return nn.train(forward, self._optimizer()), kept

    def _sources(self):
        spec, sources = self.spec, {}
        for name, array in self.role("in").items():
            roles = [("weight", "weights"), ("bias", "params"), ("statistic", "state")]
            role = next((role for role, key in roles if name in spec[key]), "state")
            if spec["steps"] > 1 or spec["optimizer"]:
                sources[name] = tazza.parameter(name, array.shape, nn.init.given(array), role, array.dtype)
            else:
                sources[name] = tazza.input(name, array.shape, array.dtype)
        for name, array in self.role("feed").items():
            sources[name] = tazza.input(name, array.shape[2 if spec["replicas"] > 1 else 1 :], array.dtype)
        return sources

    def _gradients(self, sources, blobs):
        names, values = list(self.role("grad")), {}
        if names:
            terms = [ops.total(ops.mul(blobs[name], tazza.constant(seed))) for name, seed in self.role("seed").items()]
            for name, g in zip(names, tazza.gradients(ops.add_all(terms), map(sources.get, names)), strict=True):
                values[f"grad/{name}"] = dense(g)
                if isinstance(g, tazza.SparseGradient):
                    values |= {f"grad_indices/{name}": g.indices, f"grad_values/{name}": g.values}
        return values

    def _optimizer(self):
        arguments = dict(self.spec["optimizer"]["args"])
        arguments.pop("sparse_dedup_aggregator", None)  # the engine always merges repeated rows
        schedule = nn.Schedule(
            **{key: arguments.pop(key) for key in ("policy", "stepsize", "gamma", "power") if key in arguments}
        )
        return OPTIMIZERS[self.spec["optimizer"]["name"]](
            arguments.pop("base_learning_rate"),
            schedule=schedule,
            weight_decay=self.spec["weight_decay"],
            rate_injection=arguments.pop("allow_lr_injection", False),
            **arguments,
        )

    def _replay_queue(self):
        blobs = self.role("in")
        for op in self.spec["ops"]:
            queue, *items = [blobs[name] for name in op["inputs"]] or [None]
            match op["type"]:
                case "CreateBlobsQueue":
                    blobs[op["outputs"][0]] = tazza.InputQueue(op["args"].get("capacity", 1))
                case "EnqueueBlobs":
                    queue.put(items, timeout=1)
                case "DequeueBlobs":
                    blobs.update(zip(op["outputs"], queue.get(timeout=1), strict=True))
                case "CloseBlobsQueue":
                    queue.close()
        return {f"out/{name}": array for name, array in blobs.items()}


def _lstm(inputs, arguments, options):
    """Caffe2's first and last states have a leading axis of 1."""
    x, lengths, *rest = inputs
    layers = [
        nn.LSTMWeights(ops.flatten(rest[k], 2), ops.flatten(rest[k + 1], 2), *rest[k + 2 : k + 6])
        for k in range(0, len(rest), 6)
    ]
    h_all, h_last, c_all, c_last = nn.lstm(x, lengths, layers, **arguments, **options)
    return h_all, ops.stack([h_last]), c_all, ops.stack([c_last])
