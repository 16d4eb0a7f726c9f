"""Every public function, called with each of its pointers NULL in turn, and with floating-point traps on."""

import subprocess
import sys

import pytest

from support.built import BUILD, LAUNCH, ROOT


@pytest.mark.parametrize("ranks", [1, 2])
def test_calls_survive_null_pointers_and_traps(tmp_path, ranks):
    caller = [sys.executable, "-B", ROOT / "tests/project/call_everything.py", BUILD / "src/libshale.so"]
    done = subprocess.run([LAUNCH, str(ranks), *caller], cwd=tmp_path, capture_output=True, text=True, timeout=100)
    assert done.returncode == 0, done.stdout[-300:] + done.stderr
    assert done.stdout.count("all called") == ranks
