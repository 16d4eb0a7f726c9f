"""A step of convolutional models, beside each build of PyTorch in both memory formats, and beside ONNX Runtime."""

import sys
import tempfile
from pathlib import Path

import numpy as np

from peers import field_modules
from peers.field_models import CONVOLUTIONAL, WORKLOADS, Workload
from peers.race import CORES, Contestant, Race


def job_of(race: Race, work: Workload) -> Path:
    """An epoch is one step, or for a small model so many that its own cost does not count."""
    random, folder = np.random.default_rng(0), Path(tempfile.mkdtemp(dir=race.folder))
    files = {key: folder / f"{key}.npy" for key in ("features", "targets")}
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
    arguments = [
        case,
        job_of(race, WORKLOADS[name]),
        "--warmup",
        3,
        "--repeats",
        3,
        "--threads",
        CORES // ranks,
        *flags,
    ]
    return lambda: race.bench(*arguments, ranks=ranks)["seconds"]


def pytorch(race: Race, name: str, way: str) -> dict[str, Contestant]:
    """Images have two memory formats, and a small model may do better on one thread."""
    work = WORKLOADS[name]
    peers = race.pytorch(field_modules.contestant, name, way, threads=[CORES] if work.order else [CORES, 1])
    if len(work.shape) > 3:
        peers |= race.pytorch(field_modules.contestant, name, f"{way}-last", label="-last")
    return peers


def run(race: Race) -> None:
    for name in CONVOLUTIONAL:
        race.against(f"step of {name}", shale(race, name), pytorch(race, name, "train"))
    runtime = {"ONNX Runtime": race.served(sys.executable, CORES, field_modules.contestant, "closure", "onnx")}
    race.against(
        "prediction by closure", shale(race, "closure", "predict"), pytorch(race, "closure", "predict") | runtime
    )

    split = shale(race, "thin-3d", "train", "--layout", "domain", ranks=2)
    race.against("step of thin-3d, split over 2 ranks", split, {"threads": shale(race, "thin-3d")})
    exact = shale(race, "closure", "train", "--set", "reproducible=true")
    race.against("step of closure, reproducible", exact, {"ordinary": shale(race, "closure")})
