"""Entrywise operators in cache and in memory, beside PyTorch writing into a tensor that exists."""

import statistics
from collections.abc import Callable

import torch

from peers import pytorch
from peers.race import CORES, Contestant, Race, seconds_of

NAMES = ["exp", "log", "tanh", "sigmoid", "erf", "gelu", "sin"]
FUSED = "tanh(a * b + c) * a - 1"


def shale(race: Race, expression: str, rows: int, columns: int, repeats: int) -> Contestant:
    flags = ["--rows", rows, "--cols", columns, "--warmup", 1 + repeats // 2, "--repeats", repeats]
    return lambda: race.bench("apply", expression, *flags)["seconds"]


def unary(name: str, a: torch.Tensor, out: torch.Tensor) -> Callable[[], object]:
    function = torch._C._nn.gelu if name == "gelu" else getattr(torch, name)
    return lambda: function(a, out=out)


def timed(work: Callable[[], object], repeats: int, calls: int = 1) -> Contestant:
    return lambda: seconds_of(work, repeats, calls)


def run(race: Race) -> None:
    a, out = torch.rand(2**16) + 0.5, torch.empty(2**16)
    ratios = [
        race.against(
            f"{name}, 65,536 entries",
            shale(race, f"{name}(a)", 256, 256, 2000),
            pytorch.on_threads(timed(unary(name, a, out), 9, 100)),
        )
        for name in NAMES
    ]
    print(f"{'  their geometric mean':<52} {statistics.geometric_mean(ratios):6.2f}x")

    a, b, c, out = (torch.rand(2**25) + 0.5 for _ in range(4))
    torch.set_num_threads(CORES)
    copy = timed(lambda: out.copy_(a), 5)
    for expression, work, streams in [
        *((f"{name}(a)", unary(name, a, out), 2) for name in [*NAMES, "neg"]),
        ("a + b", lambda: torch.add(a, b, out=out), 3),
        (FUSED, lambda: torch.tanh(a * b + c) * a - 1, 4),
    ]:
        times = race.take_turns(
            {"Shale": shale(race, expression, 8192, 4096, 5), "copy": copy, "PyTorch": timed(work, 3)}
        )
        share = statistics.median(its / 2 * streams / ours for its, ours in zip(times["copy"], times["Shale"]))
        note = f"{streams * 2**27 / statistics.median(times['Shale']) / 1e9:.1f} GB/s, {share:.0%} of a copy's"
        race.report(f"{expression}, 32 M entries", times["Shale"], {"PyTorch": times["PyTorch"]}, note)
