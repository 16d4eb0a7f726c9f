"""ONNX files, against NumPy."""

import math
from pathlib import Path

import numpy as np
import pytest
from jobs import part, read_metrics, read_record, read_tensors, write_job

from support.onnx_files import END, Graph, field


@pytest.fixture
def draw():
    generator = np.random.default_rng(0)
    return lambda *shape: generator.normal(size=shape)


def predict(shale, model, x, *flags, **options):
    np.save("x.npy", x)
    path = model.save() if isinstance(model, Graph) else model
    assert shale("predict", path, "--features", "x.npy", "--out", "y.npy", *flags, **options).stderr == ""
    return np.load("y.npy")


def check(got, want):
    assert got.shape == np.shape(want)
    np.testing.assert_allclose(got, want, rtol=1e-9, atol=1e-11)


def layers(shale):
    rows = shale("info", "m.onnx").stdout.split("\n\n")[1].splitlines()[2:-1]
    return [tuple(row.split()[:2]) for row in rows]


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def standardize(x, axes, epsilon):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)


def convolve(x, w, mode):
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)], mode)
    return np.einsum("ncyxij,ocij->noyx", np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3)), w)


def test_dense_layers_with_constants_and_spelled_out_functions(shale, draw):
    mean, w, b, scale, shift, v, x = draw(4), draw(4, 6), draw(6), draw(6), draw(6), draw(3, 6), draw(5, 4)
    g = Graph("float64", opset=13, x=(1, 4))
    h = g.Add(g.store(b, "body.0.bias"), g.MatMul(g.Sub("x", mean), w))
    h = g.Mul(g.Mul(h, g.Add(g.Erf(g.Div(h, math.sqrt(2))), 1.0)), 0.5)
    centred = g.Sub(h, g.ReduceMean(h, axes=[-1]))
    h = g.Div(centred, g.Sqrt(g.Add(g.ReduceMean(g.Pow(centred, 2.0), axes=[-1]), 0.25)))
    h = g.Gemm(g.Add(g.Mul(h, g.store(scale, "norm.weight")), shift), g.store(v, "head.weight"), transB=1)

    want = (x - mean) @ w + b
    want = want * (1 + np.vectorize(math.erf)(want / math.sqrt(2))) / 2
    check(predict(shale, g, x, "--layout", "element", ranks=2), (standardize(want, 1, 0.25) * scale + shift) @ v.T)
    assert layers(shale)[2:] == [("body.0", "dense"), ("norm", "layer_norm"), ("head", "dense")]


def test_entrywise_operators_reductions_and_moves(shale, draw):
    x, slopes, matrix = draw(5, 2, 3, 4), draw(2, 1, 1), draw(3, 2)
    g = Graph("float64", x=(None, 2, 3, 4))
    size = g.Concat(g.Shape("x", end=1), [-1], axis=0)
    pooled = g.ReduceMax("x", [2], keepdims=0)
    cases = [
        (g.Clip("x", -0.5, 0.25), x.clip(-0.5, 0.25)),
        (g.HardSwish("x"), x * (x / 6 + 0.5).clip(0, 1)),
        (g.Celu("x", alpha=0.5), np.where(x > 0, x, np.expm1(2 * x) / 2)),
        (g.PRelu("x", slopes), np.where(x > 0, x, slopes * x)),
        (g.Where(g.Less("x", 0.0), g.Neg("x"), 2.0), np.where(x < 0, -x, 2)),
        (g.Softmax("x", axis=2), np.exp(x) / np.exp(x).sum(2, keepdims=True)),
        (g.Sub("x", g.ReduceMax("x", [1])), x - x.max(1, keepdims=True)),
        (g.Mul("x", g.ReduceL2("x", [-1])), x * np.sqrt((x * x).sum(-1, keepdims=True))),
        (g.ReduceLogSumExp("x", [1, 3]), np.log(np.exp(x).sum((1, 3)))),
        (g.Cast(g.ArgMin("x", axis=3), to=11), x.argmin(3)),
        (g.Einsum("x", matrix, equation="...yx,yo->...xo"), np.einsum("...yx,yo->...xo", x, matrix)),
        (g.Conv(g.Reshape("x", [-1, 3, 4]), matrix.T[:, :, None]), np.einsum("ntcx,co->ntox", x, matrix)),
        (g.CumSum("x", 2), x.cumsum(2)),
        (g.CumSum("x", -1, exclusive=1, reverse=1), x.sum(3, keepdims=True) - x.cumsum(3)),
        (g.Where(g.IsInf(g.Div(1.0, g.Relu("x"))), 5.0, "x"), np.where(x > 0, x, 5)),
        (g.MatMul("x", g.Transpose(g.ReduceMax("x", [2]), perm=[0, 1, 3, 2])), x @ x.max(2)[..., None]),
        (g.Einsum(pooled, "x", equation="...x,...yx->...y"), np.einsum("ncx,ncyx->ncy", x.max(2), x)),
        (g.Einsum("x", pooled, equation="ncyx,ncx->nxy"), np.einsum("ncyx,ncx->nxy", x, x.max(2))),
        (g.GlobalAveragePool("x"), x.mean((2, 3))),
        (g.Transpose("x", perm=[0, 3, 1, 2]), x.transpose(0, 3, 1, 2)),
        (g.Slice("x", [1, -1], [END, -END], [2, 3], [1, -2]), x[:, :, 1:, ::-2]),
        (g.Gather("x", [3, 0, 1], axis=3), x[..., [3, 0, 1]]),
        (g.Tile("x", [1, 1, 2, 1]), np.tile(x, [1, 1, 2, 1])),
        (g.Pad("x", [0, 0, 1, 0, 0, 0, 0, 2], 1.5), np.pad(x, [(0, 0), (0, 0), (1, 0), (0, 2)], constant_values=1.5)),
        (g.MaxPool("x", kernel_shape=[1, 2], pads=[0, 0, 0, 1]), np.maximum(x, x[..., [1, 2, 3, 3]])),
        (g.Resize("x", "", "", [2, 2, 6, 4]), x.repeat(2, 2)),
        (
            g.DepthToSpace(g.Concat("x", "x", g.Neg("x"), g.Abs("x"), axis=1), blocksize=2),
            np.stack([x, x, -x, abs(x)], 1).reshape(5, 2, 2, 2, 3, 4).transpose(0, 3, 4, 1, 5, 2),
        ),
    ]
    g.Concat(*[g.Reshape(name, size) for name, _ in cases], axis=1)
    check(predict(shale, g, x, ranks=2), np.concatenate([want.reshape(5, -1) for _, want in cases], 1))


def closure(draw, spelling, grid=(6, 4)):
    """A circular convolution, a group norm and SiLU."""
    w, scale, shift = draw(4, 2, 3, 3), draw(4, 1, 1), draw(4, 1, 1)
    g, x = Graph("float64", x=(2, 2, *grid)), "x"
    if spelling == "old":
        for axis in (2, 3):
            x = g.Concat(g.Slice(x, [-1], [END], [axis]), x, g.Slice(x, [0], [1], [axis]), axis=axis)
        x = g.Conv(x, g.store(w, "conv.weight"))
        groups = g.InstanceNormalization(g.Reshape(x, [0, 2, -1]), [1.0, 1.0], [0.0, 0.0], epsilon=0.5)
        x = g.Add(g.Mul(g.Reshape(groups, g.Shape(x)), g.store(scale, "norm.weight")), shift)
    else:
        x = g.Conv(g.Pad(x, [0, 0, 1, 1] * 2, mode="wrap"), g.store(w, "conv.weight"))
        x = g.GroupNormalization(x, g.store(scale.ravel(), "norm.weight"), shift.ravel(), num_groups=2, epsilon=0.5)
    g.Mul(x, g.Sigmoid(x))

    def forward(x):
        y = convolve(x, w, "wrap")
        y = standardize(y.reshape(len(y), 2, -1), 2, 0.5).reshape(y.shape) * scale + shift
        return y * sigmoid(y)

    return g, forward


@pytest.mark.parametrize("spelling", ["old", "new"])
def test_circular_padding_and_group_norm_on_another_grid(shale, draw, spelling):
    g, forward = closure(draw, spelling)
    x = draw(3, 2, 5, 7)
    check(predict(shale, g, x, "--layout", "domain", ranks=3), forward(x))
    assert layers(shale) == [("conv", "conv"), ("norm", "group_norm")]
    assert "'input' is taken as a field, channels_first" in shale("info", "m.onnx").stdout


@pytest.mark.parametrize("mode, want", [("SAME_UPPER", [1, 10, 102, 20]), ("SAME_LOWER", [10, 102, 20, 200])])
def test_same_modes_of_a_transposed_convolution(shale, mode, want):
    g = Graph(x=(1, 1, 2))
    g.ConvTranspose("x", [[[1.0, 10, 100]]], strides=[2], auto_pad=mode)
    check(predict(shale, g, [[[1.0, 2]]]), [[want]])


def recur(kind, x, w, r, b, h=0, c=0, last_cell=False):
    """One direction, with ONNX's order of gates."""
    h = h + np.zeros((len(x), r.shape[1]))
    steps = []
    for t in range(x.shape[1]):
        own, state = x[:, t] @ w.T + b[: len(w)], h @ r.T + b[len(w) :]
        gates = np.split(own + state, len(w) // h.shape[1], 1)
        if kind == "LSTM":
            c = sigmoid(gates[2]) * c + sigmoid(gates[0]) * np.tanh(gates[3])
            h = sigmoid(gates[1]) * np.tanh(c)
        elif kind == "GRU":
            new = np.tanh(np.split(own, 3, 1)[2] + sigmoid(gates[1]) * np.split(state, 3, 1)[2])
            h = new + sigmoid(gates[0]) * (h - new)
        else:
            h = np.tanh(gates[0])
        steps.append(h)
    return c if last_cell else np.stack(steps, 1)


@pytest.mark.parametrize("kind, gates", [("LSTM", 4), ("GRU", 3), ("RNN", 1)])
def test_recurrences_of_both_directions_with_lengths(shale, draw, kind, gates):
    table, w, r, b = draw(7, 3), draw(2, 2 * gates, 3), draw(2, 2 * gates, 2), draw(2, 4 * gates)
    g = Graph("int64", ids=(None, None))
    g.dtype = "float64"
    x = g.Transpose(g.Gather(table, "ids"), perm=[1, 0, 2])
    zeros = g.ConstantOfShape(g.Concat([2], g.Shape("ids", end=1), [2], axis=0))
    keys = {"direction": "bidirectional", "outputs": ["y", "h"]} | ({"linear_before_reset": 1} if kind == "GRU" else {})
    steps, last = getattr(g, kind)(x, w, r, b, "", zeros, **keys)
    g.Concat(g.Gather(last, -2), g.Gather(last, -1), g.Gather(g.ReduceSum(steps, [0], keepdims=0), 1), axis=1)

    ids, lengths, want = np.arange(15).reshape(3, 5) % 7, [5, 2, 3], []
    for row, length in zip(ids, lengths):
        x = table[row[None, :length]]
        forth, back = recur(kind, x, w[0], r[0], b[0])[0], recur(kind, x[:, ::-1], w[1], r[1], b[1])[0]
        want.append(np.concatenate([forth[-1], back[-1], back.sum(0)]))
    np.save("lengths.npy", lengths)
    check(predict(shale, g, ids, "--lengths", "lengths.npy"), want)


@pytest.mark.parametrize("kind, gates, states", [("LSTM", 4, "hc"), ("LSTM", 4, "c"), ("GRU", 3, "h"), ("RNN", 1, "h")])
def test_recurrences_from_computed_and_constant_states(shale, draw, kind, gates, states):
    w, r, b, mixer, c, x = (
        draw(*s) for s in [(2, 2 * gates, 3), (2, 2 * gates, 2), (2, 4 * gates), (3, 4), (2, 1, 2), (5, 4, 3)]
    )
    g = Graph("float64", x=(2, 4, 3))
    h = g.Transpose(g.Reshape(g.MatMul(g.Gather("x", 0, axis=1), mixer), [-1, 2, 2]), perm=[1, 0, 2])
    firsts = [h if "h" in states else "", *[g.Expand(c, [2, 2, 2])] * ("c" in states)]
    keys = {"direction": "bidirectional"} | ({"linear_before_reset": 1} if kind == "GRU" else {})
    g.Transpose(getattr(g, kind)(g.Transpose("x", perm=[1, 0, 2]), w, r, b, "", *firsts, **keys), perm=[2, 1, 0, 3])

    h = (x[:, 0] @ mixer).reshape(5, 2, 2) * ("h" in states)
    forth = recur(kind, x, w[0], r[0], b[0], h[:, 0], c[0])
    back = recur(kind, x[:, ::-1], w[1], r[1], b[1], h[:, 1], c[1])[:, ::-1]
    check(predict(shale, g, x, "--layout", "domain", ranks=3), np.stack([forth, back], 1))


def test_a_decoder_starts_from_the_last_states_and_cells_of_an_encoder(shale, draw):
    x, levels = draw(5, 4, 3), [[draw(2, 8, 3), draw(2, 8, 2), draw(2, 16)] for _ in range(2)]
    g = Graph("float64", x=(2, 4, 3))
    steps = g.Transpose("x", perm=[1, 0, 2])
    _, h, c = g.LSTM(steps, *levels[0], direction="bidirectional", outputs=["y", "h", "c"])
    y, _, _ = g.LSTM(steps, *levels[1], "", h, c, direction="bidirectional", outputs=["y2", "h2", "c2"])
    g.Transpose(y, perm=[2, 1, 0, 3])

    want = []
    for direction, order in enumerate([slice(None), slice(None, None, -1)]):
        encoder, decoder = ([x[:, order], *(weight[direction] for weight in level)] for level in levels)
        ends = recur("LSTM", *encoder)[:, -1], recur("LSTM", *encoder, last_cell=True)
        want.append(recur("LSTM", *decoder, *ends)[:, order])
    check(predict(shale, g, x, ranks=2), np.stack(want, 1))
    assert [kind for _, kind in layers(shale)].count("lstm") == 2


def test_indices_into_two_axes_as_an_uneven_adaptive_pool_has_them(shale, draw):
    g, x = Graph("float64", x=(2, 3, 40, 38)), draw(5, 3, 40, 38)
    rows, columns = np.array([[0], [13], [26]]) + np.arange(14), np.array([[-38], [12], [24]]) + np.arange(14)
    places = np.stack(np.broadcast_arrays(rows[:, :, None, None], columns), -1)
    picked = g.GatherND(g.Transpose("x", perm=[2, 3, 0, 1]), places)
    g.ReduceMean(g.Transpose(picked, perm=[4, 5, 0, 1, 2, 3]), [-3, -1], keepdims=0)
    check(predict(shale, g, x), x[:, :, rows[:, :, None, None], columns].mean((-3, -1)))


@pytest.mark.parametrize(
    ("places", "saying"),
    [([[0, 3]], "outside an axis of 3"), ([[1, 0], [0, 0]], "mix the samples"), ([[0, 0, 0]], "do not suit")],
)
def test_other_indices_into_two_axes_are_refused(shale, places, saying):
    g = Graph("float64", x=(2, 3))
    g.GatherND("x", np.array(places))
    shale.refuses("info", g.save(), saying=saying)


@pytest.mark.parametrize("batch", [2, None])
def test_a_gather_of_all_entries_only_reshapes_and_a_scattered_one_has_a_limit(shale, draw, batch):
    def write(step):
        g = Graph("float64", x=(batch, 1100))
        places = np.arange(2200) if batch else g.Range(np.int64(0), g.Size("x"), np.int64(1))
        same = g.Gather(g.Reshape("x", [-1]), g.Reshape(places, [-1, 1100]))
        g.Neg(g.Gather(same, np.arange(1, 1100)[::step], axis=1))
        return g.save()

    x = draw(3, 1100)
    check(predict(shale, write(1), x), -x[:, 1:])
    shale.refuses("info", write(-1), saying="more runs than the limit of 1024")


def test_several_inputs_and_outputs_keep_their_names(shale, draw):
    u, p, w = draw(3, 4, 2), draw(3, 1), draw(3, 2)
    g = Graph("float64", **{"u": (None, 4, 2), 'a "p"': (None, 1)})
    joined = g.Concat("u", g.Expand(g.Unsqueeze('a "p"', [1]), [1, 4, 1]), axis=2)
    g.outputs = g.MatMul(joined, w, outputs=["flux"]) + g.ReduceMin("flux", [1], keepdims=0, outputs=["least"])
    np.savez("in.npz", u=u, p=p)
    files = ["--input", "u=in.npz:u", "--input", "a__p_=in.npz:p", "--output", "flux=f.npy", "--output", "least=l.npy"]
    shale("predict", g.save(), *files)
    check(np.load("f.npy"), u @ w[:2] + p[:, None] * w[2])
    check(np.load("l.npy"), np.load("f.npy").min(1))


def test_weights_train_and_constants_do_not(shale, draw):
    w, b, scale, x, y = draw(3, 3), draw(3), draw(3), draw(6, 3), draw(6, 3)
    g = Graph("float64", x=(2, 3))
    tied = g.store(w, "step.weight"), g.store(b, "step.bias")
    g.Mul(g.Gemm(g.Gemm("x", *tied, transB=1), *tied, transB=1), g.store(scale, "scale"))
    keys = {"loss": "mse", "optimizer": {"type": "sgd", "lr": 0.1}, "epochs": 1, "dtype": None}
    shale("train", write_job(model=g.save(), data={"train": part("train", x, y)}, **keys), "--out", "run")

    hidden = x @ w.T + b
    slope = 2 * ((hidden @ w.T + b) * scale - y) * scale / y.size
    stored = read_tensors("run/model.safetensors")
    check(stored.pop("step.weight"), w - 0.1 * (slope.T @ hidden + (slope @ w).T @ x))
    check(stored.pop("step.bias"), b - 0.1 * (slope + slope @ w).sum(0))
    check(np.array(list(stored.values())), [scale])


def test_a_job_evaluates_resumes_and_leaves_a_model_that_stands_alone(shale, draw):
    g, forward = closure(draw, "old", grid=(None, None))
    Path("net").mkdir()
    g.save("net/m.onnx", side_file="m.data")
    x, y = 3 + draw(6, 2, 6, 4), draw(6, 4, 6, 4)
    np.savez("net/all.npz", x=x, y=y)
    data = {"train": {"features": "all.npz:x", "targets": "all.npz:y"}, "normalize": "standard"}
    job = write_job("net/job.yaml", model="m.onnx", data=data, loss="mse", epochs=2, reproducible=True)
    loss = np.mean((forward(standardize(x, (0, 2, 3), 0)) - y) ** 2)
    assert f"{loss:.4g}"[:4] in shale("evaluate", "net/m.onnx", job).stdout

    shale("train", job, "--out", "whole")
    shale("train", job, "--out", "parts", "--set", "epochs=1", "--set", "layout=domain", ranks=2)
    shale("train", job, "--out", "parts", "--resume")
    assert read_metrics("whole")[0]["train_loss"] == pytest.approx(loss)
    assert Path("parts/model.safetensors").read_bytes() == Path("whole/model.safetensors").read_bytes()
    assert read_record("whole/model.safetensors")["model"]["inputs"][0]["shape"] == [2, 6, 4]

    Path("net/m.onnx").unlink()
    assert np.mean((predict(shale, "whole/model.safetensors", x) - y) ** 2) < loss


def test_what_counts_cells_fixes_the_grid(shale, draw):
    def write(length):
        g = Graph("float64", x=(None, 2, length))
        g.Div(g.Conv("x", np.ones((1, 2, 1))), g.Cast(g.Gather(g.Shape("x"), 2), to=11))
        return g.save()

    x = draw(3, 2, 5)
    check(predict(shale, write(None), x), x.sum(1, keepdims=True) / 5)
    shale.refuses("info", "m.onnx", saying=["'n4' (Div)", "leaves open", "inputs: {input: SHAPE}"])
    shale.refuses("predict", write(4), "--features", "x.npy", "--out", "y.npy", saying="takes only the 4")


@pytest.mark.parametrize("spelling", ["roll", "tail", "pool"])
def test_a_size_that_an_exporter_may_have_written_fixes_the_grid(shale, draw, spelling):
    g, x = Graph("float64", x=(None, 2, 6)), draw(3, 2, 6)
    y = g.Conv("x", np.eye(2)[:, :, None])
    if spelling == "pool":
        g.MaxPool(y, kernel_shape=[6], strides=[6])
    elif spelling == "roll":
        g.Concat(g.Slice(y, [4], [6], [2]), g.Slice(y, [0], [4], [2]), axis=2)
    else:
        g.Slice(y, [4], [END], [2])
    want = {"roll": np.roll(x, 2, 2), "tail": x[..., 4:], "pool": x.max(2, keepdims=True)}[spelling]
    check(predict(shale, g, x), want)
    np.save("x.npy", draw(3, 2, 9))
    shale.refuses("predict", "m.onnx", "--features", "x.npy", "--out", "y.npy", saying="takes only the 6")


@pytest.mark.parametrize("seed", range(4))
def test_assignments_to_slices(shale, seed):
    generator = np.random.default_rng(seed)
    x = generator.normal(size=(5, 4, 3, 6))
    g, want, y = Graph("float64", x=(2, 4, 3, 6)), x.copy(), "x"
    for _ in range(3):
        lists = [generator.permutation(size)[: generator.integers(1, size + 1)] for size in (4, 3, 6)]
        lists = lists[: generator.integers(1, 4)]
        updates = g.Exp("x")
        for axis, places in enumerate(lists):
            updates = g.Gather(updates, places[::-1].tolist(), axis=axis + 1)
        y = g.ScatterND(y, np.stack(np.meshgrid([0, 1], *lists, indexing="ij"), -1), updates)
        want[np.ix_(range(5), *lists)] = np.exp(x)[np.ix_(range(5), *[places[::-1] for places in lists])]
    g.ScatterElements(y, np.full((2, 4, 1, 6), -1), np.full((2, 4, 1, 6), 7.0), axis=2)
    want[:, :, -1] = 7
    check(predict(shale, g, x, ranks=1 + seed % 2), want)


def test_an_assignment_may_number_the_samples_of_an_open_batch(shale, draw):
    g, x = Graph("float64", x=(None, 3)), draw(5, 3)
    samples = g.Unsqueeze(g.Range(np.int64(0), g.Gather(g.Shape("x"), 0), np.int64(1)), [1])
    rows = g.Concat(samples, g.Add(g.Mul(samples, [0]), [2]), axis=1)
    g.ScatterND("x", rows, g.Neg(g.Gather("x", 0, axis=1)))
    check(predict(shale, g, x), np.c_[x[:, :2], -x[:, 0]])


@pytest.mark.parametrize(
    ("rows", "saying"),
    [([[0, 1], [1, 2]], "not those of a slice"), ([[0, 1]], "mix the samples"), ([[0, 3], [1, 3]], "outside an axis")],
)
def test_other_assignments_are_refused(shale, rows, saying):
    g = Graph("float64", x=(2, 3))
    g.ScatterND("x", np.array(rows), np.zeros(len(rows)))
    shale.refuses("info", g.save(), saying=saying)


def test_a_job_freezes_layers_and_names_the_channels(shale, draw):
    first, second, bias, x = draw(3, 3), draw(3, 3), draw(3), draw(6, 4, 3)
    g = Graph("float64", x=(2, 4, 3))
    matrix, shift = g.store(second, "anonymous"), g.store(bias, "step.bias")
    y = g.Add(g.MatMul("x", first), g.store(draw(3), "encoder.0.bias"))
    for name in (matrix, g.Identity(matrix)):
        y = g.Add(g.MatMul(y, name), shift)
    keys = {"model": g.save(), "loss": "mse", "data": {"train": part("train", x, x), "normalize": "standard"}}
    shale("train", write_job(frozen=["encoder"], inputs={"input": {"field": "channels_first"}}, **keys), "--out", "run")

    stored = read_tensors("run/model.safetensors")
    assert set(stored) == {"encoder.0.weight", "encoder.0.bias", "step.weight", "step.bias"}
    check(stored["encoder.0.weight"], first.T)
    assert not np.allclose(stored["step.weight"], second.T)
    check(np.array(read_record("run/model.safetensors")["normalization"]["input"]["mean"]), x.mean((0, 2)))
    shale.refuses("train", write_job(frozen="encode", **keys), saying="has no layer 'encode'", ranks=2)
    shale.refuses("train", write_job(frozen=["0"]), saying="frozen lists layers of an ONNX file")


def test_all_refusals_come_in_one_message(shale, draw):
    g = Graph(x=(None, 3, 2))
    g.TopK(g.TopK("x", [1]), [1])
    g.Resize("n1", "", [1.0, 1, 2], mode="cubic")
    g.GRU(g.Transpose("x", perm=[1, 0, 2]), draw(1, 3, 2), draw(1, 3, 1))
    g.ReduceMean("x", [0])
    g.Relu("x", **{"lea\nk": 1})
    g.MatMul("x", g.Transpose("x", perm=[0, 2, 1]))
    saying = [
        "'n8' (MatMul): a product of two computed matrices",
        "'n0' (TopK, and 1 more)",
        "'n2' (Resize): its mode is 'cubic'",
        "'n4' (GRU): its linear_before_reset is '0'",
        "'n5' (ReduceMean): it reduces over the samples",
        "'n6' (Relu): its attribute 'lea k'",
    ]
    shale.refuses("info", g.save(), saying=saying, ranks=2)


def test_a_side_file_must_lie_beside_the_model(shale, draw):
    g = Graph(x=(1, 2))
    g.MatMul("x", draw(2, 2))
    Path("net").mkdir()
    shale.refuses("info", g.save("net/m.onnx", side_file="../w.data"), saying="not beside the model")
    Path("net/w.data").symlink_to("../w.data")
    Path("net/m.onnx").write_bytes(g.model("w.data"))
    shale.refuses("info", "net/m.onnx", saying="not beside the model")
    Path("net/w.data").unlink()
    Path("net/w.data").write_bytes(bytes(15))
    shale.refuses("info", "net/m.onnx", saying="past the end of the side file")


def nested(depth):
    g = Graph(prefix=f"level{depth}", x=(1, 2))
    g.If(True, then_branch=nested(depth - 1)) if depth else g.Relu("x")
    return g


def with_vast_weights():
    g = Graph(x=(1, 2))
    g.MatMul("x", g.ConstantOfShape([2, 2**30]))
    return g.model()


@pytest.mark.parametrize(
    "content, saying",
    [
        (lambda: nested(0).model()[:-9], "damaged or cut short"),
        (lambda: nested(0).model() + field(8, field(2, 9)), "opset 9"),
        (lambda: nested(9).model(), "limit of 8 nested branches"),
        (lambda: field(7, field(1, b"") * 2_000_000), "past the limit of 12 times its size"),
        (with_vast_weights, "constants to compute are past the limit"),
    ],
)
def test_damaged_files_and_limits(shale, content, saying):
    Path("m.onnx").write_bytes(content())
    shale.refuses("info", "m.onnx", saying=["m.onnx", saying])
