"""What one call or step should cost a rank in messages, bytes and memory. docs/scaling.md gives the same in symbols."""

import math
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

from .study import BATCHES, DEGREES, JOB, KERNEL, TARGET_LAYOUT, Point
from .traffic import MIB, Layout, Traffic, largest_block, largest_count

PANEL_BYTES, THINNEST_PANEL = 16 * MIB, 16  # of src/matrix/gemm.c
SHARDED_ENTRIES = 16384  # of src/train/optimizer.c
WINDOW_BYTES = 8 * MIB  # of src/train/dealer.c
TOTALS_BYTES = {4: 5 * 144, 8: 5 * 448}  # by an entry's bytes: exact sums of the loss, its weight and three flags
LARGEST_BYTES = 8  # the largest gradient among weights that no rank holds whole
EPOCH_AGREEMENTS = 13
FIELD_AGREEMENTS = 9  # in an epoch of one sample


@dataclass(frozen=True)
class Cost:
    messages: float
    bytes: float
    memory: float  # beyond that of an idle process
    hops: float
    wire: float


def held(traffic: Traffic, layout: Layout) -> float:
    """The bytes of a matrix on the mean rank."""
    rows, columns = layout
    return traffic.entry_bytes * len(rows.indices) * len(columns.indices) / (rows.parts * columns.parts)


def apply(point: Point, traffic: Traffic) -> float:
    traffic.agree(1)
    return 4 * held(traffic, traffic.layout(point.layout, point.size, point.extent))


def redistribute(point: Point, traffic: Traffic) -> float:
    source, target = (traffic.layout(name, point.size, point.extent) for name in (point.layout, TARGET_LAYOUT))
    traffic.redistribute(source, target)
    traffic.agree(1)
    return held(traffic, source) + held(traffic, target) + traffic.buffers


def matmul(point: Point, traffic: Traffic) -> float:
    """The product stays in place, and each rank fetches the rows of A and the columns of B that it needs, in panels."""
    inner = point.size
    a, b = traffic.layout(point.layout, inner, inner), traffic.layout(point.layout, inner, point.extent)
    entries = largest_count(b[0]) * (a[1].parts > 1) + largest_count(b[1]) * (b[0].parts > 1)
    widest = max(THINNEST_PANEL, PANEL_BYTES // traffic.entry_bytes // entries) if entries else inner
    width = math.ceil(inner / math.ceil(inner / widest))
    for first in range(0, inner, width):
        whole = traffic.axis("none", min(width, inner - first))
        traffic.redistribute((a[0], a[1].view(first, width)), (b[0], whole))
        traffic.redistribute((b[0].view(first, width), b[1]), (whole, b[1]))
    traffic.agree(2)
    return held(traffic, a) + 2 * held(traffic, b) + traffic.entry_bytes * entries * width + traffic.buffers


def replicated_weights(point: Point, traffic: Traffic, taps: int = 1) -> float:
    """Large weights are sharded for the update, and the others are summed in one bucket. Returns their memory."""
    size, ranks = traffic.entry_bytes, point.ranks
    matrices = [taps * inputs * outputs for inputs, outputs in pairwise(point.widths)]
    large = [entries for entries in matrices if entries >= SHARDED_ENTRIES]
    small = sum(matrices) - sum(large) + sum(point.widths[1:])
    for entries in large:
        traffic.reduce_scatter_and_gather(size * entries, ranks)
    traffic.all_reduce(size * small, ranks)
    if large:
        traffic.all_reduce(LARGEST_BYTES, ranks)
    return size * (4 * small + sum(large) * (3 + 2 / ranks))


def distributed_weights(point: Point, traffic: Traffic) -> float:
    """The weights stay in place, and activations travel. Returns the memory of both."""
    batch, widths, size = point.extent, point.widths, traffic.entry_bytes
    every = traffic.axis("none", batch)

    def move(layout: Layout, other: Layout, *, forward: bool, backward: bool) -> None:
        for source, target in [(layout, other)] * forward + [(other, layout)] * backward:
            traffic.redistribute(source, target, sums=True)

    def named(name: str, width: int) -> Layout:
        return traffic.layout(name, width, batch)

    move(named("column", widths[0]), named("element", widths[0]), forward=True, backward=False)
    memory = held(traffic, named("column", widths[0]))
    for layer, (inputs, outputs) in enumerate(pairwise(widths)):
        gathered, partial = (traffic.axis("columns", inputs, 1), every), (traffic.axis("rows", outputs, 1), every)
        move(named("element", inputs), gathered, forward=True, backward=layer > 0)
        move(partial, named("element", outputs), forward=True, backward=True)
        memory += size * (largest_block(gathered) + largest_block(partial) + 4 * inputs * outputs / point.ranks)
    move(named("element", widths[-1]), named("column", widths[-1]), forward=True, backward=True)
    traffic.all_reduce(size * sum(widths[1:]) / traffic.parts["rows"], traffic.parts["columns"])
    traffic.all_reduce(LARGEST_BYTES, point.ranks)
    return memory + traffic.buffers


def shuffle(point: Point, traffic: Traffic) -> float:
    """An epoch's keys and samples go to random ranks; a step bears its share. Returns the memory of the samples."""
    ranks, own = point.ranks, BATCHES * point.extent / point.ranks
    sample = traffic.entry_bytes * (point.widths[0] + 1) + 8
    fitting = WINDOW_BYTES // sample // (point.extent // ranks + 1)
    window = min(max(fitting, 1), BATCHES)

    def scatter(items: float, messages: float, item_bytes: float) -> None:
        peers = (ranks - 1) * -math.expm1(-items / ranks)
        traffic.send(messages * peers / BATCHES, items * item_bytes * (ranks - 1) / ranks / BATCHES)

    scatter(own, 3, 3 * 16)
    for first in range(0, BATCHES, window):
        scatter(own * min(window, BATCHES - first) / BATCHES, 3, sample)
        traffic.agree(1 / BATCHES)
    traffic.by_library(ranks, 8 * (ranks - 1), 8 * ranks, times=2 / BATCHES)
    traffic.agree(EPOCH_AGREEMENTS / BATCHES)
    return own * sample * (1.2 + (2 * window / BATCHES if ranks > 1 else 0))


def dense(point: Point, traffic: Traffic) -> float:
    traffic.all_reduce(TOTALS_BYTES[traffic.entry_bytes], point.ranks)
    model_parallel = point.layout == "element" and point.ranks > 1
    weights = (distributed_weights if model_parallel else replicated_weights)(point, traffic)
    activations = 2 * traffic.entry_bytes * sum(point.widths) * point.extent / point.ranks
    return weights + activations + shuffle(point, traffic)


def mesh_halo(nodes: int, ranks: int) -> tuple[float, float]:
    """The ranks that a rank hears from, and the nodes. It owns a slab of a cube, or on many ranks part of one layer."""
    side = next(side for side in range(int(nodes ** (1 / 3)), nodes + 2) if side**3 >= nodes)
    if nodes / ranks >= side**2:
        return 2 * (ranks - 1) / ranks, 2 * side**2 * (ranks - 1) / ranks
    inner = 1 - side**2 / nodes
    return min(2 + 4 * inner, ranks - 1), 2 * inner * nodes / ranks + 2 * min(side, nodes / ranks)


def skewed_halo(nodes: int, ranks: int) -> tuple[float, float]:
    """The node at quantile x of popularity has d (1 + 0.4 x^-0.6) / 2 neighbours, which lie on random ranks."""
    degrees = [DEGREES["skewed"] * (1 + 0.4 * ((k + 0.5) / 1000) ** -0.6) / 2 for k in range(1000)]
    wanted = sum(-math.expm1(-degree / ranks) for degree in degrees) / len(degrees)
    return (ranks - 1) * -math.expm1(-wanted * nodes / ranks), wanted * nodes * (ranks - 1) / ranks


def graph(point: Point, traffic: Traffic) -> float:
    """The first layer's input is constant and is exchanged once. Each later layer exchanges its narrower side twice."""
    size, own = traffic.entry_bytes, point.extent / point.ranks
    peers, halo = (mesh_halo if point.work == "mesh" else skewed_halo)(point.extent, point.ranks)
    exchanged = [min(pair) for pair in pairwise(point.widths[1:])]
    traffic.send(2 * len(exchanged) * peers, 2 * size * sum(exchanged) * halo)
    traffic.all_reduce(TOTALS_BYTES[traffic.entry_bytes], point.ranks)
    traffic.agree(2)
    node = 64 + 8 * DEGREES[point.work] + 2 * size * sum(point.widths)
    return replicated_weights(point, traffic) + own * node + 2 * size * max(exchanged) * halo


def conv(point: Point, traffic: Traffic) -> float:
    """Each layer takes a halo of its input, and each but the first one of its output's gradient. Where an axis is not
    split, a box is its own neighbour."""
    size, widths, margin = traffic.entry_bytes, point.widths, KERNEL - 1
    box = [cells / parts for cells, parts in zip(point.grid, point.split)]
    haloed = math.prod(side + margin for side in box)
    own = math.prod(side + margin * (parts == 1) for side, parts in zip(box, point.split))
    neighbours = math.prod(min(parts, 3) for parts in point.split) - 1
    exchanged = [*widths[:-1], *widths[2:]]
    traffic.send(len(exchanged) * neighbours, size * sum(exchanged) * (haloed - own))
    traffic.all_reduce(TOTALS_BYTES[size], point.ranks)
    traffic.agree(FIELD_AGREEMENTS)
    traffic.send((point.ranks - 1) / point.ranks, 8)  # the sample's number, from the rank that drew it
    activations = size * (
        haloed * (sum(widths[:-1]) + point.width) + math.prod(box) * (sum(widths[1:]) + 4 * widths[0])
    )
    return replicated_weights(point, traffic, KERNEL**3) + activations


@cache
def cost_of(point: Point) -> Cost:
    if point.work == JOB:
        return Cost(*[math.nan] * 5)
    traffic = Traffic(point.ranks, 8 if point.dtype == "float64" else 4)
    formulas = {"apply": apply, "redistribute": redistribute, "matmul": matmul, "dense": dense, "conv": conv}
    memory = formulas.get(point.work, graph)(point, traffic)
    return Cost(traffic.messages, traffic.bytes, memory, traffic.hops, traffic.wire)
