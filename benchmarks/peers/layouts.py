"""`layout: auto` on two ranks, beside each layout that one could try by hand."""

from dataclasses import replace

from peers.field_models import THIN, Workload, conv, dense
from peers.fields import job_of
from peers.race import Contestant, Race

POOL = {"type": "max_pool", "kernel": 2}
TRUNK = [conv(16, activation="relu"), POOL, conv(32, activation="relu"), POOL, {"type": "flatten"}]
WORKS = {
    "wide, batch 8": Workload([*[dense(2048, activation="relu")] * 3, dense(10)], (8, 2048), order=None),
    "narrow, batch 4096": Workload([*[dense(64, activation="tanh")] * 3, dense(4)], (4096, 16), order=None),
    "between, batch 128": Workload([*[dense(1024, activation="relu")] * 2, dense(10)], (128, 784), order=None),
    "one sample of 64^3": Workload(THIN, (1, 3, 64, 64, 64)),
    "a CNN with a large head": Workload([*TRUNK, dense(1024, activation="relu"), dense(10)], (16, 3, 64, 64)),
}


def contestants(race: Race, work: Workload) -> dict[str, Contestant]:
    def turn(own: Workload, *flags: str) -> Contestant:
        arguments = ["train", job_of(race, own), "--warmup", 2, "--repeats", 5, "--threads", 1, *flags]
        return lambda: race.bench(*arguments, ranks=2)["seconds"]

    ways = {"auto": turn(work, "--layout", "auto"), "column": turn(work)}
    has_dense = any(layer["type"] == "dense" for layer in work.layers)
    for grid in ["1x2", "2x1"] * has_dense:
        ways[f"element {grid}"] = turn(work, "--layout", "element", "--grid", grid)
    for axis in range(len(work.shape) - 2):
        split = ["--layout", "domain", "--set", "split=" + "1x" * axis + "2"]
        ways[f"domain, axis {axis}"] = turn(work, *split)
        if has_dense:
            layers = [layer | {"layout": "element"} if layer["type"] == "dense" else layer for layer in work.layers]
            ways[f"the same, with element ({axis})"] = turn(replace(work, layers=layers), *split)
    return ways


def run(race: Race) -> None:
    for name, work in WORKS.items():
        times = race.take_turns(contestants(race, work))
        race.report(f"auto, {name}", times.pop("auto"), times)
