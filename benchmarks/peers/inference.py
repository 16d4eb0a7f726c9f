"""A small closure model, 16-64-64-4 with tanh: a million samples, and one at a time."""

import json

import torch

from peers import pytorch
from peers.race import CORES, Race, seconds_of

WIDTHS = (16, 64, 64, 4)
SAMPLES = 1_000_000


@torch.inference_mode()
def run(race: Race) -> None:
    model, x = pytorch.network(WIDTHS, torch.nn.Tanh()), torch.randn(SAMPLES, WIDTHS[0])
    out = torch.empty(SAMPLES, WIDTHS[-1])

    def in_chunks(size: int) -> float:
        return seconds_of(lambda: [to.copy_(model(part)) for part, to in zip(x.split(size), out.split(size))])

    torch.set_num_threads(CORES)
    best = min((512, 1024, 2048, 4096, 16384, 65536), key=in_chunks)
    race.against(
        f"predict {SAMPLES:,} samples (PyTorch by {best})",
        lambda: json.loads(race.program("benchmarks/inference", SAMPLES))["all"],
        pytorch.on_threads(lambda: in_chunks(best)),
        2e-9 * SAMPLES * (16 * 64 + 64 * 64 + 64 * 4),
    )
    one = x[:1]
    traced = torch.jit.freeze(torch.jit.trace(model.eval(), one))
    eager = pytorch.on_threads(lambda: seconds_of(lambda: model(one), 5, 2000), [1])
    race.against(
        "predict one sample",
        lambda: json.loads(race.program("benchmarks/inference", 1))["one"],
        eager | {"TorchScript": lambda: seconds_of(lambda: traced(one), 5, 2000)},
    )
