"""Graph jobs: files, partitions, snapshots, generated graphs and predictions."""

import gzip
import importlib.util
import json
import struct
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from cli.jobs import cross_entropy, read_metrics, read_summary, read_tensors, write_job, write_table

NODES = 40
RANDOM = np.random.default_rng(6)
EDGES = np.array(sorted(RANDOM.integers(0, NODES - 2, (120, 2)).tolist(), key=lambda edge: edge[1]))
FEATURES = np.float32(RANDOM.normal(size=(NODES, 5)) * (RANDOM.random((NODES, 5)) < 0.5))
LABELS = RANDOM.integers(0, 3, NODES)
SPLIT = np.array(["train", "Val", "TEST", "none"])[np.arange(NODES) % 4]
GCN = [{"type": "dropout", "p": 0.2}, {"type": "gcn", "units": 3}]
EDGE_NETWORK = [
    {"type": "gather", "name": "ends"},
    {"type": "concat", "inputs": ["ends", "edge_input"]},
    {"type": "dense", "units": 2, "activation": "tanh"},
    {"type": "scatter"},
]


def array(name, values):
    np.save(name, values)
    return name


def column(name, values):
    return write_table(name, None, values)


def market(name, shape, rows, columns, *values):
    banner = f"%%MatrixMarket matrix coordinate {'real' if values else 'pattern'} general\n{shape} {len(rows)}"
    return write_table(name, [banner], rows + 1, columns + 1, *values, separator=" ")


def sparse_features():
    places = FEATURES.nonzero()
    return market("x.mtx", f"{NODES} 5", *places, FEATURES[places].tolist())


def graph_job(model=GCN, **data):
    usual = {
        "edges": write_table("edges.txt", ["# source target"], *EDGES.T, separator="\t"),
        "features": array("x.npy", FEATURES),
        "targets": column("y.txt", LABELS),
        "split": column("split.txt", SPLIT),
    }
    return write_job(data=usual | data, model=model, batch=None)


def train(shale, job, *flags, ranks=1):
    shale("train", job, "--out", "run", "--force", *flags, ranks=ranks)
    return [line["train_loss"] for line in read_metrics("run")] + [read_summary("run")["test_loss"]]


def alike(expected):
    return pytest.approx(expected, rel=1e-10)


def test_scores_and_predictions_follow_the_formula(shale):
    job = graph_job(edges=write_table("from1.csv", ["from", "to"], *(EDGES.T + 1)), first_node=1, undirected=True)
    test_loss = train(shale, job, ranks=2)[-1]
    shale("predict", "run/model.safetensors", "--features", "x.npy", "--edges", "from1.csv", "--out", "out.npy")
    adjacency = np.eye(NODES)
    adjacency[tuple(EDGES.T)] = adjacency[tuple(EDGES.T[::-1])] = 1
    roots, weights = np.sqrt(adjacency.sum(1)), read_tensors("run/model.safetensors")
    logits = adjacency / np.outer(roots, roots) @ FEATURES @ weights["1.lin.weight"].T + weights["1.bias"]
    assert np.load("out.npy") == alike(logits)
    assert test_loss == alike(cross_entropy(logits, LABELS)[SPLIT == "TEST"].mean())
    assert read_summary("run")["samples"] == {"train": 10, "valid": 10, "test": 10}


def ogb_files():
    def packed(name, values, style):
        with gzip.open(name, "wt") as file:
            np.savetxt(file, values, style, ",")
        return name

    parts = {"train": "train", "valid": "Val", "test": "TEST"}
    return {
        "edges": packed("edge.csv.gz", EDGES, "%d"),
        "features": packed("node-feat.csv.gz", FEATURES, "%.17g"),
        "targets": packed("node-label.csv.gz", np.where(SPLIT == "none", np.nan, LABELS), "%g"),
        "split": {key: packed(f"{key}.csv.gz", np.flatnonzero(word == SPLIT), "%d") for key, word in parts.items()},
    }


def roc_files(sources=EDGES[:, 0], cut=0):
    ends = np.cumsum(np.bincount(EDGES[:, 1], minlength=NODES))
    content = struct.pack(f"<IQ{NODES}Q{len(EDGES)}I", NODES, len(EDGES), *ends, *sources)
    Path("g.add_self_edge.lux").write_bytes(content[: len(content) - cut])
    FEATURES.tofile("g.feats.bin")
    return {"edges": "g.add_self_edge.lux", "features": "g.feats.bin", "split": column("g.mask", SPLIT)}


def test_every_format_gives_the_same_run(shale):
    expected = train(shale, graph_job(normalize="max"))
    owners = column("owners.txt", np.arange(NODES) % 3)
    for ranks, data in [
        (1, {"edges": array("down.npy", np.int32(EDGES))}),
        (3, {"edges": array("across.npy", EDGES.T.copy()), "features": sparse_features(), "partition": owners}),
        (1, {"edges": market("edges.mtx", f"{NODES} {NODES}", *EDGES.T)}),
        (3, ogb_files() | {"partition": owners}),
        (2, roc_files()),
    ]:
        assert train(shale, graph_job(normalize="max", **data), ranks=ranks) == alike(expected), data


def test_the_conversion_script_writes_what_the_examples_read(shale):
    spec = importlib.util.spec_from_file_location("convert", shale.root / "examples/cora/convert.py")
    convert = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(convert)
    masks = {"train_mask": SPLIT == "train", "val_mask": SPLIT == "Val", "test_mask": SPLIT == "TEST"}
    convert.write(SimpleNamespace(x=FEATURES, y=LABELS, edge_index=EDGES.T, **masks), Path("data"))
    for name in ("gcn.yaml", "gat.yaml"):
        Path(name).write_text((shale.root / "examples/cora" / name).read_text())
        losses = train(shale, name, "--set", "epochs=60")
        assert np.mean(losses[-11:-1]) < 0.9 * losses[0]


def test_the_mesh_example_learns(shale):
    train(shale, shale.root / "examples/mesh.yaml", "--set", "data.size=216", "--set", "epochs=5")
    assert read_summary("run")["test_r2"] > 0.96  # the unchanged field scores about 0.9


def test_partition_writes_a_file_that_trains_the_same(shale):
    job = write_job(data={"generate": "mesh", "size": 512, "features": 4, "classes": 3}, model=GCN, batch=None)
    shale("partition", job, "--parts", 3, "--out", "one.txt")
    shale("partition", job, "--parts", 3, "--out", "two.npy", ranks=2)
    owners = np.loadtxt("one.txt", int)
    assert np.array_equal(owners, np.load("two.npy"))
    assert np.bincount(owners) == pytest.approx([512 / 3] * 3, rel=0.1)
    assert train(shale, job, "--set", "data.partition=one.txt", ranks=3) == alike(train(shale, job))
    shale.refuses("train", job, "--out", "other", "--set", "data.partition=one.txt", saying=["one.txt:", "1 parts"])


def test_a_skewed_graph_is_the_same_on_any_ranks(shale):
    data = {"generate": "skewed", "size": 300, "features": 4, "classes": 3, "degree": 5, "undirected": False}
    job = write_job(data=data, model=GCN, batch=None)
    assert train(shale, job, ranks=3) == alike(train(shale, job))


def test_bytes_follow_the_cut(shale):
    def bytes_of_an_epoch(side):
        job = write_job(data={"generate": "mesh", "size": side**3, "classes": 3}, model=GCN, batch=None)
        return json.loads(shale("bench", "train", job, "--repeats", 1, "--json", ranks=2).stdout)["bytes"]["max"]

    # One plane of three float64 features, forward and backward.
    assert bytes_of_an_epoch(20) - bytes_of_an_epoch(10) == (20**2 - 10**2) * 3 * 8 * 2


def test_snapshots_train_resume_and_predict(shale):
    random = np.random.default_rng(1)
    x, y, lengths = random.normal(size=(5, NODES, 3)), random.normal(size=(5, NODES, 2)), random.normal(size=120)
    data = {
        "edges": array("edges.npy", EDGES[::-1]),
        "edge_features": array("lengths.npy", lengths),
        "train": {"features": array("x.npy", x), "targets": array("y.npy", y)},
        "test": {"features": array("tx.npy", x[:2]), "targets": array("ty.npy", y[:2])},
        "normalize": "standard",
        "normalize_targets": "standard",
    }
    job = write_job(data=data, model=EDGE_NETWORK, loss="mse", batch=None)
    expected = train(shale, job)
    assert read_summary("run")["steps"] == 15
    owners = column("owners.txt", np.arange(NODES) % 2)
    train(shale, job, "--set", "epochs=2", "--set", f"data.partition={owners}", ranks=2)
    shale("train", job, "--out", "run", "--resume")
    assert [line["train_loss"] for line in read_metrics("run")] == alike(expected[:-1])

    files = ["--features", "tx.npy", "--edges", "edges.npy", "--out", "out.npy"]
    shale.refuses("predict", "run/model.safetensors", *files, saying="--edge-features")
    shale("predict", "run/model.safetensors", *files, "--edge-features", "lengths.npy", ranks=3)
    assert np.load("out.npy").shape == (2, NODES, 2)
    assert read_summary("run")["test_rmse"] == alike(np.sqrt(np.mean((np.load("out.npy") - y[:2]) ** 2)))


def with_edge(edge):
    return {"edges": write_table("bad.txt", ["# a comment"], *np.vstack([EDGES, edge]).T, separator=" ")}


REFUSALS = {
    "absent node": (lambda: with_edge([3, NODES]), ["bad.txt:122", "no node 40", "first_node"]),
    "negative node": (lambda: with_edge([-1, 3]), ["bad.txt:122", "no node -1"]),
    "empty file": (lambda: {"edges": column("bad.txt", [])}, ["bad.txt", "is empty"]),
    "short lux": (lambda: roc_files(cut=1), ["g.add_self_edge.lux", "120 edges"]),
    "lux source": (lambda: roc_files(EDGES[:, 0] + NODES), ["edge 1", "no node"]),
    "split word": (lambda: {"split": column("bad.txt", [*SPLIT[:-1], "tset"])}, ["bad.txt:40", "tset"]),
    "no training": (lambda: {"split": column("bad.txt", ["test"] * NODES)}, ["bad.txt", "no node is for training"]),
    "listed twice": (
        lambda: {"split": {"train": column("a.txt", [1, 2]), "test": column("b.txt", [3, 2])}},
        ["b.txt:2", "train list"],
    ),
    "few targets": (lambda: {"targets": column("bad.txt", LABELS[1:])}, ["bad.txt", "39", "40"]),
    "merged edges": (lambda: {"undirected": True, "edge_features": array("e.npy", np.ones(120))}, ["undirected"]),
}


@pytest.mark.parametrize("name", REFUSALS)
def test_bad_data_are_refused(shale, name):
    change, words = REFUSALS[name]
    shale.refuses("train", graph_job(**change()), "--out", "run", saying=words, ranks=2 if "node" in name else 1)


def test_features_are_matched_by_name(shale):
    columns = dict(zip("abcde", FEATURES.T))
    tables = [write_table(f"{order}.csv", order, *map(columns.get, order)) for order in ("abcde", "edacb")]
    train(shale, graph_job(features=tables[0], split={"file": column("parts.txt", SPLIT), "header": False}))
    for table in tables:
        shale("predict", "run/model.safetensors", "--features", table, "--edges", "edges.txt", "--out", f"{table}.npy")
    assert np.array_equal(*(np.load(f"{table}.npy") for table in tables))
