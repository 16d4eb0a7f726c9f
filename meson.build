project('shale', 'c', version: '0.1.0', license: 'Apache-2.0', meson_version: '>=1.0',
        default_options: ['c_std=c11', 'buildtype=debugoptimized', 'warning_level=2'])

cc = meson.get_compiler('c')

# Vector loops need the first two; the third keeps results the same whichever way a loop is compiled.
kernel_flags = ['-fno-math-errno', '-fno-trapping-math', '-ffp-contract=off']
add_project_arguments(kernel_flags, '-D_GNU_SOURCE', '-DSHALE_VERSION="@0@"'.format(meson.project_version()),
                      '-Wno-unused-parameter', '-Wno-missing-field-initializers', '-Wvla', language: 'c')

mpi = dependency('mpi', language: 'c')
dependencies = [mpi, dependency('openmp'), dependency('openblas'), dependency('yaml-0.1'), dependency('jansson'),
                dependency('zlib'), cc.find_library('m'), cc.find_library('mvec', required: false),
                cc.find_library('dl', required: false)]
public_headers = include_directories('include')
private_headers = include_directories('include', 'src')

subdir('src')
subdir('tests')
if program_sources.length() > 0
  executable('shale', program_sources, link_with: libshale, include_directories: private_headers,
             dependencies: dependencies)
endif
