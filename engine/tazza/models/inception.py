"""GoogLeNet, and its successor with batch normalisation."""

from tazza.ir import Value
from tazza.models.blocks import (
    AROUND,
    OVERLAP,
    OVERLAP_ROUNDED_UP,
    average_pool,
    conv_norm_relu,
    conv_relu,
    join,
    lrn,
    max_pool,
    pooled_classifier,
)
from tazza.nn import Model

# Channels: of the 1 x 1 branch; before and after the 3 x 3; before and after the 5 x 5; of the pooled branch.
V1_MODULES = {
    "3a": (64, 96, 128, 16, 32, 32),
    "3b": (128, 128, 192, 32, 96, 64),
    "4a": (192, 96, 208, 16, 48, 64),
    "4b": (160, 112, 224, 24, 64, 64),
    "4c": (128, 128, 256, 24, 64, 64),
    "4d": (112, 144, 288, 32, 64, 64),
    "4e": (256, 160, 320, 32, 128, 128),
    "5a": (256, 160, 320, 32, 128, 128),
    "5b": (384, 192, 384, 48, 128, 128),
}

# The same, with two 3 x 3 for the 5 x 5. A module without the 1 x 1 branch halves the image.
V2_MODULES = {
    "3a": (64, 64, 64, 64, 96, 32),
    "3b": (64, 64, 96, 64, 96, 64),
    "3c": (0, 128, 160, 64, 96, 0),
    "4a": (224, 64, 96, 96, 128, 128),
    "4b": (192, 96, 128, 96, 128, 128),
    "4c": (160, 128, 160, 128, 160, 96),
    "4d": (96, 128, 192, 160, 192, 96),
    "4e": (0, 128, 192, 192, 256, 0),
    "5a": (352, 192, 320, 160, 224, 128),
    "5b": (352, 192, 320, 192, 224, 128),
}


def inception_v1(model: Model, x: Value) -> Value:
    x = lrn(model, "norm1", max_pool(model, "pool1", conv_relu(model, "conv1", x, 64, 7, stride=2), OVERLAP))
    x = lrn(model, "norm2", conv_relu(model, "conv2", conv_relu(model, "conv2_reduce", x, 64, 1), 192, 3))
    for module, (direct, before3, after3, before5, after5, pooled) in V1_MODULES.items():
        name = f"inception_{module}"
        if module.endswith("a"):
            x = max_pool(model, f"pool{int(module[0]) - 1}", x, OVERLAP)
        branches = [conv_relu(model, f"{name}/1x1", x, direct, 1)]
        for k, before, after in ((3, before3, after3), (5, before5, after5)):
            reduced = conv_relu(model, f"{name}/{k}x{k}_reduce", x, before, 1)
            branches.append(conv_relu(model, f"{name}/{k}x{k}", reduced, after, k))
        branches.append(conv_relu(model, f"{name}/pool_proj", max_pool(model, f"{name}/pool", x, AROUND), pooled, 1))
        x = join(model, f"{name}/output", branches)
    return pooled_classifier(model, x)


def inception_v2(model: Model, x: Value) -> Value:
    x = max_pool(model, "pool1", conv_norm_relu(model, "conv1", x, 64, 7, stride=2), OVERLAP_ROUNDED_UP)
    x = conv_norm_relu(model, "conv2", conv_norm_relu(model, "conv2_reduce", x, 64, 1), 192, 3)
    x = max_pool(model, "pool2", x, OVERLAP_ROUNDED_UP)
    for module, (direct, before3, after3, before_pair, after_pair, pooled) in V2_MODULES.items():
        name, stride = f"inception_{module}", 1 if direct else 2
        branches = [conv_norm_relu(model, f"{name}/1x1", x, direct, 1)] if direct else []
        y = conv_norm_relu(model, f"{name}/3x3_reduce", x, before3, 1)
        branches.append(conv_norm_relu(model, f"{name}/3x3", y, after3, 3, stride))
        y = conv_norm_relu(model, f"{name}/double3x3_reduce", x, before_pair, 1)
        y = conv_norm_relu(model, f"{name}/double3x3a", y, after_pair, 3)
        branches.append(conv_norm_relu(model, f"{name}/double3x3b", y, after_pair, 3, stride))
        if direct:
            y = (max_pool if module == "5b" else average_pool)(model, f"{name}/pool", x, AROUND)
            branches.append(conv_norm_relu(model, f"{name}/pool_proj", y, pooled, 1))
        else:
            branches.append(max_pool(model, f"{name}/pool", x, OVERLAP_ROUNDED_UP))
        x = join(model, f"{name}/output", branches)
    return pooled_classifier(model, x)
