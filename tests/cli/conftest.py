"""The `shale` fixture, which runs the built program in a temporary folder.

SHALE_PROGRAM names the program (default: build/shale), and SHALE_TEST_DEVICE adds `--device` to every command.
"""

import os
import subprocess
from pathlib import Path

import pytest

from support.built import BUILD, LAUNCH, ROOT

PROGRAM = Path(os.environ.get("SHALE_PROGRAM", BUILD / "shale")).resolve()
SANITIZED = b"__asan_init" in PROGRAM.read_bytes()
DEVICE = os.environ.get("SHALE_TEST_DEVICE")


class Shale:
    def __init__(self, folder):
        self.folder = folder
        self.root = ROOT
        self.device = DEVICE or "cpu"
        self.sanitized = SANITIZED
        self.started = []

    def start(self, *arguments, ranks=1, env=None, **options):
        """Starts a command and returns its Popen. One rank runs without a launcher, so the process is the program."""
        words = [str(word) for word in arguments]
        if DEVICE and words and not words[0].startswith("-") and "--device" not in words:
            words += ["--device", DEVICE]
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = subprocess.Popen(
            [LAUNCH, str(ranks if ranks > 1 else 0), PROGRAM, *words],
            cwd=self.folder,
            env=os.environ | (env or {}),
            text=True,
            errors="replace",
            **(streams | options),
        )
        self.started.append(process)
        return process

    def __call__(self, *arguments, status=0, timeout=120, **options):
        """Runs a command, asserts its exit status (unless that is None), and returns its CompletedProcess."""
        process = self.start(*arguments, **options)
        stdout, stderr = process.communicate(timeout=timeout)
        assert status in (None, process.returncode), f"exit {process.returncode}, expected {status}\n{stdout}{stderr}"
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    def refuses(self, *arguments, saying=(), status=2, **options):
        """Asserts that a command ends with one error line that holds every text in `saying`, and returns the line."""
        stderr = self(*arguments, status=status, **options).stderr
        lines = [line for line in stderr.splitlines() if line.startswith("shale: ")]
        errors = [line for line in lines if not line.startswith("shale: warning:")]
        assert len(errors) == 1, stderr
        for text in [saying] if isinstance(saying, str) else saying:
            assert text in errors[0]
        return errors[0]

    def stop(self):
        for process in self.started:
            process.terminate()  # a launcher passes this on to its ranks
            try:
                process.wait(timeout=5)
            except subprocess.TimeoutExpired:
                process.kill()


@pytest.fixture
def unsanitized():
    """For a test that takes long, and reaches no code that others do not."""
    if SANITIZED:
        pytest.skip("too slow under the sanitizers")


@pytest.fixture
def shale(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner = Shale(tmp_path)
    yield runner
    runner.stop()
