# shellcheck shell=bash
# Sourced by the other scripts: moves to the project's root, and installs and configures what they need.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
PATH=$PWD/build-tools/bin:$PATH

has_program() { command -v "$1" >/dev/null; }
has_library() { pkg-config --exists "$1"; }
has_header() { echo "#include <$1>" | "${CC:-cc}" -E - >/dev/null; }
has_module() { python3 -c "import $1" || /usr/bin/python3 -c "import $1"; }

# Whether what a Debian package provides is here, from that package or from elsewhere.
provided() {
  case $1 in
    gcc) has_program cc && has_header stdio.h ;;
    libc6-dev) has_header stdio.h ;;
    ninja-build) has_program ninja ;;
    openmpi-bin) has_program mpirun ;;
    libopenmpi-dev) has_library ompi-c || has_library mpich || has_header mpi.h ;;
    libopenblas-openmp-dev) has_library openblas ;;
    libyaml-dev) has_library yaml-0.1 ;;
    libjansson-dev) has_library jansson ;;
    libutf8proc-dev) has_library libutf8proc ;;
    zlib1g-dev) has_library zlib ;;
    libhdf5-dev) has_library hdf5-serial || has_library hdf5 ;;
    libnetcdf-dev) has_library netcdf ;;
    python3-netcdf4) has_module netCDF4 ;;
    libprotobuf-c-dev) has_library libprotobuf-c ;;
    protobuf-c-compiler) has_program protoc-c ;;
    libmetis-dev) has_header metis.h ;;
    libscalapack-openmpi-dev) has_library scalapack-openmpi || has_library scalapack ;;
    python3-venv) python3 -c 'import ensurepip' ;;
    python3-*) has_module "${1#python3-}" ;;
    lib* | dataset-*) [[ $(dpkg-query -W -f '${db:Status-Status}' "$1") == installed ]] ;;
    *) has_program "$1" ;;
  esac 2>/dev/null
}

# Installs those of the Debian packages that are missing. Where it cannot, it lists them and fails.
need() {
  local package missing=() apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=120)
  for package; do provided "$package" || missing+=("$package"); done
  ((${#missing[@]} > 0)) || return 0
  ((EUID == 0)) || apt=(sudo "${apt[@]}")
  if ! has_program apt-get || ! has_program "${apt[0]}"; then
    echo "Missing, by their Debian names: ${missing[*]}" >&2
    return 1
  fi
  echo "Installing with apt-get: ${missing[*]}"
  "${apt[@]}" update || true # one stale source need not stop the rest
  "${apt[@]}" install -y --no-install-recommends "${missing[@]}" >/dev/null
}

# Installs Python tools in a folder of the project's own.
need_from_pip() {
  need python3-venv
  echo "Installing with pip, in build-tools: $*"
  [[ -x build-tools/bin/pip ]] || python3 -m venv build-tools
  build-tools/bin/pip install --quiet --disable-pip-version-check "$@"
  hash -r
}

need_build_tools() {
  need gcc libc6-dev pkg-config meson ninja-build openmpi-bin libopenmpi-dev libopenblas-openmp-dev libyaml-dev \
    libjansson-dev libutf8proc-dev zlib1g-dev
  need libprotobuf-c-dev protobuf-c-compiler || echo "Without those, Shale does not read ONNX files."
  [[ $(meson --version) != 0.* ]] || need_from_pip 'meson>=1.0'
  need libnetcdf-dev libhdf5-dev || echo "Without those, Shale does not read NetCDF or HDF5 files."
}

optional_packages=(g++ gfortran cmake make libmetis-dev libscalapack-openmpi-dev python3-matplotlib python3-netcdf4
  python3-h5py)
need_test_tools() {
  need_build_tools
  need python3-pytest python3-numpy
  need "${optional_packages[@]}" || echo "The tests that need those are left out."
}

# configure FOLDER [MESON OPTION]...: sets up a build folder, or brings one up to date with what is now installed.
configure() {
  local again=() log
  [[ ! -e $1/build.ninja ]] || again=(--reconfigure)
  log=$(meson setup "${again[@]}" "$@" 2>&1) || { echo "$log" >&2 && return 1; }
}
