"""The forms of torch.compile. Sizes are fixed, and in inference the weights are frozen, so that it may pack them."""
