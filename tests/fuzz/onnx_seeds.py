"""First inputs for the ONNX importer: small graphs that between them have most of its operators."""

import numpy as np

from support.onnx_files import END, Graph


def ramp(*shape):
    return np.arange(np.prod(shape)).reshape(shape) / 7


def dense():
    g = Graph(x=(None, 4))
    x = g.Gemm(g.Div(g.Sub("x", ramp(4)), 2.0), ramp(3, 4), ramp(3), transB=1)
    a, b = g.Split(g.LayerNormalization(g.Elu(x, alpha=0.5), ramp(3)), [1, 2], axis=1, outputs=["a", "b"])
    g.Softmax(g.Concat(g.Clip(a, 0.0, 1.0), g.MatMul(b, ramp(2, 2)), g.Gather(x, [2, 0], axis=1), axis=1))
    return g


def grids():
    g = Graph(x=(1, 2, None, 4))
    x = g.Conv(g.Pad("x", [0, 0, 1, 1, 0, 0, 1, 1], mode="wrap"), ramp(4, 1, 3, 3), ramp(4), group=2)
    x = g.Reshape(g.InstanceNormalization(g.Reshape(x, [0, 2, -1]), [1.0, 1.0], [0.0, 0.0]), g.Shape(x))
    x = g.Resize(g.MaxPool(g.Mul(x, ramp(4, 1, 1)), kernel_shape=[2, 2], strides=[2, 2]), "", [1.0, 1, 2, 2])
    x = g.Concat(g.Slice(x, [-1], [END], [2]), x, axis=2)
    g.GlobalAveragePool(g.ConvTranspose(g.DepthToSpace(x, blocksize=2), ramp(1, 1, 2, 2), pads=[0, 1, 1, 0]))
    return g


def sequences():
    g = Graph(x=(2, 3))
    x = g.Transpose(g.Gather(ramp(5, 2), g.Cast("x", to=7)), perm=[1, 0, 2])
    zeros = g.ConstantOfShape(g.Concat([2], g.Shape("x", end=1), [1], axis=0))
    weights = ramp(2, 4, 2), ramp(2, 4, 1), ramp(2, 8)
    steps, last, cells = g.LSTM(x, *weights, "", zeros, direction="bidirectional", outputs=["y", "h", "c"])
    last = g.Add(last, cells)
    g.Flatten(g.Transpose(g.Add(g.ReduceMax(steps, [0], keepdims=0), last), perm=[1, 0, 2]))
    return g


def shapes():
    g, branch = Graph(x=(2, 2, 3)), Graph(prefix="inner")
    x = g.Tile(g.Expand(g.Unsqueeze("x", [1]), [1, 2, 1, 1]), [1, 1, 2, 1])
    branch.Squeeze(branch.ReduceMean(x, [1]), [1])
    x = g.If(g.Equal(g.Constant(value_int=1), 1), then_branch=branch, else_branch=branch)
    x = g.Einsum(g.Conv(g.Reshape(x, [-1, 2, 3]), ramp(2, 2, 1)), ramp(3, 3), equation="...i,ij->...j")
    x = g.Reshape(g.Sub(x, g.ReduceLogSumExp(x, [1])), [2, 4, 3])
    picked = g.GatherND(g.Transpose(x, perm=[1, 2, 0]), [[[0, 1]], [[3, -1]], [[2, 2]], [[1, 0]]])
    x = g.Add(x, g.Transpose(picked, perm=[2, 0, 1]))
    g.BatchNormalization(g.Where(g.Less(x, g.Range(0.0, 3.0, 1.0)), x, 0.0), *[ramp(4)] * 4)
    return g


ONNX_SEEDS = [make().model() for make in (dense, grids, sequences, shapes)]
