"""The ResNet-50 training graph that `net_construct` describes and `resnet_train` runs."""

from typing import TYPE_CHECKING

from tazza_bench.scenarios.replicas import Replicas

if TYPE_CHECKING:
    import tazza

BATCH_SIZE, IMAGE_SIZE, CLASSES = 32, 224, 1000  # as in Caffe2's script, like the next line
RATE, MOMENTUM, WEIGHT_DECAY = 0.1, 0.9, 1e-4


def training_net(
    replicas: int | Replicas, batch_size: int = BATCH_SIZE, image_size: int = IMAGE_SIZE, rate: float = RATE
) -> "tazza.Net":
    """The net of a training step. Each replica reads `data` and `label`, and gives `loss` and `accuracy`."""
    import tazza
    from tazza import nn, ops

    model, labels = nn.Model(), tazza.input("label", (batch_size,), "int32")
    logits = tazza.models.resnet50(model, tazza.input("data", (batch_size, 3, image_size, image_size)), CLASSES)
    with tazza.layer("loss"):
        probabilities, loss = ops.softmax_with_loss(logits, labels)
    with tazza.layer("accuracy"):
        accuracy = ops.accuracy(probabilities, labels)
    schedule = nn.Schedule("step", stepsize=30, gamma=0.1)
    optimizer = nn.SGD(rate, schedule=schedule, momentum=MOMENTUM, weight_decay=WEIGHT_DECAY)
    placed = Replicas(replicas) if isinstance(replicas, int) else replicas
    return placed.train(model.net({"loss": loss, "accuracy": accuracy}), optimizer)


def is_cancelled_bias(name: str) -> bool:
    """Whether this is a convolution's bias. Batch normalisation cancels it, so its gradient is rounding alone."""
    return name.startswith(("stem", "stage")) and name.endswith("/b")
