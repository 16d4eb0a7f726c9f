project('shale', 'c', version: '0.1.0', license: 'Apache-2.0', meson_version: '>=1.0',
        default_options: ['c_std=c11', 'cpp_std=c++17', 'buildtype=debugoptimized', 'warning_level=2',
                          'pkgconfig.relocatable=true'])

cc = meson.get_compiler('c')
fs = import('fs')

# Vector loops need the first two; the third keeps results the same whichever way a loop is compiled.
kernel_flags = ['-fno-math-errno', '-fno-trapping-math', '-ffp-contract=off']
add_project_arguments(kernel_flags, '-D_GNU_SOURCE', '-DSHALE_VERSION="@0@"'.format(meson.project_version()),
                      '-Wno-unused-parameter', '-Wno-missing-field-initializers', '-Wvla', language: 'c')
widest_isa = host_machine.cpu_family() == 'x86_64' ? get_option('widest_isa') : 'baseline'
add_project_arguments('-DSHALE_ISA_COUNT=' + {'baseline': '1', 'avx2': '2', 'avx512': '3'}[widest_isa], language: 'c')
# Kernels keep large arrays on the stack, which must not reach past its end unnoticed.
add_project_arguments(cc.get_supported_arguments('-fstack-clash-protection'), language: 'c')

# Meson knows Open MPI by itself. MPICH has a pkg-config file, and a wrapper such as mpicc needs no flags.
if get_option('mpi') != ''
  mpi = dependency(get_option('mpi'), method: 'pkg-config', include_type: 'system')
elif cc.has_function('MPI_Init', prefix: '#include <mpi.h>')
  mpi = declare_dependency()
else
  mpi = dependency('mpi', language: 'c', include_type: 'system', required: false)
  if not mpi.found()
    mpi = dependency('mpich', include_type: 'system', not_found_message: 'Shale needs Open MPI or MPICH')
  endif
endif

blas = dependency(get_option('cblas'), include_type: 'system', required: false)
if not blas.found()
  blas = cc.find_library(get_option('cblas'), has_headers: 'cblas.h')
endif
if cc.has_function('openblas_get_corename', prefix: '#include <cblas.h>', dependencies: blas)
  add_project_arguments('-DSHALE_OPENBLAS', language: 'c')
endif

metis = cc.find_library('metis', has_headers: 'metis.h', required: get_option('metis'))
if metis.found()
  add_project_arguments('-DSHALE_METIS', language: 'c')
endif

openmp = dependency('openmp')
maths = [cc.find_library('m'), cc.find_library('mvec', required: false)]
dependencies = [mpi, openmp, blas, metis, maths, dependency('yaml-0.1'), dependency('jansson'), dependency('zlib'),
                dependency('libutf8proc'), cc.find_library('dl', required: false)]

# ScaLAPACK must have been built on the same MPI, which Debian's package names show.
open_mpi = cc.has_header_symbol('mpi.h', 'OPEN_MPI', dependencies: mpi)
scalapack = dependency(open_mpi ? 'scalapack-openmpi' : 'scalapack-mpich', 'scalapack', method: 'pkg-config',
                       required: get_option('scalapack'))

# A caller's operators call the same maths as the library's.
public_dependencies = [mpi, maths]
public_headers = include_directories('include')
private_headers = include_directories('include', 'src')

# Installed files find each other by relative paths, so a prefix can be moved.
up_from = {}
foreach folder : ['bindir', 'libdir']
  steps = []
  foreach step : get_option(folder).split('/')
    steps += '..'
  endforeach
  up_from += {folder: '/'.join(steps)}
endforeach

subdir('src')
sanitizer_aids = get_option('b_sanitize').contains('address') ? files('tests/support/keep_modules.c') : []
program = executable('shale', program_sources, sanitizer_aids, link_with: libshale,
                     include_directories: private_headers, dependencies: dependencies, install: true,
                     install_rpath: '$ORIGIN' / up_from['bindir'] / get_option('libdir'))

with_fortran = add_languages('fortran', native: false, required: get_option('fortran'))
if with_fortran
  subdir('fortran')
endif
subdir('packaging')
if get_option('tests') and not meson.is_subproject()
  subdir('tests')
  subdir('benchmarks')
endif

summary({'HDF5': hdf5.found(), 'NetCDF': netcdf.found()}, bool_yn: true)
summary({'MPI': open_mpi ? 'Open MPI' : 'MPICH or another', 'BLAS': get_option('cblas'),
         'CUDA': cuda_found, 'METIS': metis.found(), 'Fortran': with_fortran}, bool_yn: true)
summary({'ONNX': with_onnx}, bool_yn: true)
