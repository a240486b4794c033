"""Runs a model file on ONNX Runtime or OpenVINO, in the engine's place. Importing this package loads neither."""
