"""Looks into calls that use PyTorch. It never imports torch, and takes the suite's own from `sys.modules`."""
