"""Checks on the project itself: its layering, its public headers and what the libraries export."""

import re
import subprocess
import sys

import pytest

from support.built import BUILD, ROOT, run

FOLDERS = [
    "base",
    "ops",
    "device",
    "comm",
    "plan",
    "matrix",
    "field",
    "graph",
    "io",
    "tape",
    "layers",
    "model",
    "train",
    "data",
    "job",
    "cli",
]
SOURCES = sorted(path for path in (ROOT / "src").rglob("*") if path.suffix in (".c", ".h", ".cu", ".cuh"))
HEADERS = sorted((ROOT / "include/shale").glob("*.h"))
SYMBOLS = set((ROOT / "packaging/symbols.txt").read_text().split())


def code(path):
    return re.sub(r"/\*.*?\*/", "", path.read_text(), flags=re.DOTALL)


def folder(path):
    return path.resolve().relative_to(ROOT / "src").parts[0]


def symbols(library, *flags):
    lines = run("nm", "--portability", *flags, library).splitlines()
    return {line.split()[0] for line in lines if re.match(r"\w.*[^:]$", line)}  # OpenMP names its locks ".gomp..."


def test_folders_include_only_from_those_below():
    assert {folder(path) for path in SOURCES} == set(FOLDERS)
    upward = []
    for path in SOURCES:
        allowed = ["cli"] if folder(path) == "cli" else FOLDERS[: FOLDERS.index(folder(path)) + 1]
        for name in re.findall(r'#\s*include ["<](.+)[">]', code(path)):
            found = [place / name for place in (path.parent, ROOT / "src") if (place / name).is_file()]
            if found and folder(found[0]) not in allowed:
                upward.append(f"{path.relative_to(ROOT)} includes {name}")
    assert upward == []


def headers_seen_by(path, seen):
    for name in re.findall(r'#\s*include "(.+)"', code(path)):
        if name not in seen and (ROOT / "src" / name).is_file():
            seen.add(name)
            headers_seen_by(ROOT / "src" / name, seen)
    return seen


def test_jobs_and_data_see_no_members_of_models_or_trainers():
    defines = r"^struct shale_(model|layer|tensor|trainer) \{"
    members = {str(path.relative_to(ROOT / "src")) for path in SOURCES if re.search(defines, code(path), re.MULTILINE)}
    assert members == {"layers/layer.h", "model/members.h", "train/members.h"}
    assert headers_seen_by(ROOT / "src/train/step.c", set()) >= members
    outside = [path for path in SOURCES if folder(path) in ("data", "job", "cli")]
    assert [path for path in outside if headers_seen_by(path, set()) & members] == []


def test_no_test_file_is_left_out_of_the_build():
    listed = "".join(path.read_text() for path in (ROOT / "tests").rglob("meson.build"))
    lists = dict(re.findall(r"'(\w+)': (\[.*?\])", listed, re.DOTALL))
    files = [path for path in (ROOT / "tests").glob("*/test_*.*") if path.name not in listed]
    assert files
    assert [path for path in files if f"'{path.stem[5:]}'" not in lists.get(path.parent.name, "")] == []


def test_only_comm_and_main_call_mpi():
    callers = {path for path in SOURCES if re.search(r"\bMPIX?_[A-Z][a-z_0-9]+\s*\(", code(path))}
    assert {path for path in callers if folder(path) != "comm"} == {ROOT / "src/cli/main.c"}


def test_library_neither_prints_nor_exits_nor_owns_mpi():
    used = {name.split("@")[0] for name in symbols(BUILD / "src/libshale.so", "--dynamic", "--undefined-only")}
    assert "MPI_Comm_dup" in used
    forbidden = "printf puts perror stdout stderr exit _exit abort signal srand MPI_Init MPI_Init_thread MPI_Finalize"
    assert used & set(forbidden.split()) == set()


def test_library_touches_signal_handlers_only_to_put_back_what_metis_replaces():
    callers = {path for path in SOURCES if folder(path) != "cli" and re.search(r"\bsigaction\s*\(", code(path))}
    assert callers == {ROOT / "src/graph/partition.c"}


def test_umbrella_header_includes_all_that_declare_functions():
    declaring = {path.name for path in HEADERS if re.search(r"^SHALE_API\s", code(path), re.MULTILINE)}
    assert set(re.findall(r"<shale/(.+)>", code(ROOT / "include/shale/shale.h"))) == declaring


def test_reference_and_symbol_list_match_the_headers():
    check = [sys.executable, "-B", ROOT / "scripts/api/update.py", "--check"]
    assert subprocess.run(check, capture_output=True, text=True).stderr == ""


def test_every_function_says_how_ranks_call_it():
    silent = []
    for path in HEADERS:
        for comment, below in re.findall(r"^(/\*.*?\*/)\n(.*?)(?=^/\*|\Z)", path.read_text(), re.MULTILINE | re.DOTALL):
            functions = re.findall(r"^SHALE_API\s[^(]*?(\w+)\(", below, re.MULTILINE)
            silent += functions * (not re.search(r"\b(Local|Uniform|Collective)\b", comment))
    assert silent == []


def test_libraries_export_the_listed_symbols():
    assert symbols(BUILD / "src/libshale.so", "--dynamic", "--defined-only") == SYMBOLS
    assert symbols(BUILD / "packaging/libshale.a", "--extern-only", "--defined-only") == SYMBOLS


def test_every_function_has_a_fortran_binding():
    library = BUILD / "fortran/libshale_fortran.so"
    if not library.exists():
        pytest.skip("built without Fortran")
    public = set(re.findall(r"public :: (\w+)", (BUILD / "fortran/shale.f90").read_text()))
    assert SYMBOLS - public == set()
    # Fortran's shale_context_create goes through shale_context_create_fortran.
    assert SYMBOLS - symbols(library, "--dynamic", "--undefined-only") == {"shale_context_create"}


def test_links_in_the_docs_lead_somewhere():
    pages = [*ROOT.glob("*.md"), *(ROOT / "docs").glob("*.md")]
    links = [(page, link) for page in pages for link in re.findall(r"\]\(([\w./-]+)[#)]", page.read_text())]
    assert links
    assert [f"{page.name}: {link}" for page, link in links if not (page.parent / link).exists()] == []
