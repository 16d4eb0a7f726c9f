"""Times Shale beside its peers, in turns, and prints the ratios. Run it on an idle machine, with a Python that has
PyTorch, PyTorch Geometric, JAX and ONNX Runtime:

    python benchmarks/compare.py [--build DIR] [--earlier DIR] [--rounds N] [--cora DIR] [--python PATH]... [GROUP]...
"""

import argparse
import importlib
import os
import sys
import tempfile
from pathlib import Path

GROUPS = [
    "machine",
    "dense",
    "ranks",
    "reproducible",
    "cliffs",
    "crowded",
    "inference",
    "operators",
    "matrices",
    "graph",
    "meshgraphnet",
    "fields",
    "sequences",
    "layouts",
]

# Without these, glibc returns large tensors to the system, and the peers spend half their time on page faults.
PEER_ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "20000000000"}
BLAS_OVERRIDES = ["OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"any of {', '.join(GROUPS)} (default: all)")
    parser.add_argument("--build", type=Path, default=Path(__file__).parent.parent / "build")
    parser.add_argument("--earlier", type=Path, help="another build of Shale, to take turns with this one")
    parser.add_argument("--rounds", type=int, default=5, help="turns for each contestant; the median ratio counts")
    parser.add_argument("--cora", type=Path, help="a folder with Cora, as examples/cora/convert.py writes it")
    parser.add_argument(
        "--python", action="append", default=[], help="one with another build of PyTorch, such as on MKL"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.groups) - set(GROUPS):
        parser.error(f"no such group: {', '.join(unknown)}")

    # Both are read when a process starts, so this one starts again.
    wanted = {key: value for key, value in os.environ.items() if key not in BLAS_OVERRIDES} | PEER_ALLOCATOR
    if wanted != dict(os.environ):
        os.execve(sys.executable, [sys.executable, "-B", *sys.argv], wanted)

    from peers.race import Race

    with tempfile.TemporaryDirectory() as folder:
        build, earlier = arguments.build.resolve(), arguments.earlier and arguments.earlier.resolve()
        race = Race(
            build, Path(folder), arguments.rounds, list(PEER_ALLOCATOR), arguments.cora, earlier, arguments.python
        )
        for group in arguments.groups or GROUPS:
            importlib.import_module(f"peers.{group}").run(race)
            race.stop_servers()


if __name__ == "__main__":
    main()
