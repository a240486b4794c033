"""ONNX's operators in terms of the engine's. Importing a module registers its converters."""

from tazza.formats.onnx.operators import (
    arithmetic,
    control,
    images,
    indexing,
    products,
    recurrent,
    reductions,
    resize,
    shapes,
)

__all__ = ["arithmetic", "control", "images", "indexing", "products", "recurrent", "reductions", "resize", "shapes"]

# These have no converter. The standard defines each in simpler operators, and the onnx package gives that definition.
COMPOSITES = frozenset(
    ["Attention", "Celu", "CenterCropPad", "Elu", "GeGLU", "GroupNormalization", "MeanVarianceNormalization",
     "Mish", "RMSNormalization", "RotaryEmbedding", "Selu", "Shrink", "Softsign", "SwiGLU", "Swish", "ThresholdedRelu"]
)  # fmt: skip
