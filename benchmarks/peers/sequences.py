"""A step of recurrent, attention, Fourier and physics-informed models, beside each build of PyTorch."""

from peers.field_models import SEQUENCES
from peers.fields import shale, start_peers
from peers.race import Race


def run(race: Race) -> None:
    with start_peers(race) as peers:
        for name in SEQUENCES:
            race.against(f"step of {name}", shale(race, name), peers.pytorch(name, "train"))
