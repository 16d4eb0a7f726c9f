"""Writes points for job.yaml beside this script. The solution is sin(pi x) sin(pi y), which training never sees."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray


def write(name: str, points: NDArray[np.float64], known: NDArray[np.bool_]) -> None:
    """u counts where it is `known`, and the equation everywhere."""
    u = np.sin(np.pi * points).prod(axis=1)
    rows = np.column_stack([points, u * known, -2 * u, known])
    np.savetxt(Path(__file__).parent / name, rows, "%.9g", ",", header="x,y,u,source,known", comments="")


random = np.random.default_rng(0)
inside, edge = random.uniform(size=(2, 1024, 2))
edge[np.arange(1024), random.integers(2, size=1024)] = random.integers(2, size=1024)
write("train.csv", np.vstack([inside, edge]), np.arange(2048) >= 1024)

lattice = np.stack(np.meshgrid(*[np.linspace(0, 1, 101)] * 2), axis=-1).reshape(-1, 2)
write("test.csv", lattice, np.full(len(lattice), True))
