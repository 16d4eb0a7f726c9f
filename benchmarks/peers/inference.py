"""A small closure model, 16-64-64-4 with tanh: a million samples, and one at a time."""

import json
import sys
from collections.abc import Callable
from statistics import median

import torch

from peers import pytorch
from peers.race import CORES, Contestant, Race, seconds_of

WIDTHS = (16, 64, 64, 4)
SAMPLES = 1_000_000
CHUNKS = (250, 500, 1000, 2000, 4000, 20_000, 100_000)


def predictor(peer: str, x: torch.Tensor) -> Callable[[torch.Tensor], object]:
    model = pytorch.network(WIDTHS, torch.nn.Tanh()).eval()
    if peer == "ONNX Runtime":
        session = pytorch.onnx_session(model, x)
        return lambda part: session.run(None, {"x": part.numpy()})
    return torch.inference_mode()(torch.jit.freeze(torch.jit.trace(model, x)) if peer == "TorchScript" else model)


def all_samples(peer: str) -> Contestant:
    """In chunks of the size that suits the peer best. Its results are not even copied to one array."""
    x = torch.randn(SAMPLES, WIDTHS[0])

    def in_chunks(size: int) -> Contestant:
        parts = x.split(size)
        predict = predictor(peer, parts[0])
        return lambda: seconds_of(lambda: [predict(part) for part in parts])

    best = min(map(in_chunks, CHUNKS), key=lambda turn: turn())
    return lambda: median(best() for _ in range(3))


def one_sample(peer: str) -> Contestant:
    x = torch.randn(1, WIDTHS[0])
    predict = predictor(peer, x)
    return lambda: seconds_of(lambda: predict(x), 5, 2000)


def run(race: Race) -> None:
    race.against(
        f"predict {SAMPLES:,} samples",
        lambda: json.loads(race.program("benchmarks/inference", SAMPLES))["all"],
        race.pytorch(all_samples, "PyTorch")
        | {"ONNX Runtime": race.served(sys.executable, CORES, all_samples, "ONNX Runtime")},
        2e-9 * SAMPLES * (16 * 64 + 64 * 64 + 64 * 4),
    )
    race.against(
        "predict one sample",
        lambda: json.loads(race.program("benchmarks/inference", 1))["one"],
        {peer: race.served(sys.executable, 1, one_sample, peer) for peer in ("TorchScript", "ONNX Runtime")},
    )
