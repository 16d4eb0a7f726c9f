"""Turns the runs in a study's folder into one checked result for each point."""

import json
import math
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import mean, median
from typing import Any

from .formulas import cost_of
from .launch import oversubscribed
from .study import CLASSES, JOB, OWN, Point, Run, Study
from .traffic import MIB

PHASES = ("input", "forward", "backward", "update", "compute", "exchange")
QUANTITIES = ("messages", "bytes", "memory")
OTHER = "other"  # what no phase has: mostly the wait for the slowest rank at a call's end
LOSS_TOLERANCE = {"float32": 1e-3, "float64": 1e-9, OWN: 2e-2}  # a user's training may amplify rounding
GUESSES = {JOB: math.inf, "conv": 1 / 3}  # the loss of a guess, where the work is no classification
# Relative and absolute. Halos and shuffles are known only in expectation, and memory comes in pages of up to 2 MiB.
FORMULA_TOLERANCE = {"messages": (0.05, 0.5), "bytes": (0.05, 64), "memory": (0.3, 8 * MIB)}
STEEPEST_GROWTH = 1.5  # an exponent of the rank count, halfway from linear to square

Report = dict[str, Any]  # what `shale bench --json` prints, and the machine


@dataclass
class Result:
    point: Point
    reports: list[Report]
    oversubscribed: bool
    idle_memory: float | None
    correct: bool = True
    check: str = "sampled entries"
    speedup: float | None = None
    efficiency: float | None = None
    growth: dict[str, float] = field(default_factory=dict)

    @property
    def times(self) -> list[float]:
        return [report["seconds"] for report in self.reports]

    @property
    def seconds(self) -> float:
        return median(self.times)

    @property
    def typical(self) -> Report:
        """The run of median time, so that phases and counters belong together."""
        return sorted(self.reports, key=lambda report: report["seconds"])[(len(self.reports) - 1) // 2]

    @property
    def phase_seconds(self) -> dict[str, float]:
        """`seconds`, shared out as the mean rank spent the typical run. A run's phases are means over its calls."""
        spent = {phase: self.typical["phases"][phase]["mean"] for phase in PHASES}
        total = max(mean(self.typical["repeats"]), sum(spent.values()))
        spent[OTHER] = total - sum(spent.values())
        return {phase: self.seconds * seconds / total for phase, seconds in spent.items()}

    @property
    def timed(self) -> bool:
        return self.correct and not self.oversubscribed

    def measured(self, quantity: str) -> float:
        if quantity != "memory":
            return float(self.typical[quantity]["mean"])
        return math.nan if self.idle_memory is None else self.typical["peak_memory"]["mean"] - self.idle_memory

    def expected(self, quantity: str) -> float:
        return float(getattr(cost_of(self.point), quantity))

    def departures(self) -> list[str]:
        """The quantities that stray from their formulas, or grow too fast with the ranks."""
        found = [f"{name} grow as P^{power:.1f}" for name, power in self.growth.items() if power > STEEPEST_GROWTH]
        for name, (relative, absolute) in FORMULA_TOLERANCE.items():
            if abs(self.measured(name) - self.expected(name)) > relative * self.expected(name) + absolute:
                found.append(f"{name}: measured {self.measured(name):.4g}, formula {self.expected(name):.4g}")
        return found


def grouped(results: Iterable[Result], key: Callable[[Point], Hashable]) -> list[list[Result]]:
    """Each group is in order of cores, and then of ranks."""
    groups: dict[Hashable, list[Result]] = {}
    for result in results:
        groups.setdefault(key(result.point), []).append(result)
    return [sorted(group, key=lambda result: (result.point.cores, result.point.ranks)) for group in groups.values()]


def series(results: Iterable[Result]) -> list[list[Result]]:
    """Groups that differ in their ranks alone."""
    return grouped(results, lambda point: replace(point, ranks=0))


def read_report(folder: Path, run: Run, failures: list[str]) -> Report | None:
    stem = folder / run.stem
    output, failed, machine = (stem.with_suffix(suffix) for suffix in (".json", ".failed", ".machine"))
    if not output.exists():
        if failed.exists():
            failures.append(f"{run.stem}: {failed.read_text().strip()}; see {stem}.log")
        return None
    try:  # A launcher may print lines of its own.
        (report,) = (json.loads(line) for line in output.read_text().splitlines() if line.startswith("{"))
        if (report["ranks"], report["threads"]) != (run.point.ranks, run.point.threads):
            raise ValueError(f"it ran on {report['ranks']} ranks of {report['threads']} threads")
    except (KeyError, ValueError) as error:
        failures.append(f"{output}: expected one report of {run.point.shape} ({error}); remove it to run it again")
        return None
    facts = machine.read_text().splitlines() if machine.exists() else []
    return dict(report, machine=dict(fact.split("=", 1) for fact in facts if "=" in fact))


def check_losses(same_problem: list[Result]) -> None:
    """Every run must reach the loss of the one on the fewest ranks, and that must beat a guess."""
    first = min(same_problem, key=lambda result: (result.point.ranks, result.point.threads))
    wanted, guess = first.reports[0]["loss"], GUESSES.get(first.point.work, math.log(CLASSES))
    for result in same_problem:
        error = max(abs(report["loss"] - wanted) for report in result.reports) / max(abs(wanted), 1e-3)
        result.correct = wanted < guess and error <= LOSS_TOLERANCE[result.point.dtype]
        against = f"{guess:.4g} for a guess" if result is first else f"{wanted:.8g} at {first.point.name}"
        result.check = f"loss {result.typical['loss']:.8g} against {against}"


def compare_times(same_case: list[Result]) -> None:
    """Against the point on the fewest cores, which is taken to be fully efficient."""
    first = same_case[0]
    for result in same_case:
        more = result.point.cores / first.point.cores
        result.efficiency = first.seconds / result.seconds / (more if result.point.mode == "strong" else 1)
        result.speedup = result.efficiency * result.point.cores


def find_growth(line: list[Result]) -> None:
    """The exponent e in y ~ (P - 1)^e, from half of the ranks or the nearest below; y must exceed its own noise."""
    for result in line:
        fewer = [other for other in line if 1 < other.point.ranks <= result.point.ranks / 2]
        for name in QUANTITIES if fewer else ():
            floor = FORMULA_TOLERANCE[name][1]
            now, before = (max(floor, one.measured(name)) for one in (result, fewer[-1]))
            result.growth[name] = math.log(now / before, (result.point.ranks - 1) / (fewer[-1].point.ranks - 1))


def collect(study: Study, folder: Path) -> tuple[list[Result], list[str]]:
    """Returns the results so far, and a line for each run that failed or point that is wrong."""
    failures: list[str] = []
    reports: dict[Point, list[Report]] = {}
    for run in study.runs():
        if report := read_report(folder, run, failures):
            reports.setdefault(run.point, []).append(report)
    idle = {point: runs[0]["peak_memory"]["mean"] for point, runs in reports.items() if point.work == "idle"}
    points = [point for point in study.points() if point in reports]
    results = [Result(point, reports[point], oversubscribed(study, point), idle.get(point.idle)) for point in points]
    for result in results:
        result.correct = result.point.trains or all(report.get("checked") is True for report in result.reports)
    for group in grouped((r for r in results if r.point.trains), lambda point: (point.work, point.extent)):
        check_losses(group)
    for group in grouped((r for r in results if r.timed), lambda point: (point.work, point.layout, point.mode)):
        compare_times(group)
    for line in series(results):
        find_growth(line)
    return results, failures + [f"{r.point.name}: wrong result: {r.check}" for r in results if not r.correct]
