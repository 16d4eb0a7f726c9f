"""Runs contestants in turns, and prints how Shale did against the best of them."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

CORES = len(os.sched_getaffinity(0))
AS_ROOT = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}

Contestant = Callable[[], float]  # takes one turn, and returns its seconds


def seconds_of(work: Callable[[], object], repeats: int = 1, calls: int = 1) -> float:
    """The median over the repeats of the seconds that one of `calls` takes."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        for _ in range(calls):
            work()
        times.append((time.perf_counter() - start) / calls)
    return median(times)


def in_units(seconds: float) -> str:
    for unit, size in (("s", 1), ("ms", 1e-3)):
        if seconds >= size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds / 1e-6:.3g} us"


class Times(list[float]):
    """A contestant's seconds, round by round; if it is Shale, also those of an earlier build."""

    def __init__(self) -> None:
        super().__init__()
        self.earlier: list[float] = []


@dataclass
class Race:
    build: Path
    folder: Path
    rounds: int
    peer_settings: Sequence[str]  # variables that only the peers get
    cora: Path | None
    earlier: Path | None  # another build, which takes each of Shale's turns too
    other_pythons: Sequence[str]  # with other builds of PyTorch
    launches: int = 0
    servers: dict[str, "subprocess.Popen[str]"] = field(default_factory=dict)  # by their Python

    def served(self, python: str, threads: int, make: Callable[..., Contestant], *arguments: object) -> Contestant:
        """The contestant that `make` gives for these arguments, in that Python."""

        def turn() -> float:
            if python not in self.servers:
                pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
                command = [python, "-B", "-m", "peers.server"]
                self.servers[python] = subprocess.Popen(command, cwd=Path(__file__).parents[1], **pipes)
            server = self.servers[python]
            assert server.stdin and server.stdout
            print(json.dumps([threads, make.__module__, make.__name__, *arguments]), file=server.stdin, flush=True)
            return float(server.stdout.readline())

        return turn

    def pytorch(
        self, make: Callable[..., Contestant], *arguments: object, threads: Sequence[int] = (CORES,), label: str = ""
    ) -> dict[str, Contestant]:
        """The same in each build of PyTorch, on each count of threads."""
        return {
            f"PyTorch {build}{label}{f'/{count}' * (count != CORES)}": self.served(python, count, make, *arguments)
            for build, python in enumerate([sys.executable, *self.other_pythons], 1)
            for count in threads
        }

    def stop_servers(self) -> None:
        while self.servers:
            self.servers.popitem()[1].communicate()

    def program(self, name: str, *arguments: object, ranks: int = 1, env: Mapping[str, str] | None = None) -> str:
        """Runs a program of the build as a user would, and returns what it prints."""
        self.launches += 1
        launcher = ["mpirun", "-np", str(ranks)] if ranks > 1 else []
        plain = {key: value for key, value in os.environ.items() if key not in self.peer_settings}
        command = [*launcher, str(self.build / name), *map(str, arguments)]
        settings = plain | AS_ROOT | dict(env or {})
        return subprocess.run(command, env=settings, check=True, stdout=subprocess.PIPE, text=True).stdout

    def bench(self, *arguments: object, ranks: int = 1, env: Mapping[str, str] | None = None) -> Any:
        return json.loads(self.program("shale", "bench", *arguments, "--json", ranks=ranks, env=env))

    def job(self, job: Mapping[str, object]) -> Path:
        path = self.folder / f"job{len(list(self.folder.glob('job*')))}.yaml"
        path.write_text(json.dumps(job))
        return path

    @contextmanager
    def using(self, build: Path) -> Iterator[None]:
        own, self.build = self.build, build
        try:
            yield
        finally:
            self.build = own

    def take_turns(self, contestants: Mapping[str, Contestant]) -> dict[str, Times]:
        times = {name: Times() for name in contestants}
        for _ in range(self.rounds):
            for name, turn in contestants.items():
                launches = self.launches
                times[name].append(turn())
                time.sleep(0.05)  # its threads stop spinning
                if self.earlier and self.launches > launches:
                    with self.using(self.earlier):
                        times[name].earlier.append(turn())
                    time.sleep(0.05)
        return times

    def against(self, work: str, shale: Contestant, peers: Mapping[str, Contestant], gigaflop: float = 0) -> float:
        """Prints a row, and returns how many times as fast as the fastest peer Shale is."""
        times = self.take_turns({"Shale": shale, **peers})
        ours = times.pop("Shale")
        return self.report(work, ours, times, f"{gigaflop / median(ours):.0f} GFLOP/s" if gigaflop else "")

    @staticmethod
    def report(work: str, ours: Sequence[float], peers: Mapping[str, Sequence[float]], note: str = "") -> float:
        """Ratios are taken round by round, since a shared machine drifts."""
        ratios = min(([a / b for a, b in zip(times, ours)] for times in peers.values()), key=median)
        others = ", ".join(f"{name} {in_units(median(times))}" for name, times in peers.items())
        if isinstance(ours, Times) and ours.earlier:
            others += f"; {median(a / b for a, b in zip(ours, ours.earlier)):.3f} of the earlier build's time"
        spread = f"{median(ratios):6.2f}x" + f" ({min(ratios):.2f} to {max(ratios):.2f})" * (len(ratios) > 1)
        print(
            f"{work:<52} {spread}  Shale {in_units(median(ours))}{f' ({note})' if note else ''}; {others}", flush=True
        )
        return median(ratios)
