"""Writes columns of air for job.yaml beside this script, each with its own number of levels.

A level has an optical depth and an emission. Its heating is what it absorbs of the radiation from above and from below,
less what it emits.
"""

from pathlib import Path

import numpy as np

COLUMNS, LEVELS = 4096, 40

random = np.random.default_rng(0)
lengths = random.integers(LEVELS // 2, LEVELS + 1, COLUMNS)
valid = np.arange(LEVELS) < lengths[:, None]
depth, emission = random.exponential(0.15, valid.shape) * valid, random.uniform(0.5, 1.5, valid.shape)

absorbed = 1 - np.exp(-depth)
heating = -2 * absorbed * emission
for levels in range(LEVELS), reversed(range(LEVELS)):
    flux = np.zeros(COLUMNS)
    for level in levels:
        heating[:, level] += absorbed[:, level] * flux
        flux += absorbed[:, level] * (emission[:, level] - flux)

air = np.where(valid[..., None], np.stack([depth, emission], axis=-1), np.nan)
np.savez(Path(__file__).parent / "columns.npz", air=air, heating=heating[..., None], lengths=lengths)
