if not get_option('emulator').disabled() and fs.exists('emulator/meson.build')
  subdir('emulator')
endif

foreach area : ['base', 'ops', 'device', 'comm', 'plan', 'matrix', 'graph', 'io', 'layers', 'train']
  found = run_command(find, '.', '-path', './' + area + '/test_*.c', check: true).stdout().split()
  if found.length() > 0
    executable('test_' + area, found, 'support/test.c', dependencies: internals)
  endif
endforeach

if scalapack.found() and fs.exists('scalapack/test_scalapack.c')
  executable('test_scalapack', 'scalapack/test_scalapack.c', 'support/test.c', dependencies: [internals, scalapack])
endif
