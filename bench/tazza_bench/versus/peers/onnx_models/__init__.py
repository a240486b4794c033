"""Inference as ONNX models, for the peers that read those. Here `forms` also takes the peer's `Loader`."""
