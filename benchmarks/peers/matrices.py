"""Redistribution, transposition and products on two ranks, beside ScaLAPACK; benchmarks/scalapack.c takes the turns."""

import json

from peers.race import Race


def run(race: Race) -> None:
    for row in json.loads(race.program("benchmarks/scalapack", ranks=2)):
        size = row["size"]
        note = f"{2e-9 * size**3 / row['seconds']:.0f} GFLOP/s" if row["case"] == "matmul" else ""
        work = f"{row['case']} {size} x {size}, grid {row['grid']}, block {row['block']}"
        race.report(work, [row["seconds"]], {row["peer"]: [row["peer_seconds"]]}, note)
