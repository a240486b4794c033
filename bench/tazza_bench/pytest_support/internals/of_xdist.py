"""All that the plugin uses of the private names of pytest-xdist, and of execnet, which carries its messages."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import pytest

from tazza_bench.core import libraries

LIBRARY = dataclasses.replace(libraries.XDIST, error=pytest.UsageError)
OPTIONS = ("dist", "maxschedchunk", "maxworkerrestart", "numprocesses", "rsyncdir", "tx")

Node = Any  # the controller's end of one worker
Address = Any  # execnet's `XSpec`: what one --tx option says


def options(config: pytest.Config) -> Any:
    """pytest's options, which are known to have those of xdist that the controller reads and sets."""
    LIBRARY.require(config.option, *OPTIONS)
    return config.option


def connection_errors() -> tuple[type[Exception], ...]:
    """What starting a worker raises if it cannot be reached."""
    return OSError, EOFError, LIBRARY.get(LIBRARY.module("execnet.gateway_bootstrap"), "HostNotFound")


def add_variables(address: Address, variables: Mapping[str, str]) -> None:
    """Give a worker environment variables, except those that its address sets."""
    if not isinstance(vars(address).get("env"), dict):  # an address answers None for any attribute that it lacks
        raise LIBRARY.lacks("XSpec.env")
    address.env = {**variables, **address.env}


def stop_copying_pytest(config: pytest.Config) -> bool:
    """Keep xdist from copying folders to the workers unless the user named some. Say whether it would have."""
    manager = LIBRARY.get(config.pluginmanager.get_plugin("dsession"), "nodemanager")
    if not LIBRARY.get(manager, "roots") or options(config).rsyncdir or config.getini("rsyncdirs"):
        return False
    LIBRARY.patch(manager, roots=[])
    return True


def send_to_worker(node: Node, key: str, value: object) -> None:
    LIBRARY.get(node, "workerinput")[key] = value


def received(config: pytest.Config, key: str) -> Any:
    """What the controller sent to this worker under a key. None if it sent nothing, or if this is no worker."""
    return getattr(config, "workerinput", {}).get(key)


def describe(node: Node) -> str:
    """Such as `gw0 (ssh=runner)`, without the setting that xdist puts in front of every address."""
    address = str(LIBRARY.get(node, "gateway.spec")).removeprefix("execmodel=main_thread_only//")
    return f"{LIBRARY.get(node, 'gateway.id')} ({address})"
