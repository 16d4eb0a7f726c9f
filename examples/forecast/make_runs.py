"""Writes runs of two tracers that drift and diffuse on a periodic grid, as NetCDF: python make_runs.py [FOLDER]"""

import sys
from pathlib import Path

import netCDF4
import numpy as np
from numpy.typing import NDArray

ROWS, COLUMNS, TIMES, RUNS = 32, 48, 40, 10
Y, X = np.meshgrid(2 * np.pi * np.fft.fftfreq(ROWS), 2 * np.pi * np.fft.fftfreq(COLUMNS), indexing="ij")


def drift(generator: np.random.Generator, along_y: float, along_x: float) -> NDArray[np.float64]:
    """The exact solution, from smooth noise, for a velocity in cells an hour."""
    start = np.fft.fft2(generator.normal(size=(ROWS, COLUMNS))) * np.exp(-4 * (Y**2 + X**2))
    rate = -1j * (along_y * Y + along_x * X) - 0.02 * (Y**2 + X**2)
    return 10 * np.fft.ifft2(start * np.exp(rate * np.arange(TIMES)[:, None, None])).real


def tracers(seed: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    generator = np.random.default_rng(seed)
    return 288 + 3 * drift(generator, 0.2, 0.6), 35 + 0.4 * drift(generator, -0.4, 0.3)


def write(path: Path, seed: int, times: int) -> None:
    heat, salt = tracers(seed)
    with netCDF4.Dataset(path, "w") as file:
        for name, length, units in (("time", times, "hours since 2000-01-01"), ("y", ROWS, "km"), ("x", COLUMNS, "km")):
            file.createDimension(name, length)
            coordinate = file.createVariable(name, "f8", (name,))
            coordinate.units = units
            coordinate[:] = np.arange(length)
        for name, values, units in (("temperature", heat, "K"), ("salinity", salt, "g/kg")):
            variable = file.createVariable(name, "f4", ("time", "y", "x"))
            variable.units = units
            variable[:] = values[:times]


def main() -> None:
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent / "data"
    folder.mkdir(parents=True, exist_ok=True)
    for run in range(RUNS):
        write(folder / f"run_{run:02}.nc", run, TIMES)
    write(folder / "today.nc", RUNS, 1)


if __name__ == "__main__":
    main()
