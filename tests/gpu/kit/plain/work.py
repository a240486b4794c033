"""What the plain suite measures. The kit changes the two counts."""

PRODUCTS, BLOCKS = 100, 1
BLOCK_ELEMENTS = 1 << 24


def multiply(x):
    for _ in range(PRODUCTS):
        y = x @ x
    return y


def buffered_sum(x):
    """Only the first block is used, so more blocks take memory and no time."""
    return x.new_empty(BLOCKS, BLOCK_ELEMENTS)[0].fill_(1).sum()
