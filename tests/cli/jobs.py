"""Small jobs for the tests of train and predict, and the files that runs leave."""

import json
from pathlib import Path

import numpy as np

DTYPES = {"F16": "<f2", "F32": "<f4", "F64": "<f8", "I64": "<i8"}


def dense(units, activation=None, **keys):
    return {"type": "dense", "units": units, **({"activation": activation} if activation else {}), **keys}


def samples(count=40, width=5, classes=3, seed=0):
    generator = np.random.default_rng(seed)
    labels = np.arange(count) % classes
    return generator.normal(size=(count, width)) + 2 * np.eye(classes, width)[labels], labels


def part(name, features, targets):
    np.save(f"{name}_x.npy", features)
    np.save(f"{name}_y.npy", targets)
    return {"features": f"{name}_x.npy", "targets": f"{name}_y.npy"}


def write_job(path="job.yaml", **keys):
    """One key a line, in this order, so that tests know the lines. A key of None is left out."""
    job = {
        "dtype": "float64",
        "data": keys.pop("data") if "data" in keys else {"train": part("train", *samples())},
        "model": [dense(6, "tanh"), dense(3)],
        "loss": "cross_entropy",
        "optimizer": {"type": "adam", "lr": 0.05},
        "epochs": 3,
        "batch": 7,
    } | keys
    Path(path).write_text("".join(f"{key}: {json.dumps(value)}\n" for key, value in job.items() if value is not None))
    return path


def write_table(path, header, *columns, separator=","):
    rows = ([header] if header else []) + list(zip(*columns))
    Path(path).write_text("".join(separator.join(map(str, row)) + "\n" for row in rows))
    return path


def split_archive(path):
    content = Path(path).read_bytes()
    end = 8 + int.from_bytes(content[:8], "little")
    return json.loads(content[8:end]), content[end:]


def join_archive(path, header, content):
    text = json.dumps(header).encode()
    Path(path).write_bytes(len(text).to_bytes(8, "little") + text + content)
    return path


def read_tensors(path):
    header, content = split_archive(path)
    header.pop("__metadata__", None)
    return {
        name: np.frombuffer(content[slice(*entry["data_offsets"])], DTYPES[entry["dtype"]]).reshape(entry["shape"])
        for name, entry in header.items()
    }


def read_record(path):
    return json.loads(split_archive(path)[0]["__metadata__"]["shale"])


def write_tensors(path, tensors):
    header, content = {}, b""
    for name, values in tensors.items():
        dtype = next(key for key, code in DTYPES.items() if values.dtype == code)
        header[name] = {
            "dtype": dtype,
            "shape": values.shape,
            "data_offsets": [len(content), len(content) + values.nbytes],
        }
        content += values.tobytes()
    return join_archive(path, header, content)


def forward(weights, features):
    """The model that write_job gives by default."""
    hidden = np.tanh(features @ weights["0.weight"].T + weights["0.bias"])
    return hidden @ weights["1.weight"].T + weights["1.bias"]


def cross_entropy(logits, labels):
    return np.log(np.exp(logits).sum(1)) - logits[np.arange(len(labels)), labels]


def read_metrics(folder):
    return [json.loads(line) for line in Path(folder, "metrics.jsonl").read_text().splitlines()]


def read_summary(folder):
    return json.loads(Path(folder, "summary.json").read_text())
