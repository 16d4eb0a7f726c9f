"""Variables of NetCDF files that do not quite agree: with each other, between files, and with those of training."""

from pathlib import Path

import numpy as np
import pytest

from cli.jobs import dense, read_tensors, write_job
from cli.test_netcdf import MODEL, h5py, netCDF4, read, write

U, V = np.random.default_rng(3).normal(size=(2, 6, 4, 4))


def job(train, shape=None, channels=2, **data):
    field = {"field": "channels_first"} | ({"shape": shape} if shape else {})
    keys = {"inputs": {"input": field}, "model": [dense(channels)], "loss": "mse", "epochs": 1}
    return write_job(data={"train": train} | data, **keys)


def series(files, names="uv", runs=False):
    return {"series": {"file": files, "variables": list(names)}, "runs": runs}


def pair(path, names="uv"):
    return {key: {"file": path, "variables": list(names)} for key in ("features", "targets")}


@pytest.fixture
def plain(shale):
    return write("plain.nc", u=("time y x", U, {"units": "m/s"}), v=("time y x", V))


@pytest.mark.parametrize("kind", [series, pair])
def test_a_later_part_has_the_order_of_training(shale, plain, kind):
    shale.refuses("info", job(kind(plain), valid=kind(plain, "vu")), saying="list the variables as [u, v]", ranks=2)


def test_transposed_dimensions_are_refused(shale, plain):
    turned = write("turned.nc", u=("time x y", U), v=("time x y", V), sea=("x y", np.ones((4, 4))))
    mixed = write("mixed.nc", u=("time y x", U), v=("time x y", V))
    saying = "has the dimension 'x' before 'y'"
    shale.refuses("info", job(series(mixed)), saying=["mixed.nc:v", saying, "but 'u'"])
    shale.refuses("info", job(series([plain, turned])), saying=["turned.nc:u", saying, "but plain.nc"], ranks=2)
    for kind in (series, pair):
        shale.refuses("info", job(kind(plain), test=kind(turned)), saying=[saying, "but training"])
        shale.refuses("info", job(kind(plain), mask="turned.nc:sea"), saying=["turned.nc:sea", saying])
    assert saying in shale("info", job(pair(plain) | {"targets": pair(turned)["targets"]})).stderr

    shale("train", job(series(plain)), "--out", "run")
    shale.refuses("predict", MODEL, "--features", turned, "--out", "out.nc", saying=[saying, "but training"])


def test_a_prediction_has_the_levels_and_units_of_training(shale):
    def levels(path, first, second, units):
        u, v = (np.ones((2, count, 4, 4)) for count in (first, second))
        return write(path, u=("time a y x", u, {"units": units}), v=("time b y x", v))

    shale("train", job(series(levels("one.nc", 1, 2, "K")), [3, 4, 4], 3), "--out", "run")
    predict = ["predict", MODEL, "--out", "out.nc", "--features"]
    shale.refuses(*predict, levels("two.nc", 2, 1, "K"), saying="'u' gives 2 channels, but in training 'u' gives 1")
    assert "has the units 'degC', but training had 'K'" in shale(*predict, levels("warm.nc", 1, 2, "degC")).stderr
    assert not shale(*predict, "one.nc").stderr

    before = Path("one.nc").read_bytes()
    shale.refuses("predict", MODEL, "--features", "one.nc", "--out", "./one.nc", saying="is an input too")
    assert Path("one.nc").read_bytes() == before


def test_steps_feed_each_variable_back_to_itself(shale, plain):
    shale("train", job(pair(plain) | {"targets": pair(plain, "vu")["targets"]}), "--out", "run")
    shale.refuses("predict", MODEL, "--features", plain, "--steps", 2, "--out", "out.nc", saying="has another place")


def test_staggered_variables_keep_their_dimensions(shale):
    def staggered(path, y="y", x="x"):
        return write(
            path,
            u=(f"time {y} {x}u", U, {"coordinates": "lon_u"}),
            v=(f"time {y}v {x}", V, {"coordinates": "lon_v"}),
            lon_u=(f"{y} {x}u", U[0]),
            lon_v=(f"{y}v {x}", V[0]),
            **{f"{x}u": (f"{x}u", np.arange(4) + 0.5), x: (x, np.arange(4.0))},
        )

    shale("train", job(series(staggered("c.nc"))), "--out", "run")
    for y, x in ("yx", "ji"):
        shale("predict", MODEL, "--features", staggered("now.nc", y, x), "--out", "out.nc")
        with netCDF4.Dataset("out.nc") as file:
            assert (file["u"].dimensions, file["v"].dimensions) == (("time", y, f"{x}u"), ("time", f"{y}v", x))
            assert (file["u"].coordinates, file["v"].coordinates) == ("lon_u", "lon_v")
            assert (file[f"{x}u"][0], file[x][0]) == (0.5, 0)


def test_a_file_for_each_state(shale, plain):
    for i in range(6):
        scalars = {"time": ("", np.float64(10 * i)), "height": ("", np.float64(2))}
        write(f"state{i}.nc", u=("y x", U[i], {"coordinates": "time height"}), v=("y x", V[i]), **scalars)
    assert "are joined along 'y'" in shale("info", job(series("state?.nc"))).stderr

    shale("train", job(series(plain), history=2), "--out", "whole")
    shale("train", job(series("state?.nc"), [4, 4, 4], history=2), "--out", "run")
    np.testing.assert_array_equal(read_tensors(MODEL)["0.weight"], read_tensors("whole/model.safetensors")["0.weight"])
    shale("predict", MODEL, "--features", "state?.nc", "--out", "out.nc", ranks=2)
    with netCDF4.Dataset("out.nc") as file:
        assert (file["time"][:].tolist(), file["time"].dimensions) == ([10, 20, 30, 40, 50], ("sample",))
        assert (file["height"].shape, file["u"].shape) == ((), (5, 4, 4))


@pytest.mark.parametrize("runs, times", [(False, [2, 3, 4, 5]), ("files", [2, 5])])
def test_each_forecast_has_the_time_of_its_last_state(shale, runs, times):
    for name, rows in {"a.nc": slice(0, 3), "b.nc": slice(3, 6)}.items():
        write(name, u=("time y x", U[rows]), v=("time y x", V[rows]), time=("time", np.arange(6)[rows]))
    long = write("long.nc", u=("time y x", U), v=("time y x", V))
    shale("train", job(series(long, runs=runs), history=3), "--out", "run")
    shale("predict", MODEL, "--features", "[ab].nc", "--out", "out.nc")
    with netCDF4.Dataset("out.nc") as file:
        assert file["time"][:].tolist() == times


def test_files_that_may_not_belong_together_get_warnings(shale):
    def piece(path, start, units="K", step=1):
        time, y = np.arange(6) + start, np.arange(4.0)[::step]
        return write(path, u=("time y x", U, {"units": units}), v=("y x", V[0]), time=("time", time), y=("y", y))

    first, good = piece("a.nc", 0), piece("b.nc", 6)
    assert not shale("info", job(series([first, good], "u"), channels=1)).stderr
    assert "'v' has no axis of time" in shale("info", job(series(first))).stderr
    warnings = shale("info", job(series([first, good, piece("c.nc", 11, "degC", -1)], "u"), channels=1), ranks=2).stderr
    assert "c.nc: 'u' has other units than in a.nc" in warnings
    assert "c.nc: the coordinate 'y' has other values than in a.nc" in warnings
    assert "c.nc: 'time' starts at 11, but in b.nc it has reached 11" in warnings


def test_a_number_beside_a_field_is_named(shale):
    path = write("co2.nc", u=("time y x", U), v=("time", V[:, 0, 0]))
    shale.refuses("info", job(series(path)), saying="'v' has one value in each sample")


def test_hdf5_behind_a_user_block(shale):
    with h5py.File("saved.mat", "w", userblock_size=512) as file:
        file["u"] = U[0]
    with open("saved.mat", "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")
    np.testing.assert_array_equal(read(shale, "saved.mat"), U[0])


@pytest.fixture
def archive(shale):
    """A file for each variable and half of the time, and one with everything."""
    time = np.arange(6.0)
    for name, values in {"u": U, "v": V, "unwanted": U}.items():
        for half in (0, 1):
            rows = slice(3 * half, 3 * half + 3)
            write(f"cut_{name}{half}.nc", **{name: ("time y x", values[rows])}, time=("time", time[rows]))
    write("cut_height.nc", h=("y x", V[0]))
    return write("whole.nc", u=("time y x", U), v=("time y x", V), h=("y x", V[0]), time=("time", time))


@pytest.mark.parametrize("ranks", [1, 3])
def test_variables_may_lie_in_files_of_their_own(shale, archive, ranks):
    shale("train", job(series(archive, "vuh"), channels=3), "--out", "whole", ranks=ranks)
    done = shale("train", job(series("cut_*.nc", "vuh"), channels=3), "--out", "run", ranks=ranks)
    assert "coordinate" not in done.stderr
    np.testing.assert_equal(read_tensors(MODEL), read_tensors("whole/model.safetensors"))

    shale("predict", MODEL, "--features", archive, "--out", "want.nc")
    shale("predict", MODEL, "--features", "cut_*.nc", "--out", "got.nc", ranks=ranks)
    with netCDF4.Dataset("got.nc") as got, netCDF4.Dataset("want.nc") as want:
        for name in ("u", "v", "h", "time"):
            np.testing.assert_array_equal(got[name][:], want[name][:])
    shale.refuses("predict", MODEL, "--features", "cut_*.nc", "--out", "cut_u1.nc", saying="is an input too")


def test_files_of_variables_must_match(shale, archive):
    def refuses(saying):
        shale.refuses("info", job(series("cut_*.nc")), saying=saying, ranks=2)

    write("cut_v1.nc", v=("time y x", V[3:]), time=("time", np.arange(7.0, 10)))
    warning = "cut_v1.nc: the coordinate 'time' has other values than in cut_u1.nc"
    assert warning in shale("info", job(series("cut_*.nc")), ranks=3).stderr
    write("cut_v2.nc", v=("time y x", V[3:]))
    refuses("'v' is in 3 files, but 'u' in 2")
    Path("cut_v1.nc").write_bytes(Path("cut_v1.nc").read_bytes()[:100])
    refuses("cut_v1.nc: cannot be read")
    write("cut_v1.nc", v=("time y x", V[4:]))
    Path("cut_v2.nc").unlink()
    refuses("cut_v1.nc:v: has the shape")
    Path("cut_v1.nc").unlink()
    refuses("cut_v0.nc: 'v' is in 1 file, but 'u' in 2")
    shale.refuses("info", job(series("cut_*.nc", "uw")), saying="no array is named 'w'")
