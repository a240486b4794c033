"""The forms of PyTorch that need no compiler."""

import warnings
from typing import Any

import torch
import torch._dynamo  # an optimizer would import it later, and its memory would count as the workload's

from tazza_bench.versus.peers.pytorch import embedding, fc, inference, lstm, resnet
from tazza_bench.versus.peers.pytorch.common import Function, form
from tazza_bench.versus.peers.task import Forms, Task

OPAQUE = "oneDNN tensors"


def forms(task: Task) -> Forms:
    scenario = task.scenario
    match scenario.name:
        case "lstm":
            return {"nn.LSTM, oneDNN": form(task, lstm.layered), "nn.LSTM, no oneDNN": form(task, lstm.layered, False)}
        case "fc" if scenario.trains:
            updates = {"foreach update": fc.foreach, "update in backward hooks": fc.in_hooks}
            if scenario.optimizer in fc.FUSED:
                updates["fused optimizer"] = fc.fused
            return {
                name + suffix: form(task, fc.train, update=update, opaque=opaque)
                for suffix, opaque in (("", False), (f", {OPAQUE}", True))
                for name, update in updates.items()
            }
        case "fc":
            return {
                "inference mode": form(task, fc.infer),
                "TorchScript": form(task, fc.infer, capture=_scripted),
                OPAQUE: form(task, fc.infer, opaque=True),
            }
        case "embedding":
            return {"into a buffer": form(task, embedding.buffered)}
        case "resnet_train":
            return {
                "channels last": form(task, resnet.train),
                "NCHW": form(task, resnet.train, channels_last=False),
                OPAQUE: form(task, resnet.train, channels_last=False, opaque=True),
            }
    return {
        "channels last": form(task, inference.infer),
        "NCHW": form(task, inference.infer, channels_last=False),
        "TorchScript, frozen for oneDNN": form(task, inference.infer, channels_last=False, capture=_scripted),
    }


def _scripted(module: Any, *inputs: Any) -> Function:
    with warnings.catch_warnings(action="ignore"):
        frozen: Function = torch.jit.optimize_for_inference(torch.jit.trace(module.eval(), inputs, check_trace=False))
    return frozen
