"""The flags and fixed settings of the `transformer` scenario, which its net, its oracle and its check all read."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from tazza_bench.core.scenario import Scenario, flag
from tazza_gate.system.errors import BadInput

if TYPE_CHECKING:
    from numpy.random import Generator

Mode = Literal["train", "prefill", "decode"]
Form = Literal["fused", "explicit"]
Positions = Literal["table", "sinusoid", "rotary"]

RATE, WEIGHT_DECAY = 1e-4, 0.1  # AdamW's other settings are its defaults
EXPANSION = 4  # of the width, between a block's last two products
AMPLITUDE = 0.02  # of the sinusoids: the size of a token's embedding, which they would otherwise drown


@dataclass(frozen=True)
class TransformerFlags(Scenario):
    """The flags, and the sizes and inputs that follow from them."""

    mode: Mode = flag("train", "train: with AdamW; prefill: a prompt into the cache; decode: one more token", short="")
    attention: Form = flag("fused", "fused: one operator; explicit: two products and a softmax", short="")
    positions: Positions = flag("table", "added from a table or as sinusoids, or turned into q and k", short="")
    num_layers: int = flag(4, "blocks", short="l", most=256)
    hidden_dim: int = flag(256, "width of a token", short="h", least=8, most=2**16)
    heads: int = flag(4, "heads of the queries", short="heads", most=2**16)
    kv_heads: int | None = flag(None, "heads of the keys and values (that of --heads)", short="kv", most=2**16)
    seq_length: int = flag(256, "tokens in a sequence; in decoding, with the new one", short="t", most=2**20)
    batch_size: int = flag(4, "sequences in a batch", short="n")
    vocab_size: int = flag(4096, "different tokens", short="v", least=2)
    iterations: int | None = flag(None, "timed steps (20, or 500 in decoding)")
    warmup_iterations: int = flag(1, "steps before those", least=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.kv_heads == self.heads:  # the same work has one name
            object.__setattr__(self, "kv_heads", None)
        if self.hidden_dim % self.heads:
            raise BadInput(f"--heads {self.heads} does not divide --hidden_dim {self.hidden_dim}; change either")
        require_groups(self.heads, self.groups)
        if self.positions == "rotary" and self.head_dim % 2:
            problem = f"--positions rotary turns pairs of features, but a head has {self.head_dim}"
            raise BadInput(f"{problem}; make --hidden_dim a multiple of twice --heads")

    @property
    def trains(self) -> bool:
        return self.mode == "train"

    @property
    def groups(self) -> int:
        """The heads of the keys and values."""
        return self.kv_heads or self.heads

    @property
    def head_dim(self) -> int:
        return self.hidden_dim // self.heads

    @property
    def new_tokens(self) -> int:
        """Of each sequence, in a step."""
        return 1 if self.mode == "decode" else self.seq_length

    def batch(self, rng: "Generator", position: int | None = None) -> dict[str, Any]:
        """Random inputs. The new tokens start at `position`, and by default end the sequence."""
        import numpy as np

        start = self.seq_length - self.new_tokens if position is None else position
        text = rng.integers(self.vocab_size, size=(self.batch_size, self.new_tokens + 1), dtype="int32")
        batch = {"tokens": text[:, :-1].copy(), "positions": np.arange(start, start + self.new_tokens, dtype="int64")}
        return batch | ({"labels": text[:, 1:].copy()} if self.trains else {})


def require_groups(heads: int, kv_heads: int) -> None:
    if heads % kv_heads:
        raise BadInput(f"--kv_heads {kv_heads} does not divide --heads {heads}; choose a divisor, such as 1 or {heads}")
