"""Files that NumPy and Python write are read right, and they read what Shale writes."""

import gzip
import json
import struct
import zipfile

import numpy as np
import pytest

RANDOM = np.random.default_rng(0)


def read(shale, name, *flags, ranks=1):
    shale("apply", "a", name, "--out", "out.npy", *flags, ranks=ranks)
    return np.load("out.npy")


def safetensors(name, dtype, shape, data):
    header = json.dumps({name: {"dtype": dtype, "shape": shape, "data_offsets": [0, len(data)]}}).encode()
    return struct.pack("<Q", len(header)) + header + data


@pytest.mark.parametrize(
    ("stored", "wanted"),
    [("?", "i4"), ("i1", "i4"), (">u2", "i4"), ("u4", "i8"), (">i8", "i8"), ("u8", "i8"), (">f4", "f4"), (">f8", "f8")],
)
def test_every_type_is_read_exactly(shale, stored, wanted):
    values = np.frombuffer(RANDOM.bytes(300 * np.dtype(stored).itemsize), stored).reshape(100, 3)
    values = {"?": values.view("u1") > 127, "u8": values.view("u1").astype("u8") << np.uint64(54)}.get(stored, values)
    np.save("in.npy", values)
    got = read(shale, "in.npy")
    assert got.dtype == wanted
    np.testing.assert_array_equal(got, values)


def test_every_half_and_bfloat(shale):
    bits = np.arange(1 << 16, dtype="u2")
    np.save("half.npy", bits.view("f2"))
    np.testing.assert_array_equal(read(shale, "half.npy")[:, 0], bits.view("f2"))
    (shale.folder / "b.safetensors").write_bytes(safetensors("a:b", "BF16", [1 << 16], bits.tobytes()))
    np.testing.assert_array_equal(read(shale, "b.safetensors:a:b")[:, 0], (bits.astype("u4") << 16).view("f4"))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_samples_of_any_shape_and_order_in_an_archive(shale, save):
    values = RANDOM.normal(size=(4000, 2, 3, 4))
    save("all.npz", c=values, fortran=np.asfortranarray(values), words=np.array(["a"]))
    for member in ("c", "fortran"):
        np.testing.assert_array_equal(read(shale, f"all.npz:{member}", ranks=3), values.reshape(4000, 24))
    described = shale("info", "all.npz").stdout
    assert "fortran: [4000, 2, 3, 4] float64, Fortran order" in described
    shale.refuses("apply", "a", "all.npz", "--out", "out.npy", saying=["c, fortran, words", "all.npz:c"])


def test_zip64(shale, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)
    np.savez_compressed("big.npz", first=np.zeros(50), x=np.eye(9))
    assert b"PK\6\6" in (shale.folder / "big.npz").read_bytes()
    np.testing.assert_array_equal(read(shale, "big.npz:x"), np.eye(9))


def test_gzip_members_damage_and_truncation(shale):
    images = RANDOM.integers(0, 256, (700, 28, 28), dtype="u1")
    plain = b"\0\0\x08\3" + struct.pack(">3I", *images.shape) + images.tobytes()
    path = shale.folder / "images.gz"
    path.write_bytes(gzip.compress(plain[:1000]) + gzip.compress(plain[1000:]))
    np.testing.assert_array_equal(read(shale, path, ranks=3), images.reshape(700, 784))
    packed = bytearray(gzip.compress(plain))
    path.write_bytes(packed[:-100])
    shale.refuses("apply", "a", path, "--out", "out.npy", ranks=2, saying="truncated")
    packed[len(packed) // 2] ^= 1
    path.write_bytes(packed)
    shale.refuses("apply", "a", path, "--out", "out.npy", ranks=2, saying="damaged")


def test_numpy_text_both_ways(shale):
    values = RANDOM.normal(size=(3000, 7)) * 10.0 ** RANDOM.integers(-40, 40, (3000, 7))
    np.savetxt("in.txt", values, header="written by NumPy")
    shale("apply", "a", "in.txt", "--out", "out.csv.gz", ranks=3)
    np.testing.assert_array_equal(np.loadtxt("out.csv.gz", delimiter=","), values)


def test_written_safetensors_follow_the_format(shale):
    values = RANDOM.normal(size=(5, 3)).astype("f4")
    np.save("in.npy", values)
    shale("apply", "a", "in.npy", "--out", "out.safetensors", ranks=2)
    content = (shale.folder / "out.safetensors").read_bytes()
    (length,) = struct.unpack("<Q", content[:8])
    assert length % 8 == 0
    assert json.loads(content[8 : 8 + length]) == {"matrix": {"dtype": "F32", "shape": [5, 3], "data_offsets": [0, 60]}}
    assert content[8 + length :] == values.tobytes()


def test_the_same_error_at_any_rank_count(shale):
    (shale.folder / "t.csv").write_text("x;y\n" + "1,5;2\n" * 400 + "3;oops\n" + "4;5\n" * 400 + "6\n")
    command = ("apply", "a", "t.csv", "--out", "out.npy")
    alone = shale.refuses(*command, saying="t.csv:402: column 2 (y): 'oops'")
    assert shale.refuses(*command, "--layout", "element", ranks=4) == alone
    assert not list(shale.folder.glob("*out*"))


def test_a_table_is_described_and_its_columns_chosen(shale):
    (shale.folder / "t.csv").write_text(";name;Größe 🌲\n0;Ann;1,5\n1;Bo;2\n", encoding="utf-16")
    described = shale("info", "t.csv").stdout
    for fact in ("2 rows, 2 columns", "separator ';', decimal comma", "index", "column 1: Größe 🌲"):
        assert fact in described
    assert read(shale, "t.csv", "--read", "columns: [-1]").tolist() == [[1.5], [2]]


def test_other_formats_are_named(shale):
    with zipfile.ZipFile("model.pt", "w") as archive:
        archive.writestr("model/data.pkl", "")
    shale.refuses("apply", "a", "model.pt", "--out", "out.npy", saying="safetensors.torch.save_file")
    np.save("in.npy", np.eye(2))
    shale.refuses("apply", "a", "in.npy", "--out", "out.xlsx", saying=["out.xlsx", ".csv"])


def test_a_line_past_the_limit_is_refused(shale):
    (shale.folder / "t.csv.gz").write_bytes(gzip.compress(b"1\n" + b"1" * (65 << 20), 1))
    shale.refuses("apply", "a", "t.csv.gz", "--out", "out.npy", saying=["t.csv.gz:2", "64 MiB"])
