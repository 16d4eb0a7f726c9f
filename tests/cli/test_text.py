"""Tables, labels and edge lists as other tools write them, from training to predictions."""

import unicodedata
from pathlib import Path

import numpy as np
import pytest

from cli.jobs import dense, read_metrics, samples, write_job, write_table

NODES = 12
RANDOM = np.random.default_rng(3)
SOURCES, TARGETS = RANDOM.integers(0, NODES, (2, 30))
WEIGHTS = RANDOM.integers(1, 16, 30) / 4
GCN = [{"type": "gcn", "units": 2}]
EDGE_NETWORK = [
    {"type": "gather", "name": "ends"},
    {"type": "concat", "inputs": ["ends", "edge_input"]},
    dense(2, "tanh"),
    {"type": "scatter"},
]


def warnings(result):
    return [line for line in result.stderr.splitlines() if line.startswith("shale: warning:")]


def assert_warned(result, words):
    """Of that once; or of nothing, if the words are None."""
    found = [line for line in warnings(result) if words is None or words in line]
    assert len(found) == (words is not None), result.stderr


def train(shale, job, warning=None, ranks=1):
    assert_warned(shale("train", job, "--out", "run", "--force", ranks=ranks), warning)
    return [line["train_loss"] for line in read_metrics("run")]


def predict(shale, features, *flags, model="run/model.safetensors", warning=None, ranks=1):
    assert_warned(shale("predict", model, "--features", features, "--out", "out.npy", *flags, ranks=ranks), warning)
    return np.load("out.npy")


def alike(expected):
    return pytest.approx(expected, rel=1e-10)


def edge_list(top, row, name="edges.txt"):
    edges = zip(SOURCES.tolist(), TARGETS.tolist(), WEIGHTS.tolist())
    rows = [row.format(i=i, s=s, t=t, w=w, s1=s + 1, t1=t + 1) for i, (s, t, w) in enumerate(edges)]
    Path(name).write_text("\n".join([top, *rows] if top else rows) + "\n")
    return name


def market():
    return edge_list(f"%%MatrixMarket matrix coordinate real general\n{NODES} {NODES} 30", "{s1} {t1} {w}", "edges.mtx")


def graph_job(edges, model=GCN, **keys):
    features, labels = samples(NODES, 3, 2)
    np.save("x.npy", features)
    np.save("y.npy", labels)
    np.save("w.npy", WEIGHTS)
    data = {
        "edges": edges,
        "features": "x.npy",
        "targets": "y.npy",
        "split": write_table("s.txt", None, ["train"] * NODES),
    }
    return write_job(data=data | keys, model=model, batch=None)


def plain():
    return edge_list("", "{s} {t}", "plain.txt")


def test_the_names_of_an_edge_list_are_heeded(shale):
    train(shale, graph_job(plain()))
    expected = predict(shale, "x.npy", "--edges", "plain.txt")
    for top, row, warning in [
        ("target,source", "{t},{s}", None),
        ("dst_id;src_id", "{t};{s}", None),
        ("# ToNodeId\tFromNodeId", "{t}\t{s}", None),
        (",Receivers,Senders", "{i},{t},{s}", None),
        (":END_ID,:START_ID", "{t},{s}", None),
        ("# edges from", "{s} {t}", None),
        ("node1,node2", "{s},{t}", None),
        ("to,paper", "{t},{s}", "from 'paper' to 'to'"),
        ("head,tail", "{s},{t}", "from 'head' to 'tail'"),
        ("from,source", "{s},{t}", "from 'from' to 'source'"),
        ("id,target,source", "{i},{t},{s}", "passed over: 'id'"),
        ("a,b,target", "{s},{t},x", "from 'a' to 'b'"),
        ("", "{s} {t} {{}}", None),
        ("", "{s} {t} {{'color': 'red, dark'}}", "attributes other than 'weight'"),
        ("", "{s} {t} {{'weight': {w}}}", "no layer reads edge_input"),
        ("", "{s} {t} {w}", "no layer reads edge_input"),
        ("# Undirected graph: g.txt", "{s} {t}", "undirected: true"),
        ("Source,Target,Type", "{s},{t},Undirected", "undirected: true"),
        ("% asym unweighted", "{s} {t}", "first_node: 1"),
    ]:
        assert np.array_equal(predict(shale, "x.npy", "--edges", edge_list(top, row), warning=warning), expected), top


def test_further_columns_are_edge_features(shale):
    expected = train(shale, graph_job(plain(), EDGE_NETWORK, edge_features="w.npy"))
    outputs = predict(shale, "x.npy", "--edges", "plain.txt", "--edge-features", "w.npy")
    for top, row, warning, ranks in [
        ("", "{s} {t} {w}", None, 3),
        ("weight,target,source", "{w},{t},{s}", None, 1),
        ("", "{s} {t} {{'weight': np.float64({w})}}", None, 1),
        ("", "{s},{t},{{'a': (1, 'weight'), 'weight': {w}}}", "attributes other", 2),
        ("Source,Target,Type,Id,Label,Weight", "{s},{t},Directed,{i},,{w}", "'Type', 'Id', 'Label'", 1),
    ]:
        assert train(shale, graph_job(edge_list(top, row), EDGE_NETWORK), warning, ranks) == alike(expected), row
        assert predict(shale, "x.npy", "--edges", "edges.txt", warning=warning) == alike(outputs)
    assert predict(shale, "x.npy", "--edges", market(), ranks=2) == alike(outputs)
    weights = ("--weights", "run/model.safetensors")
    result = shale("predict", "job.yaml", *weights, "--features", "x.npy", "--edges", "edges.mtx", "--out", "out.npy")
    assert np.load("out.npy") == alike(outputs), result.stderr
    files = ("--features", "x.npy", "--edges", "plain.txt", "--out", "out.npy")
    shale.refuses("predict", "run/model.safetensors", *files, saying="further columns")


def test_an_edge_without_a_weight_has_one(shale):
    Path("some.txt").write_text("0 1 {}\n" * 400 + "2 3 {'weight': 2.5}\n")
    Path("all.txt").write_text("0 1 1\n" * 400 + "2 3 2.5\n")
    assert train(shale, graph_job("some.txt", EDGE_NETWORK), ranks=2) == alike(
        train(shale, graph_job("all.txt", EDGE_NETWORK))
    )


def test_values_that_cannot_serve_are_passed_over(shale):
    weighted = edge_list("", "{s} {t} {w}")
    expected = train(shale, graph_job(plain(), undirected=True))
    assert train(shale, graph_job(weighted, undirected=True), "`undirected` adds and merges") == expected
    expected = train(shale, graph_job(plain(), EDGE_NETWORK, edge_features="w.npy"))
    assert (
        train(shale, graph_job(edge_list("", "{s} {t} 7"), EDGE_NETWORK, edge_features="w.npy"), "given too")
        == expected
    )

    train(shale, graph_job(plain()))
    model, outputs = Path("run/model.safetensors").read_bytes(), predict(shale, "x.npy", "--edges", "plain.txt")
    train(shale, graph_job(market()), "its value is passed over")
    assert Path("run/model.safetensors").read_bytes() == model
    shale("train", graph_job(weighted), "--out", "run", "--force")
    assert np.array_equal(predict(shale, "x.npy", "--edges", "plain.txt"), outputs)


def test_other_ways_to_write_a_graph_are_not_misread(shale):
    for values, words in [([SOURCES, TARGETS], "a row of sources"), (np.eye(NODES), "adjacency matrix")]:
        np.savetxt("edges.txt", values)
        shale.refuses("train", graph_job("edges.txt"), "--out", "run", saying=words)
    job = graph_job(edge_list("source,src,target", "{s},{s},{t}"))
    shale.refuses("train", job, "--out", "run", saying="several columns are named as an edge's source")
    numbered = write_table("edges.txt", None, range(9), SOURCES, TARGETS)
    train(shale, graph_job(numbered), "the first column counts the rows")


def test_a_list_of_only_comments_has_no_edges(shale):
    Path("none.txt").write_text("#source target\n")
    Path("blank.txt").write_text("# no edges\n")
    assert train(shale, graph_job("none.txt")) == train(shale, graph_job("blank.txt"))


def table_job(labels, ids=None, **keys):
    features, _ = samples(len(labels), 2, 2)
    table = write_table(
        "t.csv", ["id", "é", "b", "y"], ids or [f"r{i}" for i in range(len(labels))], *features.T, labels
    )
    return write_job(data={"train": {"table": table, "target": "y", "id": "id"}} | keys)


def test_odd_ids_and_classes_come_back_whole_and_harmless(shale):
    ids = ["r1", "#2", "%3", "//4", "=1+1", "-5"]
    job = table_job(["+B1", "@x", "-"] * 2, ids)
    alone = shale("train", job, "--out", "run")
    assert_warned(alone, "t.csv:3: this line starts like a comment (as do 2 more)")
    assert warnings(shale("train", job, "--out", "run", "--force", ranks=4)) == warnings(alone)

    command = ("predict", "run/model.safetensors", "--features", "t.csv", "--out", "out.csv")
    assert_warned(shale(*command, ranks=2), "an apostrophe")
    guarded = Path("out.csv").read_text()
    assert guarded.startswith("id,class,'+B1,-,'@x\n")
    assert [line.split(",")[0].strip('"') for line in guarded.splitlines()[1:]] == [*ids[:4], "'=1+1", "-5"]
    assert "apostrophe" not in shale(*command, "--verbatim").stderr
    assert Path("out.csv").read_text() == guarded.replace("'", "")


def test_names_match_in_any_unicode_form(shale):
    expected = train(shale, table_job(["été", "hiver", "mai"] * 2))
    outputs = predict(shale, "t.csv")
    job = table_job(["été", "hiver", "mai", unicodedata.normalize("NFD", "été"), "hiver", "mai"])
    assert train(shale, job, ranks=2) == alike(expected)
    rows = [line.split(",") for line in unicodedata.normalize("NFD", Path("t.csv").read_text()).splitlines()]
    assert predict(shale, write_table("other.csv", None, *reversed(list(zip(*rows))))) == alike(outputs)


def test_doubtful_classes_are_told_of(shale):
    train(shale, table_job(["cat", "dog", "Cat"] * 2), "'Cat' and 'cat' are taken for two classes")
    train(shale, table_job(["cat", "dog", "NA"] * 2), "'NA' is taken for a class")
    train(shale, table_job(["cat", "Cat", "NA"] * 2, classes=["cat", "Cat", "NA"]))
    train(shale, table_job(["cat", "dog"] * 2, classes=["cat", "dog", "cat"]), "lists 'cat' twice")


@pytest.mark.parametrize("name", ["y.txt", "y.npy"])
def test_labels_from_one_are_told_of_classes(shale, name):
    features, labels = samples()
    np.save("x.npy", features)
    save = np.save if name.endswith(".npy") else np.savetxt
    data = {"train": {"features": "x.npy", "targets": name}}
    save(name, labels)
    expected = train(shale, write_job(data=data))
    if name.endswith(".npy"):  # where they can be ids, the classes only name them
        assert train(shale, write_job(data=data | {"classes": [1, 2, 3]})) == expected
    save(name, labels + 1)
    shale.refuses("train", write_job(data=data), "--out", "run", "--force", saying=["label 3", "classes: [1, 2, 3]"])
    assert train(shale, write_job(data=data | {"classes": [1, 2, 3]}), ranks=2) == alike(expected)
    shale("predict", "run/model.safetensors", "--features", "x.npy", "--out", "out.csv")
    assert Path("out.csv").read_text().startswith("class,1,2,3\n")


def test_names_in_a_comment_are_matched(shale):
    features, labels = samples(9, 2)
    np.savetxt("t.txt", np.column_stack([features, labels]), header="a b y")
    np.savetxt("turned.txt", np.column_stack([labels, features[:, ::-1]]), header="y b a")
    np.savetxt("noted.txt", features, header="step 10")
    train(shale, write_job(data={"train": {"table": "t.txt", "target": "y"}, "valid": {"table": "turned.txt"}}))
    assert np.array_equal(predict(shale, "turned.txt"), predict(shale, "t.txt"))
    assert np.array_equal(predict(shale, "noted.txt"), predict(shale, "t.txt"))


def test_a_wide_table_is_matched_in_reverse(shale):
    """A search through all names for each would pass the time-out."""
    values = RANDOM.integers(0, 9, (2, 150_000))
    names = [f"feature{j}" for j in range(values.shape[1])]
    for name, step in [("wide.csv", 1), ("turned.csv", -1)]:
        np.savetxt(name, values[:, ::step], "%d", ",", header=",".join(names[::step]), comments="")
    np.save("y.npy", [0, 1])
    train(shale, write_job(data={"train": {"features": "wide.csv", "targets": "y.npy"}}, model=[dense(2)], epochs=1))
    assert np.array_equal(predict(shale, "turned.csv"), predict(shale, "wide.csv"))


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_packed_array_is_read_in_reverse(shale, order):
    """Going back for each column would unpack the array as many times."""
    values = np.asarray(RANDOM.normal(size=(40, 40_000)), order=order)
    np.savez_compressed("x.npz", values)
    np.save("y.npy", np.arange(40) % 2)
    np.save("turned.npy", values[:, ::-1])
    keys = {"model": [dense(2)], "epochs": 1}
    expected = train(shale, write_job(data={"train": {"features": "turned.npy", "targets": "y.npy"}}, **keys))
    part = {"features": "x.npz", "targets": "y.npy", "columns": list(range(39_999, -1, -1))}
    assert train(shale, write_job(data={"train": part}, **keys)) == expected


def test_options_for_text_are_of_no_use_elsewhere(shale):
    train(shale, write_job())
    predict(shale, "train_x.npy", "--read", "decimal: comma", warning="decimal has no effect")
    predict(shale, "train_x.npy", "--edges", plain(), warning="the edges have no effect")
