"""Starts the probe: `main` takes the socket's descriptor, arranges the imports and hands over to an adapter."""

from __future__ import annotations

import atexit
import faulthandler
import importlib
import os
import signal
import sys

from . import formats
from .messages import Setup
from .session import Channel, Session


def main(descriptor: int) -> None:
    has_ended = False
    # Exit handlers run from the last to the first. After the suite's, Python would only unload modules, which is slow.
    atexit.register(lambda: has_ended and os._exit(0))
    channel = Channel(descriptor)
    setup = channel.receive()
    assert isinstance(setup, Setup)
    faulthandler.register(signal.SIGURG, os.open(setup.stacks, os.O_WRONLY | os.O_APPEND | os.O_CREAT))
    sys.path[:] = dict.fromkeys(setup.paths + sys.path[1:])
    adapter = importlib.import_module(formats.ADAPTERS[setup.format], formats.__name__)
    channel.send(adapter.run(setup, Session(channel, setup)))
    has_ended = True
