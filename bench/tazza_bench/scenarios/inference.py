"""A whole model on one fixed batch: one of the zoo's, an ONNX file, or a Caffe2 folder."""

import difflib
import functools
import logging
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

from tazza_bench.core.checks import LOOSEST
from tazza_bench.core.scenario import PeerInputs, RunLength, Scenario, Size, Workload, flag
from tazza_bench.core.target import Target
from tazza_bench.scenarios.net_types import ALIASES, NetType, pool_size
from tazza_gate.settings import RuntimeName
from tazza_gate.system.errors import BadInput
from tazza_gate.system.files import write_text

if TYPE_CHECKING:
    from numpy.random import Generator

    import tazza
    from tazza.ir import Node
    from tazza_bench.scenarios.inference_data import Inputs

ZOO = (
    "bvlc_alexnet", "zfnet512", "vgg19", "inception_v1", "inception_v2", "resnet50", "densenet121", "squeezenet",
    "shufflenet",
)  # fmt: skip
MODELS = f"an .onnx file, a Caffe2 folder, or one of {', '.join(ZOO)}"
ENGINE: RuntimeName = "tazza"
BATCH = "N"
SIZE = rf"(?:[1-9][0-9]{{0,9}}|{BATCH})"
SIZES = re.compile(rf" *[\[(]?{SIZE}(?: *[x,] *{SIZE})*[\])]?(?:[,; ]+|$)")


@dataclass(frozen=True)
class Inference(Scenario):
    """A whole model in inference: one of the zoo's, an ONNX file, or a Caffe2 folder."""

    name = "inference"
    revision = 1
    always_named = 2
    aliases = ALIASES
    is_slow = True
    takes_project_models = True
    peers = dict.fromkeys(["pytorch", "torch-compile", "onnxruntime"], "inference")

    model: str | None = flag(None, MODELS, short="")
    batch_size: int = flag(128, "samples in a run", short="n")
    shapes: str | None = flag(None, "of a file's inputs, with N for the batch, such as ids=Nx128,mask=Nx128", short="")
    order: Literal["NCHW", "NHWC"] = flag("NCHW", "of a zoo model's images", short="")
    net_type: NetType = flag("serial", "the executor", short="")
    num_workers: int = flag(2, "workers of the pool; 0 is one per core", short="workers", least=0, most=256)
    inputs: str | None = flag(None, "an .npz file with arrays for some inputs, in place of random ones", short="")
    runtime: RuntimeName = flag(ENGINE, "what runs the model", short="")
    tolerance: float | None = flag(None, "the share by which a runtime's outputs may be off", least=0, most=LOOSEST)
    iterations: int = flag(10, "timed runs")
    warmup_iterations: int = flag(10, "runs before those", least=0)
    layer_wise_benchmark: bool = flag(False, "also print the time of each layer")
    dump_model: bool = flag(False, "write the net's operators to MODEL_batch_N.txt")
    forward_only: bool = flag(False, "no effect")
    engine: str | None = flag(None, "no effect")
    cudnn_ws: int | None = flag(None, "no effect", least=0, most=2**63 - 1)
    htrace_span_log_path: str | None = flag(None, "no effect")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.model:
            raise BadInput(f"--model is needed: {MODELS}")
        if not (self.model + (self.shapes or "") + (self.inputs or "")).isprintable():
            raise BadInput(f"the model's path and shapes must be printable, unlike {self.model!r:.80}")
        spelled = ",".join(f"{name}={'x'.join(sizes)}" for name, sizes in self._given_shapes().items())
        object.__setattr__(self, "shapes", spelled or None)

    @classmethod
    def chosen(cls, size: Size) -> list[Self]:
        if size == "smoke":
            return [cls("squeezenet", 2)]
        if size == "pr":
            return [cls("squeezenet", 1), cls("resnet50", 1)]
        return [cls(model, batch_size) for model in ZOO for batch_size in (1, 16)]

    @classmethod
    def versus_cases(cls) -> Mapping[str, Mapping[str, Self]]:
        return {
            "table": {"ResNet-50 inference": cls("resnet50", 1), "VGG-19 inference": cls("vgg19", 1)},
            "zoo": {f"{model}, batch {size}": cls(model, size) for size in (1, 16) for model in ZOO},
        }

    def peer_obstacles(self) -> Mapping[str, str]:
        return {"numpy": "it has no layers for whole models"}

    def peer_tolerance(self, name: str) -> float:
        from tazza_bench.scenarios.inference_check import FILE_TOLERANCE, ZOO_TOLERANCE

        return FILE_TOLERANCE if self.file else ZOO_TOLERANCE

    @property
    def is_pooled(self) -> bool:
        return self.net_type != "serial" and not self.own_runtime

    @property
    def own_runtime(self) -> str | None:
        return None if self.runtime == ENGINE else self.runtime

    @property
    def file(self) -> Path | None:
        return None if self.model in ZOO else self._path()

    def net(self) -> "tazza.Net":
        return self._net(self.file, self.batch_size)

    def obstacle(self, target: Target) -> str | None:
        """Leave a runtime out where it would ignore the target, and so be timed again under another name."""
        if not self.own_runtime:
            return None
        if target.is_gpu and self.runtime == "openvino":
            return "openvino runs on the CPU here; leave out the GPU"
        if not target.is_gpu and target.backend != "cpu":
            return f"{self.runtime} does not use the engine's {target.backend} backend; leave that out"
        return (
            f"{self.runtime} computes in the file's types; leave out bfloat16"
            if target.precision == "bfloat16"
            else None
        )

    def prepare(self, target: Target, rng: "Generator") -> Workload:
        if obstacle := self.obstacle(target):
            raise BadInput(obstacle)
        return self._on_runtime(target, rng) if self.own_runtime else self._on_engine(target, rng)

    def _on_runtime(self, target: Target, rng: "Generator") -> Workload:
        from tazza_bench.runtimes import loading

        loading.require(self.runtime)
        from tazza_bench.scenarios import inference_runtime

        source = self.file if self.file and not self.file.is_dir() else self.net()
        model = inference_runtime.outline(source, self.runtime, *self._sizes(self.batch_size))
        self._require_batch(model.inputs)
        self._tell_shapes(model.inputs)
        return inference_runtime.workload(
            model, self.runtime, target, rng, self.inputs, self.batch_size, self.tolerance
        )

    def _on_engine(self, target: Target, rng: "Generator") -> Workload:
        import tazza
        from tazza_bench.scenarios import inference_check, inference_data

        path, net = self.file, self.net()
        self._require_batch(net.inputs, net.nodes)
        tensors = [*net.parameters.values(), *net.inputs.values(), *net.outputs.values()]
        workspace = target.workspace(2 * sum(x.type.nbytes for x in tensors))
        workers = pool_size(self.num_workers, target)
        compile = functools.partial(workspace.compile, executor=self.net_type, workers=workers)
        program = compile(net)
        batch = {**inference_data.seeded_inputs(net, rng), **inference_data.saved_inputs(net.inputs, self.inputs)}
        program.feed(**batch)
        if not all(x.type.is_float for x in net.inputs.values()):
            try:
                program.run()  # an index that is out of range must be an error of the input, not of the timing
            except tazza.RangeError as error:
                raise BadInput(f"{error}. Give inputs that suit the model with --inputs FILE.npz") from None
        self._tell_shapes(net.inputs)
        if self.dump_model:
            write_text(dump := Path(f"{path.stem if path else self.model}_batch_{self.batch_size}.txt"), f"{net}\n")
            logging.getLogger("tazza").info("wrote the net to %s", dump)
        resized = functools.partial(self._net, path)
        check = inference_check.Check(program, net, batch, self.batch_size, compile, resized, not path, target)
        size, flops, peer_inputs = program.peak_bytes, program.flops, PeerInputs(workspace, net, [(program, batch)])
        return Workload(
            program.run,
            check,
            self.batch_size,
            "samples",
            size,
            flops,
            program.threads,
            programs=[program],
            peer_inputs=peer_inputs,
        )

    def run_length(self, workload: Workload) -> RunLength:
        return RunLength(self.warmup_iterations, self.iterations, max(self.iterations // 5, 1))

    def metric(self, workload: Workload, seconds_per_step: float) -> tuple[float, str]:
        return workload.items / seconds_per_step, "FPS"

    def ignored_flags(self) -> Iterator[tuple[str, str]]:
        if self.own_runtime:
            yield from ((name, f"on {self.runtime}") for name in ("net_type", "num_workers", "dump_model"))
        else:
            yield "tolerance", "without --runtime"
        if self.net_type == "serial":
            yield "num_workers", "without --net_type pool"
        yield ("shapes", "on a zoo model") if self.model in ZOO else ("order", "on a file, which has its own")
        yield "forward_only", "in inference, which has no other pass"
        yield "engine", "here; --backend chooses the kernels"
        yield "cudnn_ws", "here; PyTorch sizes cuDNN's workspace itself"
        yield "htrace_span_log_path", "here; `tazza profile --trace FILE` writes a trace"

    def notes(self) -> Iterator[str]:
        yield from super().notes()
        if self.model in ZOO and os.path.exists(self.model):
            yield f"this is the zoo's {self.model}; for the one in this folder, give ./{self.model}"

    def wants_profile(self) -> bool:
        return self.layer_wise_benchmark or self.net_type == "prof_dag"

    def _given_shapes(self) -> dict[str, list[str]]:
        shapes, rest = {}, (self.shapes or "").strip()
        while rest:
            name, _, rest = rest.partition("=")
            if not name.strip() or not (sizes := SIZES.match(rest)):
                raise BadInput(f"--shapes must look like ids=Nx128,mask=Nx128, not {self.shapes!r:.80}")
            shapes[name.strip()], rest = re.findall(rf"\d+|{BATCH}", sizes[0]), rest[sizes.end() :]
        return shapes

    def _path(self) -> Path:
        path = Path(os.path.abspath(os.path.expanduser(name := str(self.model))))
        if name.isidentifier() and not os.path.lexists(path):
            close = difflib.get_close_matches(name, ZOO, 1)
            raise BadInput(
                f"there is no model {name!r:.80}; " + (f"did you mean {close[0]}?" if close else f"give {MODELS}")
            )
        return path

    def _sizes(self, batch_size: int) -> tuple[int | None, dict[str, list[int]]]:
        """The batch size and the shapes to read a file with."""
        given = self._given_shapes().items()
        shapes = {name: [batch_size if size == BATCH else int(size) for size in sizes] for name, sizes in given}
        is_first = all(sizes[0] == BATCH for _, sizes in given)  # or the file's first size may be something else
        return batch_size if is_first else None, shapes

    def _net(self, path: Path | None, batch_size: int) -> "tazza.Net":
        import tazza

        if not path:
            return tazza.models.zoo(str(self.model), batch_size, self.order)
        batch, shapes = self._sizes(batch_size)
        try:
            return tazza.load_model(path, batch, shapes=shapes or None)
        except tazza.ModelError as error:
            hint = ". If its first size is no batch, spell out --shapes" * ("batch size is fixed" in str(error))
            if "not supported: " in str(error) or path.suffix.lower() == ".xml":
                hint = (
                    f". To time it as it is, set its runtime to {'onnxruntime or ' * (path.suffix != '.xml')}openvino"
                )
            raise tazza.ModelError(f"{error}{hint}") from None

    def _tell_shapes(self, inputs: "Inputs") -> None:
        if self.file:
            logging.getLogger("tazza").info("%.200s; a run counts as %d sample(s)", _listed(inputs), self.batch_size)

    def _require_batch(self, inputs: "Inputs", nodes: Sequence["Node"] = ()) -> None:
        """Refuse a model in which no input holds `batch_size` samples, since the rate counts that many in a run."""
        given = self._given_shapes() if self.model not in ZOO else {}
        if self.batch_size == 1 and given and not any(BATCH in sizes for sizes in given.values()):
            return  # the caller has said that this is one sample
        for node in nodes if not given else ():
            steps, batch = _recurrence(node)
            if steps == self.batch_size and batch % steps:
                fix = f"give --shapes with {BATCH} for the batch, such as x=50x{BATCH}x8"
                raise BadInput(f"the input's first size is time, not the batch: {fix}")
        if not any(
            BATCH in given[name] or x.shape[0] == self.batch_size if name in given else self.batch_size in x.shape
            for name, x in inputs.items()
        ):
            raise BadInput(
                f"no input of the model holds a batch of {self.batch_size} ({_listed(inputs):.200}); "
                f"write {BATCH} for the batch in --shapes, or change --batch_size"
            )


def _listed(inputs: "Inputs") -> str:
    return ", ".join(f"{name!r} is {list(x.shape)}" for name, x in inputs.items()) or "it reads none"


def _recurrence(node: "Node") -> tuple[int, int]:
    """A recurrent layer's timesteps and batch, or zeros."""
    if node.op.label == "LSTMLayer":
        return node.inputs[0].shape[0], node.inputs[0].shape[1]
    return getattr(node.op, "length", 0), next(iter(node.inputs[0].shape), 0) if node.op.label == "Scan" else 0
