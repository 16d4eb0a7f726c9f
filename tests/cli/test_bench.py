"""The matrix cases of shale bench, and its report."""

import json
import statistics

import pytest

SMALL = ["--rows", 40, "--cols", 24, "--warmup", 1, "--repeats", 4]


@pytest.mark.parametrize(
    ("case", "sent"),
    [
        (["apply", "tanh(a * b + c) * 1e-3", "--dtype", "float64"], 0),
        (["redistribute", "--from", "column", "--to", "row"], 20 * 12 * 4),
        (["transpose"], 20 * 12 * 4),
        (["matmul", "--inner", 8], 40 * 4 * 4),
    ],
)
def test_report(shale, case, sent):
    report = json.loads(shale("bench", *case, *SMALL, "--json", ranks=2).stdout)
    assert (report["case"], report["ranks"], report["rows"], report["cols"]) == (case[0], 2, 40, 24)
    assert report["checked"] is True
    assert len(report["repeats"]) == 4
    assert report["seconds"] == statistics.median(report["repeats"])
    assert sent <= report["bytes"]["max"] <= sent + 64  # and the agreements
    compute = report["phases"]["compute"]
    assert 0 < compute["min"] <= compute["mean"] <= compute["max"]


def test_text_report(shale):
    lines = dict(line.split(maxsplit=1) for line in shale("bench", "apply", "exp(a)", *SMALL).stdout.splitlines())
    assert float(lines["seconds"]) > 0
    assert lines["expression"] == "exp(a)"


@pytest.mark.parametrize(
    ("arguments", "saying"),
    [
        (["invert"], "'invert'"),
        (["apply"], "an expression"),
        (["apply", "sigmod(a)", *SMALL], "sigmoid"),
        (["redistribute", "--from", "row"], "--to"),
        (["transpose", "--inner", 3], "--inner"),
        (["matmul", "--rows", 0], "--rows"),
    ],
)
def test_bad_usage(shale, arguments, saying):
    shale.refuses("bench", *arguments, saying=saying)
