"""The share of its idle speed that Shale keeps while a busy loop takes one of two cores."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import mean

from peers.dense import SMALL
from peers.race import Contestant, Race

UNBOUND = {"OMPI_MCA_hwloc_base_binding_policy": "none", "PRTE_MCA_hwloc_default_binding_policy": "none"}


@contextmanager
def busy_loop(cores: set[int]) -> Iterator[None]:
    loop = subprocess.Popen([sys.executable, "-c", "while True: pass"])
    os.sched_setaffinity(loop.pid, cores)
    try:
        yield
    finally:
        loop.kill()
        loop.wait()


def beside_a_loop(turn: Contestant, cores: set[int]) -> Contestant:
    def crowded() -> float:
        with busy_loop(cores):
            return turn()

    return crowded


def run(race: Race) -> None:
    usual = os.sched_getaffinity(0)
    first, second = sorted(usual)[:2]
    os.sched_setaffinity(0, {first, second})
    works = {
        "epoch on 2 threads": SMALL.shale(race),
        "epoch on 2 bound threads": SMALL.shale(race, env={"OMP_PROC_BIND": "true"}),
        "epoch on 2 ranks": SMALL.shale(race, ranks=2),
        "epoch on 2 unbound ranks": SMALL.shale(race, ranks=2, env=UNBOUND),
        # The mean, since a median would hide the calls that stall.
        "tanh of 131,072 entries": lambda: mean(
            race.bench("apply", "tanh(a)", "--rows", 256, "--cols", 512, "--repeats", 10000)["repeats"]
        ),
    }
    places = {"either core": {first, second}, "the first core": {first}, "the second core": {second}}
    for work, turn in works.items():
        times = race.take_turns({"idle": turn} | {place: beside_a_loop(turn, cores) for place, cores in places.items()})
        for place in places:
            race.report(f"{work}, a loop on {place}", times[place], {"idle": times["idle"]})
    os.sched_setaffinity(0, usual)
