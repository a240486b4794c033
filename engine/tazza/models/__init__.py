"""Descriptions of well-known models."""

from tazza.models.catalogue import zoo
from tazza.models.resnet import resnet50

__all__ = ["resnet50", "zoo"]
