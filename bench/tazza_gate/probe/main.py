"""Starts the probe: `main` takes the socket's descriptor, arranges the imports and hands over to an adapter."""

from __future__ import annotations

import importlib
import sys

from . import formats
from .messages import Setup
from .session import Channel, Session


def main(descriptor: int) -> None:
    channel = Channel(descriptor)
    setup = channel.receive()
    assert isinstance(setup, Setup)
    sys.path[:] = dict.fromkeys(setup.paths + sys.path[1:])
    adapter = importlib.import_module(formats.ADAPTERS[setup.format], formats.__name__)
    channel.send(adapter.run(setup, Session(channel, setup)))
