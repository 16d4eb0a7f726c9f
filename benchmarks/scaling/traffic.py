"""Counts the messages and bytes of Shale's exchanges, as means over the ranks."""

import math
from collections import Counter
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal

KIB, MIB = 1 << 10, 1 << 20
SMALL_GROUP, ONE_ROUND_BYTES = 16, 64 * KIB  # of src/comm/exchange_mpi.c
ROUND_BYTES, ROUND_BYTES_PER_RANK = 2 * MIB, 64 * KIB  # of src/matrix/redistribute.c

Over = Literal["none", "rows", "columns", "all"]


@dataclass(frozen=True)
class Axis:
    """A matrix's rows or columns, dealt to `parts` owners in cyclic blocks, or, if `block` is 0, in even ranges."""

    over: Over
    parts: int
    length: int
    block: int
    indices: range  # those in view

    def view(self, first: int, count: int) -> "Axis":
        return replace(self, indices=self.indices[first : first + count])

    def run_at(self, index: int) -> tuple[int, int]:
        """The owner of an index, and the end of its run."""
        if self.parts == 1:
            return 0, self.length
        if self.block:
            return index // self.block % self.parts, (index // self.block + 1) * self.block
        share, longer = divmod(self.length, self.parts)
        part = index // (share + 1) if index < longer * (share + 1) else (index - longer) // share
        return part, (part + 1) * share + min(part + 1, longer)


Layout = tuple[Axis, Axis]


@cache
def overlap(source: Axis, target: Axis) -> Counter[tuple[int, int]]:
    """How many indices each part of one axis shares with each part of the other."""
    shared: Counter[tuple[int, int]] = Counter()
    done, count, shift = 0, len(source.indices), (source.indices.start, target.indices.start)
    while done < count:
        (sender, first_end), (receiver, second_end) = source.run_at(shift[0] + done), target.run_at(shift[1] + done)
        end = min(first_end - shift[0], second_end - shift[1], count)
        shared[sender, receiver] += end - done
        done = end
    return shared


def largest_count(axis: Axis) -> int:
    return max(overlap(axis, axis).values())


def largest_block(layout: Layout) -> int:
    return largest_count(layout[0]) * largest_count(layout[1])


def arrivals(source: Axis, target: Axis) -> tuple[Counter[int], Counter[int]]:
    """For each part of the target: how many of the source's parts it draws on, and how many indices it holds."""
    senders: Counter[int] = Counter()
    indices: Counter[int] = Counter()
    for (_, part), count in overlap(source, target).items():
        senders[part] += 1
        indices[part] += count
    return senders, indices


class Traffic:
    """A tally for one rank. `messages` and `bytes` are what Shale's counters book; `hops` and `wire` are what the
    network carries, which differs where MPI's own collectives are called."""

    def __init__(self, ranks: int, entry_bytes: int) -> None:
        rows = max(divisor for divisor in range(1, math.isqrt(ranks) + 1) if ranks % divisor == 0)
        self.parts: dict[Over, int] = {"none": 1, "rows": rows, "columns": ranks // rows, "all": ranks}
        self.ranks, self.entry_bytes = ranks, entry_bytes
        self.messages = self.bytes = self.hops = self.wire = 0.0
        self.buffers = 0.0  # the bytes that the largest redistribution packs and unpacks in a round

    def axis(self, over: Over, length: int, block: int = 0) -> Axis:
        return Axis(over, self.parts[over], length, block, range(length))

    def layout(self, name: str, rows: int, columns: int) -> Layout:
        if name.startswith("cyclic:"):
            height, width = map(int, name.removeprefix("cyclic:").split("x"))
            return self.axis("rows", rows, height), self.axis("columns", columns, width)
        return {
            "element": (self.axis("rows", rows, 1), self.axis("columns", columns, 1)),
            "block": (self.axis("rows", rows), self.axis("columns", columns)),
            "column": (self.axis("none", rows), self.axis("all", columns)),
            "row": (self.axis("all", rows), self.axis("none", columns)),
            "replicated": (self.axis("none", rows), self.axis("none", columns)),
            "root": (self.axis("none", rows), self.axis("all", columns, columns)),
        }[name]

    def send(self, messages: float, total_bytes: float) -> None:
        self.messages += messages
        self.hops += messages
        self.bytes += total_bytes
        self.wire += total_bytes

    def by_library(
        self, group: int, given_bytes: float, carried_bytes: float, sweeps: int = 1, times: float = 1
    ) -> None:
        """A collective of MPI's is booked as one message of the bytes given to it. A sweep takes log2(group) hops."""
        if group > 1:
            self.messages += times
            self.bytes += times * given_bytes
            self.hops += times * sweeps * math.ceil(math.log2(group))
            self.wire += times * sweeps * carried_bytes * (group - 1) / group

    def agree(self, times: float) -> None:
        self.by_library(self.ranks, 4, 4, times=times)

    def reduce_scatter_and_gather(self, size: float, group: int) -> None:
        if group <= SMALL_GROUP:
            self.send(2 * (group - 1), 2 * size * (group - 1) / group)
        else:
            self.by_library(group, size, size)
            self.by_library(group, size / group, size)

    def all_reduce(self, size: float, group: int) -> None:
        if group > SMALL_GROUP:
            self.by_library(group, size, size, sweeps=2)
        elif size * (group - 1) <= ONE_ROUND_BYTES:
            self.send(group - 1, size * (group - 1))
        else:
            self.reduce_scatter_and_gather(size, group)

    def part_of(self, rank: int, axis: Axis) -> int:
        row, column = divmod(rank, self.parts["columns"])
        return {"none": 0, "rows": row, "columns": column, "all": rank}[axis.over]

    def redistribute(self, source: Layout, target: Layout, *, sums: bool = False) -> None:
        """Each rank gets what it needs and lacks, from every holder of a copy if it sums them, in one message a
        round from each sender."""
        terms = self.ranks // (source[0].parts * source[1].parts) if sums else 1
        messages, entries, own = ([factor] * self.ranks for factor in (terms, terms, 1))
        for old, new in zip(source, target):
            shared, (senders, indices) = overlap(old, new), arrivals(old, new)
            for rank in range(self.ranks):
                part = self.part_of(rank, new)
                messages[rank] *= senders[part]
                entries[rank] *= indices[part]
                own[rank] *= shared[self.part_of(rank, old), part]
        largest = self.entry_bytes * max(largest_block(source), terms * largest_block(target))
        rounds = 1 + largest // max(ROUND_BYTES, ROUND_BYTES_PER_RANK * self.ranks)
        sent = self.entry_bytes * (sum(entries) - sum(own)) / self.ranks
        self.send(rounds * (sum(messages) - sum(map(bool, own))) / self.ranks, sent)
        self.buffers = max(self.buffers, 2 * sent / rounds)
