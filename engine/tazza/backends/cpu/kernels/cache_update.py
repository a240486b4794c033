"""Writing new tokens into a cache of keys or values."""

import math
from collections.abc import Sequence

from tazza.backends.cpu.compiler.jit import Kernel
from tazza.backends.cpu.compiler.primitives import Floats, Ints, address_of, copy_bytes
from tazza.backends.cpu.runtime.launch import Launch, binds, checked_index
from tazza.ir import Array
from tazza.ops.attention import UpdateCache


@Kernel
def update_cache(
    task: Ints, cache: Floats, new: Floats, position: int, y: Floats,
    itemsize: int, batch: int, capacity: int, tokens: int, width: int,
) -> None:  # fmt: skip
    first = checked_index(task, position, itemsize, 0, 0, capacity - tokens + 1)
    if first < 0:
        return
    if address_of(y) != address_of(cache):
        copy_bytes(y, cache, 4 * batch * capacity * width)
    for item in range(batch):
        copy_bytes(y + (item * capacity + first) * width, new + item * tokens * width, 4 * tokens * width)


@binds(UpdateCache)
def bind_update_cache(op: UpdateCache, inputs: Sequence[Array], outputs: Sequence[Array], threads: int) -> Launch:
    cache, new, position = inputs
    sizes = position.itemsize, *cache.shape[:2], new.shape[1], math.prod(cache.shape[2:])
    return Launch(update_cache, [*inputs, *outputs, *sizes])
