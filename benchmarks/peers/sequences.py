"""A step of recurrent, attention, Fourier and physics-informed models, beside each build of PyTorch."""

from peers.field_models import SEQUENCES
from peers.fields import pytorch, shale
from peers.race import Race


def run(race: Race) -> None:
    for name in SEQUENCES:
        race.against(f"step of {name}", shale(race, name), pytorch(race, name, "train"))
