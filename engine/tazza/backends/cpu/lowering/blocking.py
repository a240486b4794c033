"""The sizes by which work is cut to fit the caches. Lowering chooses kernels by them, and the kernels loop by them."""

from tazza.backends.cpu.compiler.tile import TILE_COLUMNS, TILE_ROWS
from tazza.backends.cpu.runtime.launch import SCRATCH_FLOATS

# A block of a product's left operand, about half a megabyte. It shares the second-level cache with a panel.
BLOCK_ROWS, BLOCK_DEPTH = 44 * TILE_ROWS, 512
assert (BLOCK_ROWS + TILE_COLUMNS) * BLOCK_DEPTH <= SCRATCH_FLOATS

IN_PLACE_FLOATS = 16 * 1024  # packing an operand this small costs more than reading it where it lies
CACHED_WEIGHT_FLOATS = 64 * 1024  # a weight this small stays in the cache, so prefetching it gains nothing
CACHED_FLOATS = 96 * 1024  # what one operand of an image kernel may take of the second-level cache
