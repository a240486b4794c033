"""The geometry that convolution and pooling share."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from tazza.errors import ShapeError, require_choice
from tazza.ir import Array, Op, Shape, TensorType
from tazza.ops.checks import require_floats, require_rank

Order = Literal["NCHW", "NHWC"]
Pair = tuple[int, int]


@dataclass(frozen=True)
class Window:
    kernel: Pair
    stride: Pair = (1, 1)
    pads: tuple[int, int, int, int] = (0, 0, 0, 0)  # top, left, bottom, right
    dilation: Pair = (1, 1)

    def __post_init__(self) -> None:
        if min(*self.kernel, *self.stride, *self.dilation) < 1 or min(self.pads) < 0:
            raise ShapeError(f"{self}: kernel, stride and dilation must be positive, and no pad negative")

    @staticmethod
    def square(kernel: int, stride: int = 1, pad: int = 0) -> "Window":
        return Window((kernel, kernel), (stride, stride), (pad, pad, pad, pad))

    def output_size(self, height: int, width: int) -> Pair:
        top, left, bottom, right = self.pads
        spare_height = height + top + bottom - self.dilation[0] * (self.kernel[0] - 1) - 1
        spare_width = width + left + right - self.dilation[1] * (self.kernel[1] - 1) - 1
        if spare_height < 0 or spare_width < 0:
            raise ShapeError(f"{self} is larger than the {height} x {width} image; pad it or use a smaller kernel")
        return spare_height // self.stride[0] + 1, spare_width // self.stride[1] + 1

    def pad(self, x: Array, value: float = 0) -> Array:
        top, left, bottom, right = self.pads
        return np.pad(x, ((0, 0), (0, 0), (top, bottom), (left, right)), constant_values=value)

    def crop(self, padded: Array) -> Array:
        top, left, bottom, right = self.pads
        return padded[:, :, top : padded.shape[2] - bottom, left : padded.shape[3] - right]

    def taps(self, padded: Array) -> Iterator[tuple[int, int, Array]]:
        """For each place in the kernel, a view of the pixels that it meets, one per output pixel."""
        height, width = self.output_size(*self.crop(padded).shape[2:])
        for i, j in np.ndindex(self.kernel):
            met = padded[:, :, i * self.dilation[0] :: self.stride[0], j * self.dilation[1] :: self.stride[1]]
            yield i, j, met[:, :, :height, :width]


@dataclass(frozen=True, kw_only=True)
class ImageOp(Op):
    """An operator on batches of images in either order. Its reference works in NCHW."""

    order: Order = "NCHW"

    def sizes(self, x: TensorType) -> Shape:
        """Batch, channels, height and width."""
        if self.order == "NCHW" and len(x.shape) == 4 and x.is_float:
            return x.shape
        require_choice("order", self.order, ("NCHW", "NHWC"))
        require_floats(self, x)
        require_rank(self, "an image batch or a filter", x, 4)
        n, height, width, channels = x.shape
        return n, channels, height, width

    def image_type(self, like: TensorType, n: int, channels: int, height: int, width: int) -> TensorType:
        shape = (n, channels, height, width) if self.order == "NCHW" else (n, height, width, channels)
        return TensorType(shape, like.dtype)

    def to_nchw(self, x: Array) -> Array:
        return x if self.order == "NCHW" else x.transpose(0, 3, 1, 2)

    def from_nchw(self, x: Array) -> Any:
        return x if self.order == "NCHW" else x.transpose(0, 2, 3, 1)
