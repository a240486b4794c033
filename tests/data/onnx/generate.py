"""Export a few small models with both of PyTorch's exporters, and record what PyTorch computes for them.

Needs torch and onnxscript, which the tests do not: `python tests/data/onnx/generate.py`.
"""

import math
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import nn

FOLDER = Path(__file__).parent


def convolution(inputs, outputs, kernel, stride=1, groups=1):
    layer = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs))


class Residual(nn.Module):
    def __init__(self, *body, shortcut=None):
        super().__init__()
        self.body, self.shortcut = nn.Sequential(*body), shortcut or nn.Identity()

    def forward(self, x):
        return self.body(x) + self.shortcut(x)


class Excite(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.gate = nn.Sequential(
            nn.AdaptiveAvgPool2d(1), nn.Conv2d(channels, 4, 1), nn.ReLU(), nn.Conv2d(4, channels, 1), nn.Hardsigmoid()
        )

    def forward(self, x):
        return x * self.gate(x)


def head(channels):
    return nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(), nn.Linear(channels, 5)


def resnet():
    same = Residual(convolution(4, 4, 3), nn.ReLU(), convolution(4, 4, 3))
    smaller = Residual(convolution(4, 8, 3, 2), nn.ReLU(), convolution(8, 8, 3), shortcut=convolution(4, 8, 1, 2))
    stem = convolution(3, 4, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    return nn.Sequential(*stem, same, nn.ReLU(), smaller, nn.ReLU(), *head(8))


def mobilenet():
    """A block of version 2, then one of version 3."""
    second = convolution(4, 12, 1), nn.ReLU6(), convolution(12, 12, 3, groups=12), nn.ReLU6(), convolution(12, 4, 1)
    third = convolution(4, 12, 1), nn.Hardswish(), convolution(12, 12, 5, 2, 12), nn.Hardswish(), Excite(12)
    return nn.Sequential(convolution(3, 4, 3, 2), nn.Hardswish(), Residual(*second), *third, *head(12))


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(20, 6)
        self.both_ways = nn.LSTM(6, 5, num_layers=2, batch_first=True, bidirectional=True)
        self.one_way = nn.LSTM(10, 4, batch_first=True)
        self.out = nn.Linear(4, 3)

    def forward(self, ids):
        states, (h, c) = self.one_way(self.both_ways(self.words(ids))[0])
        return self.out(states[:, -1] + h[-1] * c[-1])


class Encoder(nn.Module):
    """BERT, with one layer whose attention is written out and one that calls PyTorch's own."""

    width, heads = 16, 2

    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(20, self.width), nn.Embedding(12, self.width)
        self.norms = nn.ModuleList(nn.LayerNorm(self.width) for _ in range(5))
        self.linear = nn.ModuleList(nn.Linear(self.width, self.width) for _ in range(13))

    def forward(self, ids, mask):
        batch, steps = ids.shape
        x = self.norms[0](self.words(ids) + self.places(torch.arange(steps)))
        for layer in range(2):
            *projections, mix, widen, narrow = self.linear[6 * layer : 6 * layer + 6]
            q, k, v = (each(x).view(batch, steps, self.heads, -1).transpose(1, 2) for each in projections)
            if layer:
                seen = mask[:, None, None, :].bool().expand(batch, 1, steps, steps) & (ids != 0)[:, None, None, :]
                context = nn.functional.scaled_dot_product_attention(q, k, v, seen)
            else:
                penalty = (1 - mask[:, None, None, :]).float() * torch.finfo(x.dtype).min
                context = (q @ k.transpose(2, 3) / math.sqrt(self.width / self.heads) + penalty).softmax(-1) @ v
            x = self.norms[2 * layer + 1](x + mix(context.transpose(1, 2).reshape(batch, steps, -1)))
            x = self.norms[2 * layer + 2](x + narrow(nn.functional.gelu(widen(x))))
        average = (x * mask[..., None]).sum(1) / mask.sum(1, keepdim=True).clamp(min=1)
        return self.linear[12](x[:, 0]).tanh() + nn.functional.normalize(average)


def images(batch):
    return {"images": torch.randn(batch, 3, 17, 19)}


def ids(batch):
    return {"ids": torch.randint(1, 20, (batch, 7))}


def sentences(batch):
    return {**ids(batch), "mask": (torch.arange(7) < torch.arange(batch)[:, None] * 2 + 3).long()}


MODELS = {
    "resnet": (resnet, images),
    "mobilenet": (mobilenet, images),
    "lstm": (Tagger, ids),
    "bert": (Encoder, sentences),
}


def export(model, inputs, path, **options):
    torch.onnx.export(model, tuple(inputs.values()), path, input_names=list(inputs), output_names=["y"], **options)
    proto = onnx.load(path)
    for each in (proto.graph, *proto.graph.node, *proto.graph.initializer, *proto.graph.value_info):
        del each.metadata_props[:]  # stack traces, with the paths of whoever ran this
    onnx.save(proto, path)


def main():
    for name, (build, draw) in MODELS.items():
        torch.manual_seed(0)
        model = build()
        for _ in range(20):  # gives batch normalisation real statistics
            model(*draw(4).values())
        model.eval()
        example = draw(2)
        axes = {0: "batch", 1: "steps"} if name == "bert" else {0: "batch"}
        symbolic = {"dynamic_axes": {**dict.fromkeys(example, axes), "y": {0: "batch"}}}
        export(model, example, FOLDER / f"{name}_script14.onnx", dynamo=False, opset_version=14, **symbolic)
        export(model, example, FOLDER / f"{name}_script17_fixed.onnx", dynamo=False, opset_version=17)
        export(
            model, example, FOLDER / f"{name}_dynamo.onnx", external_data=False, dynamic_shapes=[axes] * len(example)
        )
        inputs = draw(3)
        arrays = {**inputs, "y": model(*inputs.values()).detach()}
        np.savez(FOLDER / f"{name}.npz", **{key: array.numpy() for key, array in arrays.items()})


if __name__ == "__main__":
    main()
