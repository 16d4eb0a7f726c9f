"""Figures as wide as a two-column page, with a panel for each kind of work."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

from .projection import Projection
from .results import PHASES, QUANTITIES, Result, grouped, series
from .study import Point, Study
from .traffic import KIB, MIB

# Okabe and Ito's colours, which readers with any kind of colour vision can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#56B4E9", "#E69F00", "#000000")
PHASE_COLOURS = dict(zip(PHASES, ("#CC79A7", "#0072B2", "#56B4E9", "#009E73", "#999999", "#E69F00")))
MARKERS, DASHES = "osD^v<>", ("-", "--", "-.", ":")
TITLES = {"dense": "dense training", "mesh": "GCN on a mesh", "skewed": "GCN on a skewed graph"}
IDEAL: dict[str, Any] = {"color": "0.55", "linewidth": 0.8, "linestyle": ":", "label": "ideal", "zorder": 1}
STYLE: dict[Any, Any] = {
    "font.size": 8,
    "axes.titlesize": 8,
    "figure.titlesize": 9,
    "figure.labelsize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "lines.linewidth": 1.1,
    "lines.markersize": 3.5,
    "legend.frameon": False,
    "pdf.fonttype": 42,
    "savefig.dpi": 200,
    "savefig.bbox": "tight",
}


def title_of(work: str) -> str:
    return TITLES.get(work, work)


def style_of(study: Study, point: Point) -> dict[str, Any]:
    layout = list(dict.fromkeys(["column", "element", *study.layouts])).index(point.layout) % len(COLOURS)
    threads = sorted(study.threads).index(point.threads) % len(DASHES)
    label = point.layout + f", {point.threads} thread{'s' * (point.threads > 1)} a rank" * (len(study.threads) > 1)
    face = "white" if threads % 2 else COLOURS[layout]
    return {"color": COLOURS[layout], "marker": MARKERS[layout], "mfc": face, "ls": DASHES[threads], "label": label}


def doubling_axis(axes: Axes, values: Sequence[int]) -> None:
    ticks = sorted(set(values))
    ticks = ticks[:: math.ceil(len(ticks) / 6)]
    axes.set_xscale("log", base=2)
    axes.set_xticks(ticks, [str(tick) for tick in ticks])
    axes.xaxis.set_minor_locator(NullLocator())


def panels(titles: list[str], heading: str, x_label: str, y_label: str) -> tuple[Figure, list[Axes]]:
    columns = min(len(titles), 3 if len(titles) <= 6 else 5)
    rows = math.ceil(len(titles) / columns)
    figure = Figure(figsize=(min(7.0, 3.4 * columns), 0.6 + 1.65 * rows), layout="constrained")
    figure.suptitle(heading)
    figure.supxlabel(x_label)
    figure.supylabel(y_label)
    return figure, [figure.add_subplot(rows, columns, k, title=title) for k, title in enumerate(titles, 1)]


def add_legend(figure: Figure) -> Figure:
    entries = {label: handle for axes in figure.axes for handle, label in zip(*axes.get_legend_handles_labels())}
    columns = 7 if all(len(label) < 16 for label in entries) else 3
    figure.legend(list(entries.values()), list(entries), loc="upper center", bbox_to_anchor=(0.5, 0), ncol=columns)
    return figure


def curves(study: Study, results: list[Result], name: str, label: str) -> Figure:
    """Speed-up or efficiency. The bars reach from the slowest repeat to the fastest."""
    groups = grouped(results, lambda point: point.work)
    heading = f"{results[0].point.mode.capitalize()} scaling"
    figure, all_axes = panels([title_of(group[0].point.work) for group in groups], heading, "cores", label)
    for axes, group in zip(all_axes, groups):
        cores = [result.point.cores for result in group]
        axes.plot(cores, cores if name == "speedup" else [1] * len(cores), **IDEAL)
        for line in series(group):
            style, values = style_of(study, line[0].point), [getattr(result, name) for result in line]
            x = [result.point.cores for result in line]
            ends = [[y * r.seconds / pick(r.times) for y, r in zip(values, line)] for pick in (max, min)]
            axes.plot(x, values, **style)
            axes.vlines(x, ends[0], ends[1], color=style["color"], linewidth=0.7)
        doubling_axis(axes, cores)
        if name == "speedup":
            axes.set_yscale("log", base=2)
            axes.yaxis.set_major_locator(LogLocator(base=2, subs=(1, 1.5) if cores[-1] <= 4 * cores[0] else (1,)))
            axes.yaxis.set_major_formatter("{x:g}")
        else:
            axes.set_ylim(0, max(1.1, axes.get_ylim()[1]))
    return add_legend(figure)


def phases(results: list[Result]) -> Figure:
    """Stacks of the mean rank's time. The whisker shows the top of the stack with the least and the most exchange."""
    groups = grouped(results, lambda point: (point.work, point.layout))
    titles = [f"{title_of(group[0].point.work)}\n{group[0].point.layout}" for group in groups]
    heading = f"{results[0].point.mode.capitalize()} scaling: time by phase"
    figure, all_axes = panels(titles, heading, "ranks \N{MULTIPLICATION SIGN} threads", "milliseconds a call or step")
    for axes, group in zip(all_axes, groups):
        places, tops = range(len(group)), [0.0] * len(group)
        for phase in PHASES:
            spreads = [result.typical["phases"][phase] for result in group]
            heights = [1e3 * spread["mean"] for spread in spreads]
            if any(heights):
                axes.bar(places, heights, 0.7, tops, color=PHASE_COLOURS[phase], label=phase)
            if phase == "exchange":
                low, high = ([top + 1e3 * s[end] for top, s in zip(tops, spreads)] for end in ("min", "max"))
                axes.vlines(places, low, high, color="black", linewidth=0.7)
            tops = [top + height for top, height in zip(tops, heights)]
        axes.set_ylim(0, 1.08 * max(tops))
        names = [result.point.shape.replace("x", "\N{MULTIPLICATION SIGN}") for result in group]
        axes.set_xticks(places, names, rotation=90 if len(group) > 3 else 0)
    return add_legend(figure)


def traffic(study: Study, results: list[Result], quantity: str) -> Figure:
    unit, label = {"messages": (1, "messages"), "bytes": (KIB, "KiB sent"), "memory": (MIB, "MiB held")}[quantity]
    groups = grouped(results, lambda point: point.work)
    heading = f"{results[0].point.mode.capitalize()} scaling: measured (marks) and by formula (lines)"
    figure, all_axes = panels([title_of(group[0].point.work) for group in groups], heading, "ranks", f"{label} a rank")
    for axes, group in zip(all_axes, groups):
        for line in series(group):
            style, ranks = style_of(study, line[0].point), [result.point.ranks for result in line]
            axes.plot(ranks, [r.expected(quantity) / unit for r in line], color=style["color"], ls=style["ls"])
            axes.plot(ranks, [r.measured(quantity) / unit for r in line], **(style | {"ls": "none", "clip_on": False}))
        doubling_axis(axes, [result.point.ranks for result in group])
        axes.set_ylim(0, max(1, 1.05 * axes.get_ylim()[1]))
    return add_legend(figure)


def model(study: Study, lines: list[list[Projection]]) -> Figure:
    works = list(dict.fromkeys(line[0].point.work for line in lines))
    network = f"{study.latency * 1e6:g} \N{MICRO SIGN}s a message, {study.bandwidth / 1e9:g} GB/s a rank"
    heading = f"Model, not measured: {lines[0][0].point.mode} scaling\n{network}"
    figure, all_axes = panels([title_of(work) for work in works], heading, "ranks", "modelled efficiency")
    for line in lines:
        axes, ranks = all_axes[works.index(line[0].point.work)], [one.point.ranks for one in line]
        axes.plot(ranks, [one.efficiency for one in line], **(style_of(study, line[0].point) | {"marker": ""}))
        doubling_axis(axes, ranks)
        axes.set_ylim(0, 1.05)
    return add_legend(figure)


def figures(study: Study, results: list[Result], lines: list[list[Projection]]) -> Iterator[tuple[str, Figure]]:
    """Those of one mode. Points with more threads than cores appear in no figure of times."""
    if timed := [result for result in results if result.timed]:
        weak = timed[0].point.mode == "weak"
        yield "speedup", curves(study, timed, "speedup", "scaled speed-up" if weak else "speed-up")
        yield "efficiency", curves(study, timed, "efficiency", "efficiency")
        yield "phases", phases(timed)
        yield "model", model(study, lines)
    for quantity in QUANTITIES:
        yield quantity, traffic(study, results, quantity)


def write_plots(study: Study, folder: Path, results: list[Result], projections: list[list[Projection]]) -> None:
    (folder / "plots").mkdir(exist_ok=True)
    with matplotlib.rc_context(STYLE):
        for group in grouped(results, lambda point: point.mode):
            mode = group[0].point.mode
            for name, figure in figures(study, group, [line for line in projections if line[0].point.mode == mode]):
                for suffix in study.plots:
                    figure.savefig(folder / f"plots/{mode}-{name}.{suffix}")
