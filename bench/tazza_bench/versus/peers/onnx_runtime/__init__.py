"""Inference in ONNX Runtime, with all its graph optimisations, and inputs and outputs bound beforehand."""
