"""Nets for ranks to train, and what they must make of them."""

import itertools

import numpy as np

import tazza
from support.nets import EXECUTORS, assert_close
from tazza import nn, ops


def stack(depth=6, width=32):
    model, y = nn.Model(), tazza.input("x", (4, width))
    for k in range(depth):
        y = ops.tanh(model.dense(f"fc{k}", y, width))
    return model.net({"loss": ops.total(y)})


def tangled_net(seed):
    """Branches, reused and unused weights, two precisions, running statistics and a table."""
    rng, model = np.random.default_rng(seed), nn.Model()

    def weight(name, *shape, dtype="float32"):
        return tazza.parameter(name, shape, nn.init.gaussian(0, 0.5), dtype=dtype)

    table, shared = weight("table", 5, 4), weight("shared", 4, 4)
    values = [tazza.input("x", (6, 4)), ops.gather(table, tazza.input("i", (6,), "int32"))]
    layers = [
        lambda name, x: model.dense(name, x, 4),
        lambda name, x: ops.matmul(x, shared),
        lambda name, x: ops.reshape(model.batch_norm(name, ops.reshape(x, (6, 4, 1, 1))), (6, 4)),
        lambda name, x: ops.mul(x, ops.cast(weight(name, dtype="float64"))),
        lambda name, x: ops.add(x, ops.add(weight(f"{name}/a", 6, 4), weight(f"{name}/b", 6, 4))),
        lambda name, x: ops.add(x, ops.gather(table, tazza.constant([1, 1, 0, 4, -1, 2], "int64"))),
        lambda name, x: ops.add(x, ops.total(weight(name, 0, 3))),
        lambda name, x: ops.add(x, ops.stop_gradient(weight(name, 4))),
    ]
    for k, choice in enumerate(rng.integers(len(layers), size=10)):
        values.append(ops.tanh(layers[choice](f"layer{k}", values[rng.integers(len(values))])))
    return model.net({"loss": ops.mean(ops.squared_l2_distance(ops.add_all(values[1:]), values[0]))})


class Training:
    """Three steps of a tangled net."""

    def __init__(self, seed, count):
        self.net, self.optimizer = tangled_net(seed), nn.SGD(0.1, momentum=0.5, max_gradient_norm=9)
        self.count, self.average, self.executor = count, seed % 4 > 1, EXECUTORS[seed % 2]
        rng = np.random.default_rng(seed)
        self.bucket_bytes = rng.choice([0, 100, 10**6])
        self.steps = [
            [{"x": rng.normal(size=(6, 4)), "i": rng.integers(5, size=6)} for _ in range(count)] for _ in range(3)
        ]

    def as_rank(self, rank, backend):
        """The first weights, the last ones with the optimizer's state, and the last loss."""
        workspace, options = tazza.Workspace(backend, threads=3), {"bucket_bytes": self.bucket_bytes}
        own = nn.data_parallel_rank(self.net, self.optimizer, rank, self.count, average=self.average, **options)
        program = workspace.compile(own, self.executor)
        first = {name: workspace.read(name) for name in self.net.parameters}
        for step in self.steps:
            program.feed(**step[rank])
            program.run()
        return first, {name: workspace.read(name) for name in own.parameters}, program.fetch("loss")

    def assert_like_one_process(self, results):
        workspace, ranks = tazza.Workspace("reference"), range(self.count)
        program = workspace.compile(nn.data_parallel(self.net, self.optimizer, self.count, average=self.average))
        for rank, name in itertools.product(ranks, self.net.parameters):
            workspace.write(f"replica_{rank}/{name}", results[0][0][name])
        for step in self.steps:
            program.feed(**{f"replica_{rank}/{name}": x for rank in ranks for name, x in step[rank].items()})
            program.run()
        for rank, (_, last, loss) in zip(ranks, results, strict=True):
            assert_close(loss, program.fetch(f"replica_{rank}/loss"))
            for name, value in last.items():
                assert (value == results[0][1][name]).all(), name
                assert_close(value, workspace.read(f"replica_{rank}/{name}"))
