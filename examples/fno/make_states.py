"""Writes states of the periodic Burgers equation, and those a while later, for job.yaml beside this script.

The Cole-Hopf transform turns the equation into that of heat, so they are exact to rounding.
"""

from pathlib import Path

import numpy as np

TRAINING, TEST, CELLS, VISCOSITY, TIME = 1024, 128, 256, 0.1, 0.5

random = np.random.default_rng(0)
waves = np.arange(CELLS // 2 + 1)
draws = random.normal(size=(2, TRAINING + TEST, len(waves)))
spectrum = (draws[0] + 1j * draws[1]) * (waves > 0) * (waves <= 12) * CELLS / (4 + waves**2)

potential = np.fft.irfft(spectrum / (1j * np.maximum(waves, 1)))
heat = np.fft.rfft(np.exp(-potential / (2 * VISCOSITY))) * np.exp(-VISCOSITY * waves**2 * TIME)
before, after = np.fft.irfft(spectrum), -2 * VISCOSITY * np.fft.irfft(1j * waves * heat) / np.fft.irfft(heat)

folder = Path(__file__).parent
np.savez(folder / "coarse.npz", before=before[:TRAINING, ::4], after=after[:TRAINING, ::4])
np.savez(folder / "fine.npz", before=before[TRAINING:], after=after[TRAINING:])
