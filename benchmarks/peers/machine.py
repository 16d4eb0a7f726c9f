"""What the cores can do at most, to hold the other figures against."""

import json

from peers.race import Race


def run(race: Race) -> None:
    limits = json.loads(race.program("benchmarks/machine"))
    print(
        f"{limits['threads']} threads, {limits['isa']}: {limits['gigaflops']:.0f} GFLOP/s of float32 multiply-adds; "
        f"memcpy moves {limits['gigabytes']:.1f} GB/s, read and written",
        flush=True,
    )
