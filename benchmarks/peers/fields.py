"""A step of convolutional models, beside each build of PyTorch in both memory formats, and beside ONNX Runtime."""

import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from peers.field_models import WORKLOADS
from peers.race import CORES, Contestant, Race


def job_of(race: Race, name: str) -> Path:
    """The job has one batch, whose targets have the shape of its predictions."""
    work, random = WORKLOADS[name], np.random.default_rng(0)
    x, y = race.folder / f"{name}-x.npy", race.folder / f"{name}-y.npy"
    shrinkage = np.prod([layer.get("stride", 1) for layer in work.layers if layer["type"] == "conv"])
    outputs = work.shape[0], work.layers[-1]["channels"], *(size // shrinkage for size in work.shape[2:])
    np.save(x, random.normal(size=work.shape).astype(work.dtype))
    np.save(y, random.normal(size=outputs).astype(work.dtype))
    return race.job(
        {
            "dtype": work.dtype,
            "inputs": {"input": {"field": "channels_first"}},
            "data": {"train": {"features": str(x), "targets": str(y)}},
            "model": work.layers,
            "loss": "mse",
            "optimizer": "adam",
            "batch": work.shape[0],
        }
    )


def shale(race: Race, name: str, case: str = "train", *flags: str, ranks: int = 1) -> Contestant:
    arguments = [case, job_of(race, name), "--warmup", 3, "--repeats", 3, "--threads", CORES // ranks, *flags]
    return lambda: race.bench(*arguments, ranks=ranks)["seconds"]


def peer(server: "subprocess.Popen[str]", name: str, way: str) -> Contestant:
    def turn() -> float:
        assert server.stdin and server.stdout
        print(name, way, CORES, file=server.stdin, flush=True)
        return float(server.stdout.readline())

    return turn


def run(race: Race) -> None:
    with ExitStack() as stack:
        servers = [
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

        def pytorch(name: str, way: str) -> dict[str, Contestant]:
            return {
                f"PyTorch {build}{form}": peer(server, name, way + form)
                for build, server in enumerate(servers, 1)
                for form in ("", "-last")
            }

        for name in WORKLOADS:
            race.against(f"step of {name}", shale(race, name), pytorch(name, "train"))
        predictors = pytorch("closure", "predict") | {"ONNX Runtime": peer(servers[0], "closure", "onnx")}
        race.against("prediction by closure", shale(race, "closure", "predict"), predictors)

    split = shale(race, "thin-3d", "train", "--layout", "domain", ranks=2)
    race.against("step of thin-3d, split over 2 ranks", split, {"threads": shale(race, "thin-3d")})
    exact = shale(race, "closure", "train", "--set", "reproducible=true")
    race.against("step of closure, reproducible", exact, {"ordinary": shale(race, "closure")})
