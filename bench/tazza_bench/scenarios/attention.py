"""Attention alone, which only `tazza versus --set transformers` times."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, Self

from tazza_bench.core.checks import TOLERANCE, require_close
from tazza_bench.core.scenario import PeerInputs, Scenario, Workload, flag
from tazza_bench.core.target import Target
from tazza_bench.scenarios.transformer_flags import require_groups

if TYPE_CHECKING:
    from numpy.random import Generator

    import tazza

Mode = Literal["forward", "backward"]


@dataclass(frozen=True)
class Attention(Scenario):
    """One attention operator, from and to `[batch, tokens, heads, dim]`."""

    name = "attention_alone"
    revision = 1
    always_named = 2
    peers = dict.fromkeys(["pytorch", "onnxruntime"], "attention")

    mode: Mode = flag("forward", "backward: the result, and then the gradients of q, k and v", short="")
    seq_length: int = flag(1024, "tokens in a sequence", short="t")
    causal: bool = flag(False, "hide the tokens that follow", short="causal")
    heads: int = flag(4, "heads of the queries", short="heads")
    kv_heads: int | None = flag(None, "heads of the keys and values (that of --heads)", short="kv")
    head_dim: int = flag(64, "features of a head", short="d")
    batch_size: int = flag(1, "sequences in a batch", short="n")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_groups(self.heads, self.groups)

    @classmethod
    def compared(cls) -> Mapping[str, Self]:
        """Its cases in `tazza versus`, by title."""
        modes: dict[Mode, str] = {"forward": "forward", "backward": "forward and backward"}
        shapes = [(1024, False), (2048, True), (4096, False), (4096, True)]
        return {
            f"{'Causal attention' if causal else 'Attention'}, {tokens:,} tokens, {words}": cls(mode, tokens, causal)
            for (mode, words), (tokens, causal) in itertools.product(modes.items(), shapes)
        }

    @property
    def trains(self) -> bool:
        return self.mode == "backward"

    @property
    def groups(self) -> int:
        """The heads of the keys and values."""
        return self.kv_heads or self.heads

    def peer_obstacles(self) -> Mapping[str, str]:
        return {"numpy": "it has no attention operator", "torch-compile": "it would only call PyTorch's own kernel"}

    def net(self) -> "tazza.Net":
        """From `q`, `k` and `v` to `y`. Going backward, also from `dy` to `dq`, `dk` and `dv`."""
        import tazza
        from tazza import ops

        q, k, v = (
            tazza.input(name, (self.batch_size, self.seq_length, heads, self.head_dim))
            for name, heads in {"q": self.heads, "k": self.groups, "v": self.groups}.items()
        )
        outputs = {"y": (y := ops.attention(q, k, v, causal=self.causal))}
        if self.trains:
            for name, gradient in zip("qkv", tazza.gradients(y * tazza.input("dy", y.shape), (q, k, v)), strict=True):
                assert isinstance(gradient, tazza.Value)
                outputs[f"d{name}"] = gradient
        return tazza.Net(outputs)

    def prepare(self, target: Target, rng: "Generator") -> Workload:
        from tazza_bench.scenarios import transformer_oracle

        tokens = self.batch_size * self.seq_length
        workspace = target.workspace(32 * self.seq_length**2 + 80 * tokens * self.heads * self.head_dim)
        program = workspace.compile(net := self.net())
        batch = {name: rng.standard_normal(x.shape, "float32") for name, x in net.inputs.items()}
        program.feed(**batch)

        def check() -> None:
            q, k, v = (batch[name].astype(float) for name in "qkv")
            y, back = transformer_oracle.attention(q, k, v, self.causal)
            for name, expected in zip(net.outputs, [y, *(back(batch["dy"]) if self.trains else ())], strict=True):
                require_close(name, program.fetch(name), expected, TOLERANCE + 2 * target.rounding(4))

        counts = program.peak_bytes, program.flops, program.threads
        peer_inputs = PeerInputs(workspace, net, [(program, batch)])
        return Workload(program.run, check, tokens, "tokens", *counts, programs=[program], peer_inputs=peer_inputs)
