"""Layers, initialisers, optimizers and data parallelism."""

from tazza.nn import init
from tazza.nn.model import Model
from tazza.nn.optimizers import SGD, Adagrad, Adam, AdamW, Optimizer, RMSProp, train
from tazza.nn.parallel import data_parallel, data_parallel_rank
from tazza.ops.update import Schedule
from tazza.recurrent.lstm import LSTMWeights, lstm

__all__ = [
    "SGD",
    "Adagrad",
    "Adam",
    "AdamW",
    "LSTMWeights",
    "Model",
    "Optimizer",
    "RMSProp",
    "Schedule",
    "data_parallel",
    "data_parallel_rank",
    "init",
    "lstm",
    "train",
]
