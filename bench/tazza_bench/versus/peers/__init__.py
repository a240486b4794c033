"""Other libraries, which run the scenarios on the engine's weights and inputs.

Each peer has a package, and in it a module for each kind of work, whose `forms(task)` gives the ways to do that work.
A scenario's `peers` says which module runs it. ONNX Runtime and OpenVINO share the package `onnx_models`.
"""
