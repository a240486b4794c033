"""The plugin that `tazza init` names in asv.conf.json. It gives asv the `environment_type` "tazza"."""

from tazza_bench.core.target import VARIABLES
from tazza_gate.checkout import asv_config
from tazza_gate.nightly.by_hand import GatesEnvironment


class Environment(GatesEnvironment):
    """As in a night, the scenarios have all their cases, and only asv's matrix chooses their target."""

    tool_name = asv_config.GATES_ENVIRONMENT
    variables = {f"TAZZA_{name.upper()}": "" for name in VARIABLES} | {"TAZZA_SIZE": "nightly"}
