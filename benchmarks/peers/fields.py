"""A step of convolutional models, beside each build of PyTorch in both memory formats, and beside ONNX Runtime."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from peers.field_models import CONVOLUTIONAL, WORKLOADS
from peers.race import CORES, Contestant, Race


def job_of(race: Race, name: str) -> Path:
    """An epoch is one step, or for a small model so many that its own cost does not count."""
    work, random = WORKLOADS[name], np.random.default_rng(0)
    files = {key: race.folder / f"{name}-{key}.npy" for key in ("features", "targets")}
    for path, shape in zip(files.values(), (work.shape, work.output_shape())):
        np.save(path, random.normal(size=(shape[0] * (1 if work.order else 32), *shape[1:])).astype(work.dtype))
    return race.job(
        {
            "dtype": work.dtype,
            "inputs": {"input": {"field": work.order}} if work.order else None,
            "data": {"train": {key: str(path) for key, path in files.items()}},
            "model": work.layers,
            "loss": "mse",
            "optimizer": "adam",
            "batch": work.shape[0],
        }
    )


def shale(race: Race, name: str, case: str = "train", *flags: str, ranks: int = 1) -> Contestant:
    arguments = [case, job_of(race, name), "--warmup", 3, "--repeats", 3, "--threads", CORES // ranks, *flags]
    return lambda: race.bench(*arguments, ranks=ranks)["seconds"]


@dataclass
class Peers:
    """A server for each build of PyTorch."""

    servers: list["subprocess.Popen[str]"]

    def contestant(self, name: str, way: str, build: int = 0, threads: int = CORES) -> Contestant:
        def turn() -> float:
            server = self.servers[build]
            assert server.stdin and server.stdout
            print(name, way, threads, file=server.stdin, flush=True)
            return float(server.stdout.readline())

        return turn

    def pytorch(self, name: str, way: str) -> dict[str, Contestant]:
        """Images have two memory formats, and a small model may do better on one thread."""
        work = WORKLOADS[name]
        variants = (
            [("", "", CORES)] + [("/1", "", 1)] * (not work.order) + [("-last", "-last", CORES)] * (len(work.shape) > 3)
        )
        return {
            f"PyTorch {build + 1}{label}": self.contestant(name, way + form, build, threads)
            for build in range(len(self.servers))
            for label, form, threads in variants
        }


@contextmanager
def start_peers(race: Race) -> Iterator[Peers]:
    with ExitStack() as stack:
        yield Peers(
            [
                stack.enter_context(
                    subprocess.Popen(
                        [python, "-B", "-m", "peers.field_server"],
                        cwd=Path(__file__).parent.parent,
                        stdin=subprocess.PIPE,
                        stdout=subprocess.PIPE,
                        text=True,
                    )
                )
                for python in [sys.executable, *race.other_pythons]
            ]
        )


def run(race: Race) -> None:
    with start_peers(race) as peers:
        for name in CONVOLUTIONAL:
            race.against(f"step of {name}", shale(race, name), peers.pytorch(name, "train"))
        predictors = peers.pytorch("closure", "predict") | {"ONNX Runtime": peers.contestant("closure", "onnx")}
        race.against("prediction by closure", shale(race, "closure", "predict"), predictors)

    split = shale(race, "thin-3d", "train", "--layout", "domain", ranks=2)
    race.against("step of thin-3d, split over 2 ranks", split, {"threads": shale(race, "thin-3d")})
    exact = shale(race, "closure", "train", "--set", "reproducible=true")
    race.against("step of closure, reproducible", exact, {"ordinary": shale(race, "closure")})
