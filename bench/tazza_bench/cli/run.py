"""`tazza run`: one workload, with the flags, the defaults and the metric of Caffe2's script."""

import argparse
import sys

from tazza_bench.cli.parsing import Commands, chosen_case, scenario_parsers
from tazza_bench.core.options import chosen_target
from tazza_bench.running import one_process, run_ranks
from tazza_bench.running.ranks.job import Position
from tazza_bench.scenarios.replicas import Replicated
from tazza_gate.system.errors import BadInput


def register(commands: Commands) -> None:
    parser = commands.add_parser("run", help="time one workload, with the flags of Caffe2's script")
    for own in scenario_parsers(parser):
        own.set_defaults(command=run)
        if issubclass(own.get_default("kind"), Replicated):
            run_ranks.add_flags(own)


def run(options: argparse.Namespace) -> None:
    scenario, target, place = chosen_case(options), chosen_target(options), Position.under_torchrun()
    can_spread = isinstance(scenario, Replicated) and scenario.trains and target.backend == "pytorch"
    if can_spread and (place or scenario.num_gpus > 1):
        run_ranks.run(options, scenario, target, place)
        return
    if place and place.ranks > 1:
        problem = "only the training of fc and resnet_train with --backend pytorch runs on several ranks"
        raise BadInput(f"{problem}; choose that, or run without torchrun")
    for name in filter(vars(options).__contains__, run_ranks.SETTINGS):
        print(f"tazza: note: --{name} has no effect in one process", file=sys.stderr)
    one_process.run(options, scenario)
