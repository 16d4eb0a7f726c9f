install_subdir('../include/shale', install_dir: get_option('includedir'))
install_man('shale.1')

# Internal names have no prefix, so the static library is one object in which they are local.
joined = custom_target(output: 'joined.o', input: parts,
                       command: [cc.cmd_array(), '-r', '-nostdlib', '-o', '@OUTPUT@',
                                 '-Wl,--whole-archive', '@INPUT@', '-Wl,--no-whole-archive'])
sealed = custom_target(output: 'shale.o', input: joined,
                       command: [find_program('objcopy'), '--localize-hidden', '@INPUT@', '@OUTPUT@'])
custom_target(output: 'libshale.a', input: sealed, command: [find_program('ar'), 'rcs', '@OUTPUT@', '@INPUT@'],
              install: true, install_dir: get_option('libdir'))

# Without this, Open MPI's mpi.h makes every C++ program link MPI's withdrawn C++ bindings. No flag that
# changes the caller's code belongs here: an operator's loops carry their own settings.
public_flags = ['-DOMPI_SKIP_MPICXX']

shale_dep = declare_dependency(link_with: libshale, include_directories: public_headers, compile_args: public_flags,
                               dependencies: public_dependencies)
meson.override_dependency('shale', shale_dep)
meson.override_find_program('shale', program)

pkgconfig = import('pkgconfig')
description = 'Neural-network layers on matrices distributed over MPI ranks'
run_time_path = '-Wl,-rpath,${libdir}'
pkgconfig.generate(libshale, description: description, extra_cflags: public_flags,
                   libraries: [run_time_path, public_dependencies], libraries_private: dependencies)
if with_fortran
  pkgconfig.generate(name: 'shale-fortran', description: description + ', for Fortran', subdirs: 'shale/fortran',
                     libraries: ['-L${libdir}', '-lshale_fortran', '-lshale', run_time_path])
endif

foreach name : ['shaleConfig.cmake', 'shaleConfigVersion.cmake']
  configure_file(input: name + '.in', output: name, install_dir: get_option('libdir') / 'cmake/shale',
                 configuration: {'VERSION': meson.project_version(), 'FLAGS': ';'.join(public_flags),
                                 'INCLUDE': up_from['libdir'] / get_option('includedir'),
                                 'MATHS': maths[1].found() ? 'm;mvec' : 'm'})
endforeach
