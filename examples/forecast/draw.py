"""Draws the forecast of data/today.nc beside the exact solution: python draw.py FORECAST.nc PICTURE.png"""

import sys

import matplotlib.pyplot as plt
import netCDF4
import numpy as np
from make_runs import COLUMNS, ROWS, RUNS, tracers

HOURS = 20


def main(forecast_path: str, picture_path: str) -> None:
    truth = tracers(RUNS)[0]
    with netCDF4.Dataset(forecast_path) as file:
        forecast = file["temperature"][0, HOURS - 1]
    error = np.sqrt(np.mean((forecast - truth[HOURS]) ** 2))
    panels = {
        "the solver's state": truth[0],
        f"the solver, {HOURS} hours later": truth[HOURS],
        f"the network on 4 ranks: RMSE {error:.2f} K": forecast,
    }

    figure, axes = plt.subplots(1, len(panels), figsize=(10, 2.4), layout="constrained")
    for axis, (title, values) in zip(axes, panels.items()):
        image = axis.imshow(values, origin="lower", cmap="RdYlBu_r", vmin=truth[0].min(), vmax=truth[0].max())
        axis.set(xticks=[], yticks=[])
        axis.set_title(title, fontsize=11)
    axes[-1].axhline(ROWS / 2 - 0.5, color="black", linewidth=1)
    axes[-1].axvline(COLUMNS / 2 - 0.5, color="black", linewidth=1)
    figure.colorbar(image, ax=axes, label="temperature, K", shrink=0.85, pad=0.01)
    figure.savefig(picture_path, dpi=90)


if __name__ == "__main__":
    main(*sys.argv[1:])
