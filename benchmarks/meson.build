if scalapack.found()
  executable('scalapack', 'scalapack.c', dependencies: [shale_dep, scalapack])
endif
executable('inference', 'inference.c', dependencies: shale_dep)
executable('machine', 'machine.c', dependencies: [dependency('openmp'), cc.find_library('m')])
