"""Jobs with several inputs and outputs."""

import csv

import numpy as np
import pytest
from jobs import cross_entropy, dense, read_summary, read_tensors, write_job, write_table
from numpy.testing import assert_allclose

MODEL = "run/model.safetensors"
RANDOM = np.random.default_rng(3)
STRAIN, STATE, STRESS = RANDOM.normal(size=(24, 2)) * 50, RANDOM.normal(size=(24, 1)), RANDOM.normal(size=(24, 2)) + 9
REGIME = np.arange(24) % 2
WORDS = np.array(["elastic", "plastic"])[REGIME]
LAYERS = [
    {"type": "concat", "inputs": ["strain", "state"]},
    dense(4, "tanh", name="trunk"),
    dense(2, name="stress"),
    dense(2, name="regime", inputs=["trunk"]),
]


def table(path="all.csv", order=range(6)):
    header, columns = ["e1", "e2", "t", "s1", "s2", "kind"], [*STRAIN.T, *STATE.T, *STRESS.T, WORDS]
    return write_table(path, [header[i] for i in order], *(columns[i] for i in order))


def from_table():
    columns, target = {"strain": ["e1", "e2"], "state": "t"}, {"stress": ["s1", "s2"], "regime": "kind"}
    return {
        "train": {"table": table(), "columns": columns, "target": target},
        "test": {"table": table("test.csv", [5, 2, 4, 1, 3, 0])},
    }


def from_files():
    np.savez("all.npz", strain=STRAIN, state=STATE, stress=STRESS, regime=REGIME)
    files = {
        "features": {name: f"all.npz:{name}" for name in ("strain", "state")},
        "targets": {name: f"all.npz:{name}" for name in ("stress", "regime")},
    }
    return {"train": files, "test": files}


def two_headed(data, **keys):
    scaling = {"normalize": {"strain": "standard"}, "normalize_targets": {"stress": "standard"}}
    loss = {"regime": "cross_entropy", "stress": "mse"}
    return write_job(**{"data": data | scaling, "model": LAYERS, "outputs": ["stress", "regime"], "loss": loss} | keys)


def expected():
    w = read_tensors(MODEL)
    x = np.hstack([(STRAIN - STRAIN.mean(0)) / STRAIN.std(0), STATE])
    trunk = np.tanh(x @ w["trunk.weight"].T + w["trunk.bias"])
    scaled, logits = (trunk @ w[f"{name}.weight"].T + w[f"{name}.bias"] for name in ("stress", "regime"))
    stress = scaled * STRESS.std(0) + STRESS.mean(0)
    return stress, logits, (((stress - STRESS) / STRESS.std(0)) ** 2).mean() + cross_entropy(logits, REGIME).mean()


def test_one_table_serves_all_inputs_and_outputs(shale):
    shale("train", two_headed(from_table()), "--out", "run", ranks=2)
    stress, logits, loss = expected()
    assert read_summary("run")["test_loss"] == pytest.approx(loss, rel=1e-10)
    rows = [line.split() for line in shale("evaluate", MODEL, "job.yaml").stdout.splitlines()[2:]]
    assert [row[0] for row in rows] == ["stress", "s1", "s2", "regime", "all"]
    assert float(rows[-1][1]) == pytest.approx(loss, rel=1e-5)

    outputs = ["--output", "stress=stress.npy", "--out", "regime.csv", "--probabilities"]
    shale("predict", MODEL, "--features", "test.csv", *outputs, ranks=3)
    assert_allclose(np.load("stress.npy"), stress, rtol=1e-10)
    with open("regime.csv") as file:
        plastic = [float(row["plastic"]) for row in csv.DictReader(file)]
    assert_allclose(plastic, 1 / (1 + np.exp(logits[:, 0] - logits[:, 1])), rtol=1e-10)


def test_files_train_as_the_table_does_and_resume(shale):
    shale("train", two_headed(from_table()), "--out", "table")
    job = two_headed(from_files(), loss=["mse", "cross_entropy"])
    shale("train", job, "--out", "run", "--set", "epochs=2", ranks=3)
    shale("train", job, "--out", "run", "--resume", ranks=2)
    assert read_summary("run")["test_loss"] == pytest.approx(read_summary("table")["test_loss"], rel=1e-9)

    inputs = ["--input", "state=all.npz:state", "--input", "strain=all.npz:strain"]
    shale("predict", MODEL, *inputs, "--output", "regime=logits.npy")
    assert_allclose(np.load("logits.npy"), expected()[1], rtol=1e-10)
    shale.refuses("predict", MODEL, *inputs, "--out", "y.npy", saying="--output stress=y.npy")
    shale.refuses("predict", MODEL, *inputs[:2], "--output", "regime=y.npy", saying="'strain' has no file")
    shale.refuses("predict", MODEL, *inputs, "--output", "stres=y.npy", saying="did you mean 'stress'")


def test_variances_are_predicted_in_the_targets_units(shale):
    data = {"train": {"table": table(), "columns": ["t"], "target": "s1"}, "normalize_targets": "standard"}
    shale("train", write_job(data=data, model=[dense(2, "softplus")], loss="gaussian_nll"), "--out", "run")
    shale("predict", MODEL, "--features", "all.csv", "--out", "y.csv")
    w, got, target = read_tensors(MODEL), np.genfromtxt("y.csv", delimiter=",", names=True), STRESS[:, 0]
    mean, variance = np.log1p(np.exp(STATE @ w["0.weight"].T + w["0.bias"])).T
    assert_allclose(got["s1"], mean * target.std() + target.mean(), rtol=1e-10)
    assert_allclose(got["s1_variance"], variance * target.var(), rtol=1e-10)


@pytest.mark.parametrize(
    "change, words",
    [
        ("loss={stress: mse}", "regime"),
        ("loss=[mse, mse, mse]", "2 outputs"),
        ("outputs=[stress, regme]", "regime"),
        ("data.train.target=s1", "must say what 'stress' gets"),
        ("data.train.columns.state=s1", "has another use"),
        ("data.normalize={strian: standard}", "did you mean 'strain'"),
    ],
)
def test_names_that_do_not_agree_are_refused(shale, change, words):
    shale.refuses("train", two_headed(from_table()), "--set", change, saying=words, ranks=2)
