"""Epochs off the beaten track: float64, a small batch, and narrower instruction sets."""

import json

from peers.dense import SMALL, Network
from peers.race import Race

ISAS = ["baseline", "avx2", "avx512"]


def run(race: Race) -> None:
    for network in Network(SMALL.widths, 128, "float64"), Network(SMALL.widths, 32):
        race.against(f"epoch of {network}", network.shale(race), network.pytorch(race), network.gigaflop())
    widest = json.loads(race.program("benchmarks/machine"))["isa"]
    for isa in ISAS[: ISAS.index(widest)]:
        shale = SMALL.shale(race, env={"SHALE_ISA": isa})
        race.against(f"epoch of {SMALL}, {isa}", shale, SMALL.pytorch(race), SMALL.gigaflop())
