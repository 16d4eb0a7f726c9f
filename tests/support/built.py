"""Where the sources and the build are (SHALE_BUILD, default: build), and running tools on them."""

import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("SHALE_BUILD", ROOT / "build")).resolve()
LAUNCH = ROOT / "tests/support/launch"


def run(*command, **options):
    """Asserts that a command succeeds, and returns what it printed."""
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, timeout=240, **options)
    assert done.returncode == 0, f"{done.args}\n{done.stdout}{done.stderr}"
    return done.stdout
