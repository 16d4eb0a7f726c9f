fc = meson.get_compiler('fortran')

# The wrapper knows where the MPI modules are; Open MPI's pkg-config file does not.
if fc.links('use mpi_f08\nend', name: 'MPI from the compiler')
  mpi_fortran = declare_dependency()
else
  wrapper = find_program('mpifort.' + (open_mpi ? 'openmpi' : 'mpich'), 'mpifort', required: get_option('fortran'))
  words = wrapper.found() ? run_command(wrapper, '-show', check: false).stdout().split() : []
  include_flags = []
  link_flags = []
  foreach word : words
    if word.startswith('-I')
      include_flags += word
    elif word.startswith('-L') or word.startswith('-l') or word.startswith('-Wl,')
      link_flags += word
    endif
  endforeach
  mpi_fortran = declare_dependency(compile_args: include_flags, link_args: link_flags)
endif

with_fortran = fc.links('use mpi_f08\ncontains\nsubroutine s(x)\nreal x(..)\nselect rank (x)\nend select\nend\nend',
                        dependencies: mpi_fortran, name: 'Fortran 2018 with mpi_f08')
get_option('fortran').require(with_fortran, error_message: 'it needs Fortran 2018 and the module mpi_f08')
if not with_fortran
  subdir_done()
endif

# The source is installed too, since a compiled module serves only one compiler. The reference stands for the headers,
# which it follows.
module_folder = get_option('includedir') / 'shale/fortran'
generator = [import('python').find_installation(), '-B', files('../scripts/api/fortran.py')]
module_source = custom_target(input: 'shale.f90.in', output: 'shale.f90', command: [generator, '@INPUT@', '@OUTPUT@'],
                              depend_files: files('../scripts/api/headers.py', '../docs/api.md'),
                              install: true, install_dir: module_folder)

# Recursive procedures keep their arrays on the stack, so that threads can call them.
libshale_fortran = shared_library('shale_fortran', module_source, link_with: libshale, dependencies: mpi_fortran,
                                  fortran_args: fc.get_supported_arguments('-frecursive'),
                                  version: meson.project_version(), install: true, install_rpath: library_rpath)
custom_target(input: libshale_fortran, output: 'shale.mod', install: true, install_dir: module_folder,
              command: ['cp', libshale_fortran.full_path() + '.p/shale.mod', '@OUTPUT@'])

shale_fortran_dep = declare_dependency(link_with: [libshale_fortran, libshale], dependencies: mpi_fortran,
                                       include_directories: libshale_fortran.private_dir_include())
meson.override_dependency('shale-fortran', shale_fortran_dep)
