"""NetCDF and HDF5 files, in and out, against the Python libraries for them."""

import re
import resource
import signal
import sys
from pathlib import Path

import numpy as np
import pytest

from cli.jobs import dense, part, read_summary, read_tensors, write_job, write_table
from support.built import ROOT, run

h5py = pytest.importorskip("h5py")
netCDF4 = pytest.importorskip("netCDF4")

MODEL = "run/model.safetensors"
RANDOM = np.random.default_rng(2)


def write(path, form="NETCDF4", storage=None, **variables):
    """Each variable is its dimensions' names, its values, and perhaps its attributes."""
    with netCDF4.Dataset(path, "w", format=form) as file:
        for name, (dimensions, values, *attributes) in variables.items():
            attributes = dict(*attributes)
            for dimension, length in zip(dimensions.split(), values.shape):
                if dimension not in file.dimensions:
                    file.createDimension(dimension, length)
            fill = attributes.pop("_FillValue", None)
            variable = file.createVariable(name, values.dtype, dimensions.split(), fill_value=fill, **(storage or {}))
            variable.set_auto_maskandscale(False)
            variable.setncatts(attributes)
            variable[:] = values
    return path


def read(shale, path, ranks=1):
    shale("apply", "a", path, "--out", "out.npy", ranks=ranks)
    return np.load("out.npy")


@pytest.mark.parametrize("form", ["NETCDF3_CLASSIC", "NETCDF3_64BIT_DATA", "NETCDF4"])
def test_fill_values_are_found_before_unpacking(shale, form):
    unsigned = {"_Unsigned": "true", "_FillValue": np.int16(-1), "scale_factor": 0.5}
    path = write(
        "packed.nc",
        form,
        unsigned=("n", np.int16([-1, -2]), unsigned),
        missing=("n", np.int16([10, 20]), {"missing_value": np.int16(10), "scale_factor": 0.5}),
        marked=("k", np.float32([1e20, 2, -9, 9.96921e36]), {"missing_value": [1e20, -9]}),
    )
    for name, want in {
        "unsigned": [np.nan, 32767],
        "missing": [np.nan, 10],
        "marked": [np.nan, 2, np.nan, np.nan],
    }.items():
        np.testing.assert_array_equal(read(shale, f"{path}:{name}", 3 if name == "missing" else 1).ravel(), want)

    Path("cut.nc").write_bytes(Path(path).read_bytes()[:-8])
    shale.refuses("apply", "a", "cut.nc:marked", "--out", "out.npy", saying="cut.nc: cannot be read as")


def test_hdf5_types_and_chunks(shale):
    x = RANDOM.normal(size=(700, 9, 50))
    with h5py.File("all.h5", "w") as file:
        file.create_dataset("a group/wide", data=x.astype(">f8"), chunks=(300, 2, 7), compression="gzip")
        file["half"], file["flags"], file["words"] = np.float16(x[0]), x[0] > 0, np.array([b"a", b"b"])
        file["half"].attrs["units"] = "m/s"
        file.create_dataset("lzf", data=x[0], compression="lzf")
    np.testing.assert_array_equal(read(shale, "all.h5:/a group/wide", 2), x.reshape(700, -1))
    np.testing.assert_array_equal(read(shale, "all.h5:half"), np.float16(x[0]))
    np.testing.assert_array_equal(read(shale, "all.h5:flags"), x[0] > 0)

    text = shale("info", "all.h5").stdout
    assert "  half: [9, 50] float32, in m/s\n" in text and "compressed in chunks of [300, 2, 7]" in text
    for name, saying in {"lzf": "filter 32000 (LZF)", "words": "holds text", "halt": "did you mean 'half'?"}.items():
        shale.refuses("apply", "a", f"all.h5:{name}", "--out", "out.npy", saying=saying)


def test_what_is_missing_is_named(shale):
    for number in (1, 2, 3, 5):
        write(f"run{number}.nc", **{name: ("n", np.ones(2)) for name in "uvy" if (name, number) != ("v", 5)})

    def job(files, names):
        train = {"features": {"file": files, "variables": names}, "targets": {"file": files, "variables": "y"}}
        return write_job(data={"train": train}, model=[dense(1)], loss="mse")

    assert "missing between run3.nc and run5.nc" in shale("info", job("run*.nc", ["u"])).stderr
    shale.refuses("train", job("run*.nc", ["u", "v"]), saying="run5.nc: no array is named 'v' (it has u, y)", ranks=2)
    shale.refuses("train", job(["run1.nc", "run4.nc"], ["u"]), saying="run4.nc: cannot open")
    shale.refuses("train", job("other*.nc", ["u"]), saying="other*.nc: no file matches")
    shale.refuses("info", "https://example.invalid/run1.nc", saying="this is a URL")
    shale.refuses("info", "run1.nc", env={"SHALE_NETCDF_MODULE": "/nowhere.so"}, saying="module does not load")


def field_job(features, targets, order="channels_first", **keys):
    model = [{"type": "conv", "channels": 3, "kernel": 3, "padding": "same"}]
    data = {"train": {"features": features, "targets": targets}, "normalize": "standard"}
    return write_job(inputs={"input": {"field": order}}, data=data, model=model, loss="mse", epochs=1, **keys)


@pytest.mark.parametrize("order", ["channels_first", "channels_last"])
def test_variables_become_channels_and_come_back_on_their_coordinates(shale, order):
    x, y = RANDOM.normal(size=(5, 6, 4, 4)), RANDOM.normal(size=(5, 3, 4, 4))
    x[:, 5] = x[0, 5]
    for name, rows in {"a.nc": slice(0, 2), "b.nc": slice(2, 5)}.items():
        write(
            name,
            storage={"zlib": True},
            time=("time", np.arange(5.0)[rows], {"units": "days since 2001-01-01", "bounds": "absent"}),
            lat=("y x", x[0, 0]),
            p=("time y x", x[rows, 0], {"coordinates": "lat absent"}),
            t=("time level y x", x[rows, 1:3]),
            wind=("time y x part", np.moveaxis(x[rows, 3:5], 1, -1)),
            terrain=("y x", x[0, 5]),
            rain=("time y x", y[rows, 0], {"units": "mm"}),
            flux=("time y x part", np.moveaxis(y[rows, 1:], 1, -1)),
        )
    arrays = part("plain", *(np.moveaxis(values, 1, -1 if order == "channels_last" else 1) for values in (x, y)))
    shale("train", field_job(*arrays.values(), order), "--out", "plain")
    shale("predict", "plain/model.safetensors", "--features", arrays["features"], "--out", "want.npy")
    want = np.moveaxis(np.load("want.npy"), -1 if order == "channels_last" else 1, 1)

    named = [{"file": "?.nc", "variables": names} for names in (["p", "t", "wind", "terrain"], ["rain", "flux"])]
    job = field_job(*named, order, layout="domain")
    shale("train", job, "--out", "run", "--set", "data.stream=true", ranks=3)
    np.testing.assert_allclose(read_tensors(MODEL)["0.weight"], read_tensors("plain/model.safetensors")["0.weight"])
    assert re.search(r"\n  rain .*\n  flux\[0\] ", shale("evaluate", MODEL, job).stdout)
    shale("predict", MODEL, "--features", "[ab].nc", "--out", "out.nc", "--layout", "domain", ranks=4)
    with netCDF4.Dataset("out.nc") as file:
        assert file["flux"].dimensions == ("time", "y", "x", "part") and file["rain"].dimensions == ("time", "y", "x")
        assert (file["rain"].units, file["rain"].coordinates, file["time"].ncattrs()) == ("mm", "lat", ["units"])
        np.testing.assert_allclose(file["rain"][:], want[:, 0], 1e-9)
        np.testing.assert_allclose(file["flux"][:], np.moveaxis(want[:, 1:], 1, -1), 1e-9)
        np.testing.assert_array_equal(file["time"][:], np.arange(5))
        np.testing.assert_array_equal(file["lat"][:], x[0, 0])

    named[0]["variables"] = ["t", "p", "wind", "terrain"]
    saying = "list the variables as [p, t, wind, terrain]"
    shale.refuses("train", field_job(*named, order), "--weights", MODEL, "--out", "tuned", saying=saying)


def test_plain_variables_are_columns(shale):
    x, y = RANDOM.normal(size=(6, 4)), RANDOM.normal(size=(6, 4))
    levels = {
        "t": ("case level", x[:, 1:]),
        "heating": ("case level", y[:, :3]),
        "level": ("level", np.int32([9, 5, 1])),
    }
    write("columns.nc", sun=("case", x[:, 0]), rain=("case", y[:, 3]), **levels)
    features, targets = ({"file": "columns.nc", "variables": names} for names in (["sun", "t"], ["heating", "rain"]))
    job = write_job(data={"train": {"features": features, "targets": targets}}, model=[dense(4)], loss="mse")
    shale("train", job, "--out", "run")
    shale("predict", MODEL, "--features", "columns.nc", "--out", "out.nc", ranks=4)
    weights = read_tensors(MODEL)
    with netCDF4.Dataset("out.nc") as file:
        assert file["heating"].dimensions == ("case", "level") and file["level"][:].tolist() == [9, 5, 1]
        got = np.column_stack([file["heating"][:], file["rain"][:]])
        np.testing.assert_allclose(got, x @ weights["0.weight"].T + weights["0.bias"], 1e-12)

    table = write_table("table.csv", ["a", "sample", "b/c"], *x.T[:3])
    job = write_job(data={"train": {"table": table, "target": ["sample", "b/c"]}}, model=[dense(2)], loss="mse")
    shale("train", job, "--out", "run", "--force")
    shale("predict", MODEL, "--features", table, "--out", "out.nc")
    weights = read_tensors(MODEL)
    with netCDF4.Dataset("out.nc") as file:
        got = np.column_stack([file["sample"][:], file["b_c"][:]])
        np.testing.assert_allclose(got, x[:, :1] @ weights["0.weight"].T + weights["0.bias"], 1e-12)


def test_a_forecast_starts_at_the_last_time_of_its_history(shale):
    states = RANDOM.normal(size=(2, 5, 3, 4))
    path = write("runs.nc", u=("member time y x", states), time=("time", np.int32([0, 6, 12, 18, 24])))
    keys = {"inputs": {"input": {"field": "scalar"}}, "model": [dense(1)], "loss": "mse"}
    shale("train", write_job(data={"train": {"series": f"{path}:u"}, "history": 2}, **keys), "--out", "run")
    for out in ("out.nc", "out.npy"):
        shale("predict", MODEL, "--features", path, "--steps", 3, "--out", out, ranks=3 if out == "out.nc" else 1)
    with netCDF4.Dataset("out.nc") as file:
        assert file["u"].dimensions == ("member", "time", "step", "y", "x")
        assert (file["time"][:].tolist(), file["step"][:].tolist()) == ([6, 12, 18, 24], [1, 2, 3])
        np.testing.assert_array_equal(file["u"][:].reshape(8, 3, 3, 4), np.load("out.npy"))
    one_run = write("run.nc", u=("time y x", states[0]))
    shale.refuses("train", write_job(data={"train": {"series": one_run}}, **keys), saying="give `runs: false`")


def test_masked_cells_are_written_as_missing(shale):
    sea = np.arange(20).reshape(4, 5) % 3 > 0
    states = np.where(sea, RANDOM.normal(size=(5, 4, 5)), np.nan)
    path = write("ocean.nc", u=("time y x", states), sea=("y x", np.int8(sea)))
    data = {"train": {"series": f"{path}:u", "runs": False}, "history": 2, "mask": f"{path}:sea"}
    model = [{"type": "conv", "channels": 1, "kernel": 3, "padding": "same"}]
    job = write_job(inputs={"input": {"field": "scalar"}}, model=model, loss="mse", layout="domain", data=data)
    shale("train", job, "--out", "run")
    for out, ranks in (("out.nc", 3), ("out.npy", 1)):
        shale("predict", MODEL, "--features", path, "--mask", data["mask"], "--steps", 3, "--out", out, ranks=ranks)
    with netCDF4.Dataset("out.nc") as file:
        forecast = file["u"][:]
    np.testing.assert_array_equal(forecast.mask, np.broadcast_to(~sea, (4, 3, 4, 5)))
    np.testing.assert_array_equal(forecast.data[..., sea], np.load("out.npy")[..., sea])


def test_weights_and_one_sample_come_from_the_same_file(shale):
    a, b, x = RANDOM.normal(size=(3, 2)), RANDOM.normal(size=2), RANDOM.normal(size=3)
    path = write("net.nc", A=("i o", a), b=("o", b), x=("i", x), u=("n", x[:2]), v=("n", x[1:]), w=("n", b))
    job = write_job(
        data=None, model=[dense(2, weights={"weight": {"file": "net.nc:A", "transpose": True}, "bias": "net.nc:b"})]
    )
    shale("predict", job, "--features", "net.nc:x", "--out", "out.npy", ranks=2)
    np.testing.assert_allclose(np.load("out.npy"), [x @ a + b], 1e-12)
    shale("predict", job, "--features", path, "--variables", "w,u,v", "--out", "out.npy")
    np.testing.assert_allclose(np.load("out.npy"), np.column_stack([b, x[:2], x[1:]]) @ a + b, 1e-12)


def limit_files():
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (12 << 20, 12 << 20))


def test_an_output_appears_whole_or_not_at_all(shale):
    np.save("small.npy", np.arange(6).reshape(2, 3))
    np.save("large.npy", np.zeros((2, 1 << 20)))
    shale("apply", "a", "small.npy", "--out", "out.nc", ranks=3)
    options = {"preexec_fn": limit_files, "restore_signals": False, "status": 1}
    shale.refuses("apply", "a", "large.npy", "--out", "out.nc", saying="out.nc: cannot write", **options)
    assert sorted(path.name for path in Path().iterdir()) == ["large.npy", "out.nc", "small.npy"]
    np.testing.assert_array_equal(read(shale, "out.nc"), np.arange(6).reshape(2, 3))


@pytest.mark.usefixtures("unsanitized")
def test_the_forecast_example_beats_persistence(shale):
    run(sys.executable, "-B", ROOT / "examples/forecast/make_runs.py", "data")
    Path("job.yaml").write_text((ROOT / "examples/forecast/job.yaml").read_text())
    shale("train", "job.yaml", "--out", "run", "--set", "epochs=2", "--set", "data.rollout=1")
    scores = read_summary("run")["rollout"]
    assert scores["channels"] == ["temperature", "salinity"]
    assert np.all(np.array(scores["rmse"]) < 0.5 * np.array(scores["persistence"]))
