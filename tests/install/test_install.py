"""Installs the build in a temporary folder, and uses that copy as a stranger would."""

import json
import os
import platform
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from support.built import BUILD, LAUNCH, ROOT, run

EXAMPLES = ROOT / "examples"
STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """SHALE_PREFIX names a copy that is installed already."""
    if "SHALE_PREFIX" in os.environ:
        folder = ROOT / os.environ["SHALE_PREFIX"]
    else:
        folder = tmp_path_factory.mktemp("installed")
        run("meson", "install", "-C", BUILD, "--no-rebuild", "--destdir", folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PKG_CONFIG_PATH", str(next(folder.rglob("shale.pc")).parent), prepend=":")
        patch.delenv("LD_LIBRARY_PATH", raising=False)  # Meson points it at the build
        yield next(folder.rglob("bin/shale")).parents[1]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(prefix, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def flags(*arguments):
    return shlex.split(run("pkg-config", *arguments))


def numbers(text):
    return [float(word) for word in re.findall(r"\d+\.\d+(?:e[-+]\d+)?", text)]


def needs(*programs):
    return pytest.mark.skipif(not all(map(shutil.which, programs)), reason=f"needs {programs}")


def test_program_finds_the_installed_library(prefix):
    library = re.search(r"libshale\.so\.\d+ => (\S+)", run("ldd", prefix / "bin/shale"))[1]
    assert os.path.realpath(library).startswith(str(prefix.resolve()))
    assert flags("--modversion", "shale")[0] in run(LAUNCH, 0, prefix / "bin/shale", "info")


def test_man_page_has_every_command(prefix):
    commands = re.findall(r"^  ([a-z]+)  ", run(LAUNCH, 0, prefix / "bin/shale", "--help"), re.MULTILINE)
    page = (prefix / "share/man/man1/shale.1").read_text()
    assert "train" in commands
    assert [command for command in commands if f'"shale {command} "' not in page] == []


@pytest.mark.parametrize("compiler, standard", [("cc", "c11"), pytest.param("c++", "c++17", marks=needs("c++"))])
def test_each_header_compiles_alone(prefix, tmp_path, compiler, standard):
    sources = []
    for name in ["shale.h", *re.findall(r"<shale/(.+)>", (prefix / "include/shale/shale.h").read_text())]:
        sources.append(tmp_path / f"{name}.{'c' if compiler == 'cc' else 'cpp'}")
        sources[-1].write_text(f"#include <shale/{name}>\n")
    assert run(compiler, f"-std={standard}", *STRICT, "-fsyntax-only", *flags("--cflags", "shale"), *sources) == ""


def test_closure_learns_the_same_on_any_decomposition(prefix):
    run("cc", "-O2", *STRICT, EXAMPLES / "closure/closure.c", *flags("--cflags", "--libs", "shale"), "-o", "closure")
    printed, model = run(LAUNCH, 1, "./closure"), Path("closure.safetensors").read_bytes()
    errors = numbers(printed)
    assert len(errors) == 5
    assert errors == sorted(errors, reverse=True) and errors[-1] < errors[0] / 5
    for ranks in 2, 3, 4, 5:
        assert run(LAUNCH, ranks, "./closure") == printed
    assert run(LAUNCH, 4, "./closure", 0, 60) + run(LAUNCH, 3, "./closure", 61, 100) == printed
    assert Path("closure.safetensors").read_bytes() == model


def test_operator_example_links_statically_beside_clashing_names(tmp_path):
    (tmp_path / "clash.c").write_text("int error_set, comm_agree, plan_run;\n")
    libraries = ["-l:libshale.a" if flag == "-lshale" else flag for flag in flags("--static", "--libs", "shale")]
    sources = ["-O2", *flags("--cflags", "shale"), EXAMPLES / "operator.c", "clash.c"]
    run("cc", *STRICT, *sources, *libraries, "-o", "static")
    run("cc", *sources, *flags("--libs", "shale"), "-o", "shared")
    assert "libshale" not in run("ldd", "static")
    assert run(LAUNCH, 2, "./static") == run(LAUNCH, 2, "./shared") != ""


def test_no_flag_that_changes_the_callers_code_is_handed_on(prefix):
    assert [flag for flag in flags("--cflags", "shale") if not flag.startswith(("-I", "-D", "-pthread"))] == []
    package = next(prefix.rglob("shaleConfig.cmake")).read_text()
    assert re.findall(r"[:;](-[^D]\S*)", package) == []


@pytest.mark.parametrize(
    "recipe",
    [
        "gcc -O2",
        "gcc -O3 -march=native -mtune=generic -fopenmp",
        "gcc -O0",
        pytest.param("g++ -x c++ -O2", marks=needs("g++")),
        pytest.param("clang -O2", marks=needs("clang")),
        pytest.param("clang++ -x c++ -O2", marks=needs("clang++")),
    ],
)
def test_operators_carry_their_own_settings(recipe):
    source = ROOT / "tests/install/operators.c"
    run(*recipe.split(), *STRICT, *flags("--cflags", "shale"), "-c", source, "-o", "operators.o")
    run("cc", "operators.o", *flags("--libs", "shale"), "-o", "operators")
    assert run("./operators") == ""
    if "-O0" in recipe or platform.machine() != "x86_64":
        return
    functions = dict(re.findall(r"<(\w+)>:\n(.*?)(?:\n\n|\Z)", run("objdump", "-d", "operators.o"), re.DOTALL))

    def code(name):
        return next(text for symbol, text in functions.items() if name in symbol)

    wide = "%[yz]mm" if "-march=native" in recipe else "%ymm"  # the host may have AVX-512
    assert re.search(f"vmulps.*{wide}", code("mixed_0_avx2_f32"))
    assert re.search(f"ps .*{wide}", code("helped_0_avx2_f32")) and "call" not in code("helped_0_avx2_f32")
    assert recipe.startswith("g++") or re.search(f"vsqrtpd.*{wide}", code("norm_0_avx2_f64"))
    assert "vfmadd" in code("own_multiply_add")


def fuel_left():
    """The solver of examples/reaction, in NumPy."""
    raw = (EXAMPLES / "reaction/weights.safetensors").read_bytes()
    start = 8 + int.from_bytes(raw[:8], "little")
    weights = {
        name: np.frombuffer(raw[start:][slice(*entry["data_offsets"])], "<f4").reshape(entry["shape"])
        for name, entry in json.loads(raw[8:start]).items()
    }
    fuel = np.ones((16, 12, 20))
    heat = fuel * np.arange(1, 21) / 20
    for _ in range(40):
        hidden = np.tanh(np.stack([heat, fuel], -1) @ weights["0.weight"].T + weights["0.bias"])
        rate = (hidden @ weights["2.weight"].T + weights["2.bias"])[..., 0]
        around = sum(np.roll(np.pad(heat, 1), shift, axis) for shift in (-1, 1) for axis in range(3))
        heat = heat + 0.1 * (rate - 6 * heat + around[1:-1, 1:-1, 1:-1])
        fuel = fuel - 0.1 * rate
    return fuel.mean()


def test_fortran_solver_matches_numpy_while_trapping_exceptions(prefix, tmp_path):
    if not (prefix / "include/shale/fortran/shale.mod").exists():
        pytest.skip("built without Fortran")
    debug = ["-Wall", "-Werror", "-fcheck=all", "-ffpe-trap=invalid,zero,overflow"]
    source = EXAMPLES / "reaction/reaction.f90"
    run("mpifort", *debug, source, *flags("--cflags", "--libs", "shale-fortran"), "-o", "reaction")
    printed = run(LAUNCH, 3, tmp_path / "reaction", cwd=source.parent)
    assert numbers(printed) == pytest.approx([fuel_left()], abs=2e-6)


@needs("mpifort")
def test_fortran_solver_learns_a_closure_alike_on_any_torus(prefix):
    if not (prefix / "include/shale/fortran/shale.mod").exists():
        pytest.skip("built without Fortran")
    debug = ["-O1", "-Wall", "-Werror", "-fcheck=bounds", "-ffpe-trap=invalid,zero,overflow"]
    run(
        "mpifort",
        *debug,
        EXAMPLES / "burgers/burgers.f90",
        *flags("--cflags", "--libs", "shale-fortran"),
        "-o",
        "burgers",
    )
    printed = run(LAUNCH, 1, "./burgers")
    without, closed = np.reshape(numbers(printed), (3, 2)).T
    assert all(closed < without / 3)
    assert run(LAUNCH, 4, "./burgers") == printed


@needs("cmake", "make", "c++")
def test_cmake_example_on_a_scalapack_matrix(prefix):
    if "scalapack" not in run("pkg-config", "--list-all"):
        pytest.skip("needs ScaLAPACK")
    run("cmake", "-S", EXAMPLES / "scalapack", "-B", ".", f"-DCMAKE_PREFIX_PATH={prefix}", "-DCMAKE_BUILD_TYPE=Release")
    run("cmake", "--build", ".")
    a = np.sin(np.outer(np.arange(1, 301), np.arange(1, 201)))
    norm = np.linalg.norm(np.tanh(2 * np.maximum(abs(a) - 0.5, 0)))
    assert numbers(run(LAUNCH, 4, "./threshold")) == pytest.approx([norm, norm], abs=1e-9)


def test_meson_subproject_gives_a_dependency(tmp_path):
    if "SHALE_PREFIX" in os.environ:
        pytest.skip("needs the sources")
    (tmp_path / "subprojects").mkdir()
    (tmp_path / "subprojects/shale").symlink_to(ROOT)
    shutil.copy(EXAMPLES / "closure/closure.c", tmp_path)
    (tmp_path / "meson.build").write_text(
        "project('solver', 'c')\nexecutable('closure', 'closure.c', dependencies: dependency('shale'))\n"
    )
    run("meson", "setup", "build", "--force-fallback-for=shale", "-Dshale:cuda=disabled", "-Dshale:fortran=disabled")
    run("ninja", "-C", "build", "closure.p/closure.c.o")
    compiling = run("ninja", "-C", "build", "-t", "commands", "closure.p/closure.c.o")
    assert not re.search(r" -f(no-|fp-|openmp)", compiling)
    assert "subprojects/shale/src/libshale.so" in run("ninja", "-C", "build", "-t", "commands", "closure")


@pytest.mark.parametrize("refusal", ["*' -c '*", "*-lcublas*"], ids=["compiling", "linking"])
def test_an_nvcc_that_cannot_build_the_module_is_passed_over(tmp_path, monkeypatch, refusal):
    if "SHALE_PREFIX" in os.environ:
        pytest.skip("needs the sources")
    nvcc = tmp_path / "nvcc"
    cases = f'*--version*) echo "release 12.4, V12.4" ;; {refusal}) echo unfit >&2; exit 1 ;;'
    nvcc.write_text(f'#!/bin/sh\ncase " $* " in {cases} esac\n')
    nvcc.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    assert "unfit" in run("meson", "setup", "build", ROOT, "-Dtests=false", "-Dfortran=disabled")
    assert "libshale-cuda" not in (tmp_path / "build/build.ninja").read_text()
    insisting = subprocess.run(
        ["meson", "setup", "--reconfigure", "build", ROOT, "-Dcuda=enabled"], capture_output=True
    )
    assert insisting.returncode != 0 and b"unfit" in insisting.stdout
