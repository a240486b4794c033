"""Starts the probe: `main` takes the socket's descriptor, arranges the imports and hands over to an adapter."""

from __future__ import annotations

import importlib
import sys

from . import formats, imports
from .messages import Setup
from .session import Channel, Session


def main(descriptor: int) -> None:
    channel = Channel(descriptor)
    setup = channel.receive()
    assert isinstance(setup, Setup)
    sys.path[:] = dict.fromkeys(setup.paths + sys.path[1:])
    sys.meta_path.insert(0, imports.OwnCodeFirst(setup.own_modules))
    imports.write_no_bytecode_in(setup.work_tree)
    adapter = importlib.import_module(formats.ADAPTERS[setup.format], formats.__name__)
    channel.send(adapter.run(setup, Session(channel, setup)))
