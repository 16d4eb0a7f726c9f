"""Writes first inputs for each fuzzer: seeds.py FOLDER, with tests/ in PYTHONPATH."""

import gzip
import io
import json
import struct
import sys
from pathlib import Path

import numpy as np
from onnx_seeds import ONNX_SEEDS

VALUES = np.arange(6).reshape(2, 3)


def saved(save, *arrays, **named):
    stream = io.BytesIO()
    save(stream, *arrays, **named)
    return stream.getvalue()


def safetensors(dtype, size):
    tensor = {"dtype": dtype, "shape": [2, 3], "data_offsets": [0, 6 * size]}
    header = json.dumps({"__metadata__": {"key": "value"}, "x": tensor}).encode()
    return struct.pack("<Q", len(header)) + header + bytes(6 * size)


TABLE = 'Title\n,u,"v ""w""\nx"\n0,1.5,2\n# note\n1,4e1,-6,\n'
SEEDS = {
    "table": [
        TABLE,
        TABLE.encode("utf-16"),
        gzip.compress(TABLE.encode()),
        "a;b\r1,5;1.234,5\r",
        '"u" "v"\n"1" 1 2 # x\n',
        "cat\ndog\ncat\n",
        "0,1,2\n0.5,1.5,NA\n",
        "# a\tb\n1\t2\n",
        "id,x\n#1,2\nb,3\n% c,4\n,\nTotal,5\n",
        'TITLE = "t"\nVARIABLES = "x","u"\nZONE T="a, b" I=2 F=POINT\n0 1\n1 2\n',
        "@TYPE xy\n0.1 (1.5 0.25)\n0.2 (3*1 2)\n",
        "0 1 {}\n1 2 {'weight': 2.5}\n",
        "caf\xe9,e\u0301\n1,2\n",
    ],
    "market": [
        "%%MatrixMarket matrix coordinate real symmetric\n% note\n3 3 2\n1 1 2.5\n3 2 -1\n",
        "%%MatrixMarket matrix coordinate pattern general\n2 3 1\n1 3\n",
        "%%MatrixMarket matrix array integer skew-symmetric\n3 3\n1\n2\n3\n",
    ],
    "npy": [saved(np.save, VALUES.astype(dtype, order=order)) for dtype in ("?", ">f2", "u8", "f4") for order in "CF"],
    "npz": [saved(np.savez, x=VALUES), saved(np.savez_compressed, x=VALUES), saved(np.savez, x=VALUES, y=VALUES.T)],
    "safetensors": [safetensors("BF16", 2), safetensors("I64", 8)],
    "idx": [pack(b"\0\0\x0b\2\0\0\0\2\0\0\0\1\1\2\3\4") for pack in (bytes, gzip.compress)],
    "onnx": ONNX_SEEDS,
    "number": ["-1.5e-30", "1,234,567.25", "0.1234-100", "9007199254740993", "1.2345678901234567890123D+5", "inf"],
    "expression": ["where(a > b, tanh(a * b + 1), leaky_relu(c, 0.1)) * pow(2, -$0)", "-a - 1e-1 / (b <= c) != 2"],
    "options": [
        "lr: 0.1\nmodel:\n  - &a {type: dense, units: [1, '2']}\n  - *a\nx: {<<: *a}\n",
        "a: [1, {b: 2}]\0a.1.b\0{c: ~}",
        "separator: ';', header: true",
    ],
}

for name, seeds in SEEDS.items():
    folder = Path(sys.argv[1], name)
    folder.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds):
        (folder / f"seed-{number}").write_bytes(seed.encode() if isinstance(seed, str) else seed)
