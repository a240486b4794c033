"""What a timing needs of a GPU besides its kernels: its identity, and a way to empty its cache."""

from collections.abc import Callable

import torch
from torch import cuda

from tazza.backends.pytorch.device import enough_memory


def uuid(device: str) -> str:
    """The GPU's UUID, without NVML's prefix. Its number would not do, since CUDA and NVML count differently."""
    return str(cuda.get_device_properties(device).uuid)


def cache_flusher(device: str) -> Callable[[], None]:
    """A call that empties the GPU's L2 cache by writing as many bytes as it holds, and waits for that."""
    with enough_memory():
        block = torch.empty(cuda.get_device_properties(device).L2_cache_size, dtype=torch.uint8, device=device)

    def flush() -> None:
        block.zero_()
        cuda.synchronize(device)

    return flush
