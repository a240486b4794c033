"""A decoder-only transformer: a training step, the prefill of a prompt, or the decoding of one token."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

from tazza_bench.core.checks import TOLERANCE
from tazza_bench.core.scenario import PeerInputs, RunLength, Scenario, Size, Variant, Workload
from tazza_bench.core.target import Target
from tazza_bench.scenarios.attention import Attention
from tazza_bench.scenarios.transformer_flags import EXPANSION, Form, Mode, Positions, TransformerFlags

if TYPE_CHECKING:
    from numpy.random import Generator

MODES: tuple[Mode, ...] = ("train", "prefill", "decode")
FORMS: tuple[Form, ...] = ("fused", "explicit")
POSITIONS: tuple[Positions, ...] = ("table", "sinusoid", "rotary")

PEER_UPDATE_TOLERANCE = 0.02  # AdamW's first step is nearly the gradient's sign, which rounding decides near zero


@dataclass(frozen=True)
class Transformer(TransformerFlags):
    """A decoder-only transformer, in training, prefill or decoding."""

    name = "transformer"
    revision = 1
    always_named = 3
    peers = dict.fromkeys(["pytorch", "torch-compile", "onnxruntime"], "transformer")

    @classmethod
    def chosen(cls, size: Size) -> list[Self]:
        if size == "smoke":
            tiny = cls(num_layers=2, hidden_dim=24, kv_heads=2, seq_length=7, batch_size=3, vocab_size=19)
            kinds = zip(itertools.product(MODES, FORMS), itertools.cycle(POSITIONS))
            return [replace(tiny, mode=mode, attention=form, positions=positions) for (mode, form), positions in kinds]
        if size == "pr":
            small = cls(num_layers=2, hidden_dim=128, seq_length=128, batch_size=1, vocab_size=512)
            prefills = [replace(small, mode="prefill", attention=form) for form in FORMS]
            return [small, *prefills, replace(small, mode="decode", positions="rotary", kv_heads=2)]
        long = cls(num_layers=2, seq_length=2048, batch_size=1)
        return [
            *[cls(mode, "fused", positions) for mode, positions in itertools.product(MODES, POSITIONS)],
            *[cls(mode, "explicit") for mode in MODES],
            *[replace(long, mode=mode, attention=form) for mode, form in itertools.product(MODES, FORMS)],
            cls.large_decoder(),
        ]

    @classmethod
    def large_decoder(cls) -> Self:
        """A case with 390 MB of weights, so that each step reads them from memory and not from a cache."""
        return cls("decode", "fused", "rotary", 8, 1024, 16, 4, 512, batch_size=1, vocab_size=8192)

    @classmethod
    def versus_cases(cls) -> Mapping[str, Mapping[str, Scenario]]:
        cases: dict[str, Scenario] = {
            "Transformer, training": cls(),
            "Transformer, prefill": cls("prefill", "fused", "rotary", 4, 512, 8, 2, 512, batch_size=1),
            "Transformer, decode": cls("decode", "fused", "rotary", 4, 512, 8, 2, 512, batch_size=1),
            "Large transformer, decode": cls.large_decoder(),
        }
        return {"transformers": {**cases, **Attention.compared()}}

    @property
    def variants(self) -> Sequence[Variant]:
        """It is compared with the other form of attention, and apart from that with the other kinds of positions."""
        mode, attention, positions, *sizes = self.case_name.split("-")
        return [
            Variant(attention, "-".join([mode, positions, *sizes])),
            Variant(positions, "-".join([mode, attention, *sizes])),
        ]

    def peer_obstacles(self) -> Mapping[str, str]:
        return {"numpy": "it has no layers for whole models"}

    def peer_tolerance(self, name: str) -> float:
        return PEER_UPDATE_TOLERANCE if self.trains and name != "loss" else TOLERANCE

    def check_bytes(self) -> int:
        """The memory that the check takes: the weights and the activations in float64, and one head's scores."""
        layers, width, tokens = self.num_layers, self.hidden_dim, self.batch_size * self.new_tokens
        block, tables = (4 + 2 * EXPANSION) * width**2, (2 * self.vocab_size + self.seq_length) * width
        scores = 32 * self.new_tokens * self.seq_length
        if self.trains:
            activations = 8 * tokens * (20 * width * (layers + 1) + 4 * self.vocab_size)
            return 20 * (layers * block + tables) + 40 * max(block, tables) + activations + scores
        caches = 8 * self.batch_size * self.seq_length * self.groups * self.head_dim * (2 * layers + 6)
        return 4 * layers * block + 12 * (block + tables) + 8 * tokens * 30 * width + caches + scores

    def prepare(self, target: Target, rng: "Generator") -> Workload:
        from tazza_bench.scenarios import transformer_check, transformer_graph

        workspace = target.workspace(self.check_bytes())
        program = workspace.compile(net := transformer_graph.net(self))
        program.feed(**(fixed := self.batch(rng)))

        def check() -> None:
            checked = transformer_check.check_training if self.trains else transformer_check.check_inference
            try:
                checked(self, target, workspace, net, program, rng)
            finally:
                program.feed(**fixed)

        return Workload(
            program.run,
            check,
            items=self.batch_size * self.new_tokens,
            unit="tokens",
            peak_bytes=program.peak_bytes,
            flops=program.flops,
            threads=program.threads,
            programs=[program],
            loss=(lambda: program.fetch("loss").item()) if self.trains else None,
            peer_inputs=PeerInputs(workspace, net, [(program, fixed)]),
        )

    def run_length(self, workload: Workload) -> RunLength:
        steps = self.iterations or (500 if self.mode == "decode" else 20)  # a quick step takes dozens to settle
        return RunLength(self.warmup_iterations, steps, max(steps // 5, 1))
