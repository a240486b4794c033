"""Runs results.sh, wherever it was installed: `fetch|push FOLDER BRANCH`."""

import os
import sys
from pathlib import Path

if __name__ == "__main__":
    os.execvp("bash", ["bash", str(Path(__file__).with_name("results.sh")), *sys.argv[1:]])
