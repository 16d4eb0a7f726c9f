"""The share of its ordinary speed that training keeps with `reproducible`."""

from peers.dense import LARGE, Network
from peers.race import Race


def run(race: Race) -> None:
    without_zeros = Network(LARGE.widths, LARGE.batch, zeros=False)
    for network, ranks, key in (
        (LARGE, 1, "true"),
        (LARGE, 2, "true"),
        (without_zeros, 1, "true"),
        (LARGE, 1, "precise"),
    ):
        launch = ["--threads", 2 // ranks]
        exact = network.shale(race, *launch, "--set", f"reproducible={key}", ranks=ranks)
        work = f"epoch of {network}, 2 {'ranks' if ranks > 1 else 'threads'}, reproducible: {key}"
        race.against(work, exact, {"ordinary": network.shale(race, *launch, ranks=ranks)})
