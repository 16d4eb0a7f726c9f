"""Writes small ONNX files, field by field."""

import struct
from pathlib import Path

import numpy as np

TYPES = {"float32": 1, "int32": 6, "int64": 7, "bool": 9, "float16": 10, "float64": 11}
END = 2**63 - 1


def varint(number):
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number >> 7)


def field(number, value):
    if isinstance(value, list):
        return b"".join(field(number, item) for item in value)
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    if isinstance(value, float):
        return varint(number << 3 | 5) + struct.pack("<f", value)
    content = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(content)) + content


def tensor(name, values, side_file=None, offset=0):
    head = field(1, list(values.shape)) + field(2, TYPES[values.dtype.name]) + field(8, name)
    if side_file is None:
        return head + field(9, values.tobytes())
    place = {"location": side_file, "offset": str(offset), "length": str(values.nbytes)}
    return head + field(13, [field(1, key) + field(2, value) for key, value in place.items()]) + field(14, 1)


def attribute(name, value):
    if isinstance(value, np.ndarray):
        return field(1, name) + field(5, tensor("", value)) + field(20, 4)
    if isinstance(value, Graph):
        return field(1, name) + field(6, value.encode()) + field(20, 5)
    listed = isinstance(value, list)
    kind = [float, int, str].index(type(value[0] if listed else value))
    return field(1, name) + field(kind + (7 if listed else 2), value) + field(20, kind + (6 if listed else 1))


def end(name, shape=(), dtype="float32"):
    """An extent of None is left open."""
    axes = [field(2, "open") if extent is None else field(1, extent) for extent in shape]
    return field(1, name) + field(2, field(1, field(1, TYPES[dtype]) + field(2, field(1, axes))))


class Graph:
    """graph.Relu(x) adds a node and returns its output's name. An input that is no name becomes a stored tensor."""

    def __init__(self, dtype="float32", opset=21, prefix="", **inputs):
        self.dtype, self.opset, self.prefix = dtype, opset, prefix
        self.inputs = [end(name, shape, dtype) for name, shape in inputs.items()]
        self.nodes, self.stored, self.outputs = [], {}, []

    def store(self, values, name=None):
        values = np.asarray(values)
        name = name or f"{self.prefix}stored{len(self.stored)}"
        self.stored[name] = values.astype(self.dtype) if values.dtype.kind == "f" else values
        return name

    def __getattr__(self, kind):
        def add(*inputs, outputs=None, **attributes):
            name = f"{self.prefix}n{len(self.nodes)}"
            given = [item if isinstance(item, str) else self.store(item) for item in inputs]
            made = outputs or [name]
            listed = [attribute(key, value) for key, value in attributes.items()]
            self.nodes.append(field(1, given) + field(2, made) + field(3, name) + field(4, kind) + field(5, listed))
            self.outputs = made[:1]
            return made if outputs else name

        return add

    def encode(self, side_file=None):
        offsets = np.cumsum([0] + [values.nbytes for values in self.stored.values()]).tolist()
        stored = [tensor(*item, side_file, offset) for item, offset in zip(self.stored.items(), offsets)]
        outputs = [end(name) for name in self.outputs]
        return field(1, self.nodes) + field(5, stored) + field(11, self.inputs) + field(12, outputs)

    def model(self, side_file=None):
        return field(1, 10) + field(7, self.encode(side_file)) + field(8, field(2, self.opset))

    def save(self, path="m.onnx", side_file=None):
        Path(path).write_bytes(self.model(side_file))
        if side_file:
            (Path(path).parent / side_file).write_bytes(b"".join(values.tobytes() for values in self.stored.values()))
        return path
