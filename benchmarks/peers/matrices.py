"""Redistribution, transposition and products on two ranks, beside ScaLAPACK; benchmarks/scalapack.c takes the turns."""

import json

from peers.race import Race, Times


def run(race: Race) -> None:
    rows = json.loads(race.program("benchmarks/scalapack", ranks=2))
    earlier = []
    if race.earlier:
        with race.using(race.earlier):
            earlier = json.loads(race.program("benchmarks/scalapack", ranks=2))
    for row in rows:
        size, ours = row["size"], Times()
        ours.append(row["seconds"])
        ours.earlier = [other["seconds"] for other in earlier if other["case"] == row["case"]]
        note = f"{2e-9 * size**3 / row['seconds']:.0f} GFLOP/s" if row["case"] == "matmul" else ""
        work = f"{row['case']} {size} x {size}, grid {row['grid']}, block {row['block']}"
        race.report(work, ours, {row["peer"]: [row["peer_seconds"]]}, note)
