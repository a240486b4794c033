"""The patch of input that one output pixel of a convolution sees: finding it in the image, or copying it from there."""

from tazza.backends.cpu.compiler.jit import inline
from tazza.backends.cpu.compiler.primitives import (
    Floats,
    Ints,
    address_of,
    load,
    load_first,
    maximum,
    minimum,
    store,
    store_first,
    zero_bytes,
)
from tazza.backends.cpu.compiler.processor import LANES
from tazza.backends.cpu.compiler.tile import LINE_FLOATS
from tazza.backends.cpu.kernels.geometry import Geometry, pixel_at
from tazza.backends.cpu.runtime.launch import ceil_div


@inline
def patch_stride(depth: int) -> int:
    """Choose the floats from one gathered patch to the next.

    There is room for a vector past the end, in an odd number of lines, so that rows do not compete for cache sets.
    """
    return (ceil_div(depth + LANES, LINE_FLOATS) | 1) * LINE_FLOATS


@inline
def move_run(patch: Floats, pixels: Floats, length: int, back: bool) -> None:
    for k in range(0, length, LANES):
        if back:
            store_first(pixels + k, load_first(pixels + k, length - k) + load(patch + k), length - k)
        else:
            store(patch + k, load_first(pixels + k, length - k))


@inline
def move_patches(
    patches: Floats, image: Floats, g: Geometry, channels: int, first: int, count: int, back: bool
) -> None:
    """Gather the patches of `count` output pixels, `channels` deep. With `back`, add them onto the image instead."""
    length, step = g.kernel_width * channels, g.stride_x * g.channels
    stride, is_joined = patch_stride(g.kernel_height * length), channels == g.channels and g.dilation_x == 1
    done = 0
    while done < count:
        line, column = divmod(first + done, g.out_width)
        n, row = divmod(line, g.out_height)
        top, left = row * g.stride_y - g.top, column * g.stride_x - g.left
        # Neighbours whose windows stay within the image's width move together, a row of the kernel at a time.
        spare = g.width - g.kernel_width - left if is_joined and left >= 0 else -1
        together = min(spare // g.stride_x + 1, g.out_width - column, count - done) if spare >= 0 else 1
        runs, run = (1, length) if spare >= 0 else (g.kernel_width, channels)
        for i in range(g.kernel_height):
            for j in range(runs):
                y, x = top + i * g.dilation_y, left + j * g.dilation_x
                patch, pixels = patches + (done * stride + i * length + j * run), image + pixel_at(g, n, y, x)
                if not (0 <= y < g.height and 0 <= x < g.width):
                    for pixel in range(0 if back else together):
                        zero_bytes(patch + pixel * stride, 4 * run)
                elif run <= LANES and not back:  # as in a model's first layer
                    for pixel in range(together):
                        store(patch + pixel * stride, load_first(pixels + pixel * step, run))
                else:
                    for pixel in range(together):
                        move_run(patch + pixel * stride, pixels + pixel * step, run, back)
        done += together


@inline
def distance(start: Floats, stop: Floats) -> int:
    return int(address_of(stop) - address_of(start)) // 4


@inline
def place_patches(
    places: Ints, patches: Floats, image: Floats, g: Geometry, channels: int, first: int, count: int
) -> bool:
    """Fill in a tile's `places` for `count` output pixels, with a run for each row of the kernel.

    A patch that meets a pad, or has gaps within a row, is gathered into `patches`. It tells whether any was.
    """
    length, gap = g.kernel_width * channels, distance(image, patches)
    stride, last_top = patch_stride(g.kernel_height * length), g.height - 1 - (g.kernel_height - 1) * g.dilation_y
    is_joined = g.kernel_width == 1 or (channels == g.channels and g.dilation_x == 1)
    line, column = divmod(first, g.out_width)
    n, row = divmod(line, g.out_height)
    gathered = waiting = 0
    for r in range(count + 1):
        top, left = row * g.stride_y - g.top, column * g.stride_x - g.left
        if r == count or (is_joined and 0 <= top <= last_top and 0 <= left <= g.width - g.kernel_width):
            places[2 * r], places[2 * r + 1] = pixel_at(g, n, top, left), pixel_at(g, 0, g.dilation_y, 0)
            if waiting:
                move_patches(patches + gathered * stride, image, g, channels, first + r - waiting, waiting, False)
                gathered, waiting = gathered + waiting, 0
        else:
            places[2 * r], places[2 * r + 1] = gap + (gathered + waiting) * stride, length
            waiting += 1
        column += 1
        if column == g.out_width:
            n, row, column = (n + 1, 0, 0) if row + 1 == g.out_height else (n, row + 1, 0)
    return gathered > 0


@inline
def activate_patches(
    places: Ints, patches: Floats, image: Floats, channels: int, count: int, affine: Floats, bounds: Floats
) -> None:
    """Move the single pixels at these places to `patches`, through the formula of `Activated`."""
    stride, low, high = patch_stride(channels), bounds[0], bounds[1]
    for r in range(count):
        pixel, patch = image + places[2 * r], patches + r * stride
        for k in range(0, channels, LANES):
            scale, shift = load_first(affine + k, channels - k), load_first(affine + (channels + k), channels - k)
            store(patch + k, minimum(maximum(load_first(pixel + k, channels - k) * scale + shift, low), high))
        places[2 * r] = distance(image, patch)


@inline
def newest_pixel(g: Geometry, output: int) -> int:
    """Roughly the first input pixel that this output pixel needs, and no earlier one."""
    line, column = divmod(output, g.out_width)
    n, row = divmod(line, g.out_height)
    bottom = row * g.stride_y - g.top + (g.kernel_height - 1) * g.dilation_y
    return (n * g.height + bottom) * g.width + column * g.stride_x
