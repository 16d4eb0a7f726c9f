"""A model, and no measurement: the time of a call or step on many ranks, from latency and bandwidth."""

from dataclasses import dataclass, replace

from .formulas import cost_of
from .results import Result, series
from .study import JOB, Point, Study

RANKS = [2**power for power in range(11)]


@dataclass(frozen=True)
class Projection:
    point: Point
    compute: float
    latency: float
    transfer: float
    efficiency: float


def project_series(study: Study, first: Result) -> list[Projection]:
    """The work that `first` did outside of exchanges divides perfectly, and none of it overlaps with messages."""
    measured = max(first.seconds - first.typical["phases"]["exchange"]["mean"], 1e-9)
    projections = []
    for ranks in RANKS:
        point = replace(first.point, ranks=ranks)
        compute = measured * (first.point.ranks / ranks if point.mode == "strong" else 1)
        cost = cost_of(point)
        latency, transfer = cost.hops * study.latency, cost.wire / study.bandwidth
        projections.append(Projection(point, compute, latency, transfer, compute / (compute + latency + transfer)))
    return projections


def project(study: Study, results: list[Result]) -> list[list[Projection]]:
    return [
        project_series(study, line[0])
        for line in series(result for result in results if result.timed and result.point.work != JOB)
    ]
