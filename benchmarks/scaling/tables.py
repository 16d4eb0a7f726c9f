"""Writes results as CSV, JSON and Markdown."""

import csv
import json
import math
from dataclasses import asdict
from pathlib import Path

from .formulas import cost_of
from .projection import Projection
from .results import PHASES, QUANTITIES, Result
from .study import Point, Study
from .traffic import KIB, MIB

Row = dict[str, object]


def known(value: float) -> float | None:
    return None if math.isnan(value) else value


def identify(point: Point) -> Row:
    return asdict(point) | {"extent": point.extent, "cores": point.cores}


def result_row(result: Result) -> Row:
    report = result.typical
    row = identify(result.point) | {name: getattr(result, name) for name in ("oversubscribed", "correct", "check")}
    row |= {"loss": report.get("loss"), "repeats": len(result.reports), "seconds": result.seconds}
    row |= {"seconds_min": min(result.times), "seconds_max": max(result.times)}
    row |= {"speedup": result.speedup, "efficiency": result.efficiency}
    spreads = {phase: report["phases"][phase] for phase in PHASES}
    spreads |= {name: report[name] for name in ("messages", "bytes", "peak_memory")}
    row |= {f"{name}_{which}": spread[which] for name, spread in spreads.items() for which in ("min", "mean", "max")}
    row |= {f"{phase}_seconds": seconds for phase, seconds in result.phase_seconds.items()}
    row["memory"] = known(result.measured("memory"))
    for name in QUANTITIES:
        row |= {f"{name}_formula": known(result.expected(name)), f"{name}_growth": result.growth.get(name)}
    row["departures"] = "; ".join(result.departures())
    row |= {name: report[name] for name in ("shale_version", "grid", "device", "isa", "blas", "mpi", "binding")}
    return row | {name: report["machine"].get(name) for name in ("host", "nodes", "cpu", "system", "date")}


def projection_row(projection: Projection) -> Row:
    cost = cost_of(projection.point)
    times = {f"{name}_seconds": getattr(projection, name) for name in ("compute", "latency", "transfer")}
    figures = asdict(cost) | times | {"seconds": sum(times.values()), "efficiency": projection.efficiency}
    return identify(projection.point) | {f"model_{name}": value for name, value in figures.items()}


def write_csv(path: Path, rows: list[Row]) -> None:
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]) if rows else [])
        writer.writeheader()
        writer.writerows(rows)


def traffic_table(results: list[Result]) -> str:
    units = {"messages": 1, "bytes": KIB, "memory": MIB}
    lines = [
        "| work | layout | mode | ranks x threads | messages | formula | KiB sent | formula | MiB held | formula |"
    ]
    lines.append("|---" * 4 + "|--:" * 6 + "|")
    for result in results:
        point = result.point
        cells = [point.work, point.layout, point.mode, point.shape + " *" * result.oversubscribed]
        for name, unit in units.items():
            figures = (result.measured(name), result.expected(name))
            cells += ["" if math.isnan(figure) else f"{figure / unit:.1f}" for figure in figures]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join([*lines, "", "Means over the ranks, for one call or step. * marks more threads than cores.", ""])


def write_tables(study: Study, folder: Path, results: list[Result], projections: list[list[Projection]]) -> None:
    rows = [result_row(result) for result in results]
    points = [row | {"runs": result.reports} for row, result in zip(rows, results)]
    document = {"format_version": 1, "study": asdict(study), "points": points}
    (folder / "results.json").write_text(json.dumps(document, indent=1) + "\n")
    write_csv(folder / "results.csv", rows)
    write_csv(folder / "model.csv", [projection_row(one) for line in projections for one in line])
    (folder / "traffic.md").write_text(traffic_table(results))
