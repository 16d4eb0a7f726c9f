"""Prints a compilation database with one command for each C file: for a template, its float32 AVX2 instance."""

import json
import sys
from pathlib import Path


def main() -> None:
    commands = [entry for entry in json.loads(Path(sys.argv[1]).read_text()) if entry["file"].endswith(".c")]
    commands.sort(key=lambda entry: "-DVARIANT=avx2 -DREAL_BITS=32" in entry["command"])
    json.dump(list({entry["file"]: entry for entry in commands}.values()), sys.stdout)


if __name__ == "__main__":
    main()
