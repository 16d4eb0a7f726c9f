"""Figures as wide as a two-column page, with a panel for each kind of work."""

import math
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator

from .labels import TIMES, layout_of, machine_of, title_of
from .projection import Projection
from .results import OTHER, PHASES, QUANTITIES, Result, grouped, series
from .study import Point, Study
from .traffic import KIB, MIB

# Okabe and Ito's colours, which readers with any kind of colour vision can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#56B4E9", "#E69F00", "#000000")
PHASE_COLOURS = dict(
    zip((*PHASES, OTHER), ("#CC79A7", "#0072B2", "#56B4E9", "#009E73", "#555555", "#E69F00", "#CCCCCC"))
)
MARKERS, DASHES = "osD^v<>", ("-", "--", "-.", ":")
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


def style_of(study: Study, point: Point) -> dict[str, Any]:
    layout = list(dict.fromkeys(["column", "element", "domain", *study.layouts])).index(point.layout) % len(COLOURS)
    threads = sorted(study.threads).index(point.threads) % len(DASHES)
    label = layout_of(point) + f", {point.threads} thread{'s' * (point.threads > 1)} a rank" * (len(study.threads) > 1)
    face = "white" if threads % 2 else COLOURS[layout]
    return {"color": COLOURS[layout], "marker": MARKERS[layout], "mfc": face, "ls": DASHES[threads], "label": label}


def doubling_axis(axes: Axes, values: Sequence[int]) -> None:
    ticks = sorted(set(values))
    ticks = ticks[:: math.ceil(len(ticks) / 6)]
    axes.set_xscale("log", base=2)
    axes.set_xticks(ticks, [str(tick) for tick in ticks])
    axes.xaxis.set_minor_locator(NullLocator())


def round_axis(axes: Axes, most: float) -> None:
    """From 0 to a round number above `most`."""
    ticks = MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(0, 1.05 * most)
    axes.set_yticks(ticks)
    axes.set_ylim(0, ticks[-1])
    axes.yaxis.set_major_formatter("{x:,.10g}")


def panels(titles: list[str], heading: str, x_label: str, y_label: str) -> tuple[Figure, list[Axes]]:
    columns = min(len(titles), 3 if len(titles) <= 6 else 4)
    rows = math.ceil(len(titles) / columns)
    figure = Figure(figsize=(min(7.0, 3.4 * columns), 0.6 + 2.0 * rows), layout="constrained")
    figure.suptitle(heading)
    figure.supxlabel(x_label)
    figure.supylabel(y_label)
    return figure, [figure.add_subplot(rows, columns, k, title=title) for k, title in enumerate(titles, 1)]


def finish(figure: Figure, results: list[Result], meaning: str, *, one_legend: bool = False) -> Figure:
    """Adds the legends, and a caption with what the marks mean and where they were measured."""
    width, height = figure.get_size_inches()
    if one_legend:
        entries = {label: handle for axes in figure.axes for handle, label in zip(*axes.get_legend_handles_labels())}
        figure.legend(
            list(entries.values()), list(entries), loc="upper center", bbox_to_anchor=(0.5, 0), ncol=int(width)
        )
    for axes in () if one_legend else figure.axes:
        axes.legend(fontsize=6.5, handlelength=1.5, borderaxespad=0.2, labelspacing=0.2)
    caption = textwrap.fill(f"{meaning} {machine_of(results)}.", int(18 * width))
    below = (0.2 * math.ceil(len(PHASE_COLOURS) / int(width)) + 0.15 if one_legend else 0.05) / height
    figure.text(0.01, -below, caption, fontsize=7, color="0.3", va="top")
    return figure


def launches(study: Study) -> str:
    if study.repeats == 1:
        return "One launch."
    return f"The median of {study.repeats} launches; whiskers reach from the fastest to the slowest."


def curves(study: Study, results: list[Result], name: str, label: str) -> Figure:
    """Speed-up or efficiency."""
    groups = grouped(results, lambda point: point.work)
    heading = f"{results[0].point.mode.capitalize()} scaling"
    figure, all_axes = panels([title_of(study, group[0].point) for group in groups], heading, "cores", label)
    for axes, group in zip(all_axes, groups):
        cores = [result.point.cores for result in group]
        ideal = cores if name == "speedup" else [1] * len(cores)
        reached = [float(value) for value in ideal]
        axes.plot(cores, ideal, **IDEAL)
        for line in series(group):
            style, values = style_of(study, line[0].point), [getattr(result, name) for result in line]
            x = [result.point.cores for result in line]
            ends = [[y * r.seconds / pick(r.times) for y, r in zip(values, line)] for pick in (max, min)]
            axes.plot(x, values, **style)
            axes.vlines(x, ends[0], ends[1], color=style["color"], linewidth=0.7)
            reached += [*ends[0], *ends[1]]

        doubling_axis(axes, cores)
        if name == "speedup" and cores[-1] > 2 * cores[0]:
            powers = range(math.floor(math.log2(min(reached))), math.ceil(math.log2(max(reached))) + 1)
            ticks = [2.0**power for power in powers[:: math.ceil(len(powers) / 6)]]
            axes.set_yscale("log", base=2)
            axes.set_yticks(ticks, [f"{tick:,g}" for tick in ticks])
            axes.yaxis.set_minor_locator(NullLocator())
        else:
            round_axis(axes, max(reached))
    return finish(figure, results, f"Against the fewest cores. {launches(study)}")


def phases(study: Study, results: list[Result]) -> Figure:
    """Each stack is the time that the speed-up comes from."""
    groups = grouped(results, lambda point: (point.work, point.layout))
    titles = [f"{title_of(study, group[0].point)}\n{layout_of(group[0].point)}" for group in groups]
    heading = f"{results[0].point.mode.capitalize()} scaling: time by phase"
    figure, all_axes = panels(titles, heading, f"ranks {TIMES} threads", "milliseconds a call or step")
    for axes, group in zip(all_axes, groups):
        places, tops = range(len(group)), [0.0] * len(group)
        for phase, colour in PHASE_COLOURS.items():
            heights = [1e3 * result.phase_seconds[phase] for result in group]
            if any(heights):
                axes.bar(places, heights, 0.7, tops, color=colour, label=phase)
            tops = [top + height for top, height in zip(tops, heights)]

        fastest, slowest = ([1e3 * pick(result.times) for result in group] for pick in (min, max))
        axes.vlines(places, fastest, slowest, color="black", linewidth=0.7)
        round_axis(axes, max(slowest))
        names = [result.point.shape.replace("x", TIMES) for result in group]
        axes.set_xticks(places, names, rotation=90 if len(group) > 3 else 0)
    meaning = "A bar is the time of a call or step, shared out as the mean rank spends it; other is mostly its wait for"
    return finish(figure, results, f"{meaning} the slowest. {launches(study)}", one_legend=True)


def traffic(study: Study, results: list[Result], quantity: str) -> Figure:
    unit, label = {"messages": (1, "messages"), "bytes": (KIB, "KiB sent"), "memory": (MIB, "MiB held")}[quantity]
    groups = grouped(results, lambda point: point.work)
    heading = f"{results[0].point.mode.capitalize()} scaling: {quantity}"
    titles = [title_of(study, group[0].point) for group in groups]
    figure, all_axes = panels(titles, heading, "ranks", f"{label} a rank")
    for axes, group in zip(all_axes, groups):
        most = 1.0
        for line in series(group):
            style, ranks = style_of(study, line[0].point), [result.point.ranks for result in line]
            expected, measured = ([of(r, quantity) / unit for r in line] for of in (Result.expected, Result.measured))
            axes.plot(ranks, expected, color=style["color"], ls=style["ls"])
            axes.plot(ranks, measured, **(style | {"ls": "none", "clip_on": False}))
            most = max(most, *(value for value in expected + measured if not math.isnan(value)), 0)
        doubling_axis(axes, [result.point.ranks for result in group])
        round_axis(axes, most)
    return finish(figure, results, "Marks are measured means over the ranks, for a call or step; lines are formulas.")


def model(study: Study, results: list[Result], lines: list[list[Projection]]) -> Figure:
    points = {line[0].point.work: line[0].point for line in lines}
    heading = f"Model, not measured: {lines[0][0].point.mode} scaling"
    titles = [title_of(study, point) for point in points.values()]
    figure, all_axes = panels(titles, heading, "ranks", "modelled efficiency")
    for line in lines:
        axes, ranks = all_axes[list(points).index(line[0].point.work)], [one.point.ranks for one in line]
        axes.plot(ranks, [one.efficiency for one in line], **(style_of(study, line[0].point) | {"marker": ""}))
        doubling_axis(axes, ranks)
        axes.set_ylim(0, 1.05)
    network = f"{study.latency * 1e6:g} \N{MICRO SIGN}s a message and {study.bandwidth / 1e9:g} GB/s a rank"
    return finish(figure, results, f"The formulas' messages at {network}, beside the work measured on")


def figures(study: Study, results: list[Result], lines: list[list[Projection]]) -> Iterator[tuple[str, Figure]]:
    """Those of one mode. Points with more threads than cores appear in no figure of times."""
    if timed := [result for result in results if result.timed]:
        weak = timed[0].point.mode == "weak"
        yield "speedup", curves(study, timed, "speedup", "scaled speed-up" if weak else "speed-up")
        yield "efficiency", curves(study, timed, "efficiency", "efficiency")
        yield "phases", phases(study, timed)
    if lines:
        yield "model", model(study, timed, lines)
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
