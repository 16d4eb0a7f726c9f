foreach area : ['base', 'ops', 'device', 'comm', 'plan', 'matrix', 'graph', 'io', 'layers', 'train']
  found = run_command(find, '.', '-path', './' + area + '/test_*.c', check: true).stdout().split()
  if found.length() > 0
    executable('test_' + area, found, 'support/test.c', dependencies: internals)
  endif
endforeach
