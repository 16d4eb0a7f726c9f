find = find_program('find')
sources = files(run_command(find, '.', '-name', '*.c', '!', '-name', '*_tmpl.c', '!', '-path', './cli/*',
                            '!', '-path', './device/cuda/*', check: true).stdout().split())
templates = files(run_command(find, '.', '-name', '*_tmpl.c', check: true).stdout().split())
header_files = files(run_command(find, '../include', '-name', '*.h', check: true).stdout().split())
program_sources = files(run_command(find, '.', '-path', './cli/*.c', check: true).stdout().split())

variants = {'baseline': ['-DVECTOR_BYTES=16']}
if host_machine.cpu_family() == 'x86_64'
  variants += {
    'avx2': ['-DVECTOR_BYTES=32', '-mavx2', '-mfma', '-mbmi', '-mprfchw'],
    'avx512': ['-DVECTOR_BYTES=64', '-mavx512f', '-mavx512dq', '-mavx512vl', '-mavx512bw', '-mfma', '-mbmi', '-mprfchw',
               '-mprefer-vector-width=512'],
  }
endif

settings = {'include_directories': private_headers, 'dependencies': dependencies, 'gnu_symbol_visibility': 'hidden'}
parts = [static_library('core', sources, kwargs: settings)]
foreach variant, flags : variants
  foreach bits : ['32', '64']
    parts += static_library(variant + '_' + bits, templates, kwargs: settings,
                            c_args: flags + ['-DVARIANT=' + variant, '-DREAL_BITS=' + bits])
  endforeach
endforeach

libshale = shared_library('shale', link_whole: parts, dependencies: dependencies, version: meson.project_version(),
                          install: true)
library_rpath = '$ORIGIN'
internals = declare_dependency(link_with: parts, include_directories: private_headers, dependencies: dependencies)

subdir('device/cuda')
