if scalapack.found() and fs.exists('scalapack.c')
  executable('scalapack', 'scalapack.c', dependencies: [shale_dep, scalapack])
endif
