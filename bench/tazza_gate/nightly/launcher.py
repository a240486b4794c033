"""asv's command line, with some settings replaced: `python launcher.py SETTINGS MACHINE_FILE ASV_ARGUMENTS`.

asv has no flag for either. A second configuration file would not do, since benchmarks find their project by its folder.
"""

import json
import sys
from typing import Any


def main() -> None:
    import asv.config
    import asv.machine
    import asv.main

    settings, machine_file = json.loads(sys.argv.pop(1)), sys.argv.pop(1)
    from_json = asv.config.Config.from_json

    def replaced(given: dict[str, Any]) -> object:
        return from_json(given | settings)

    asv.config.Config.from_json = replaced
    asv.machine.MachineCollection.get_machine_file_path = lambda: machine_file
    asv.main.main()


if __name__ == "__main__":
    main()
