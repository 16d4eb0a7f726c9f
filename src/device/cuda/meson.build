# nvcc is called by hand, so that the module does not depend on which C compiler, sanitizers or warnings the rest has.
cuda_sources = files('attention.cu', 'conv.cu', 'copy.cu', 'direct.cu', 'fusion.cu', 'gemm.cu', 'interpreter.cu',
                     'map.cu', 'module.cu', 'norm.cu', 'random.cu', 'reduce.cu', 'scatter.cu', 'segment.cu', 'update.cu',
                     'window.cu')
cuda_version_flag = '-DSHALE_VERSION="@0@"'.format(meson.project_version())

nvcc = find_program('nvcc', '/usr/local/cuda/bin/nvcc', required: get_option('cuda'))
cuda_found = nvcc.found()
if cuda_found
  cuda_release = run_command(nvcc, '--version', check: true).stdout().split('release ')[1].split(',')[0]
  cuda_found = get_option('cuda').require(cuda_release.version_compare('>=12.0'),
                                          error_message: 'CUDA 12 or later is needed').allowed()
endif
if not cuda_found
  subdir_done()
endif

# One PTX, assembled for both architectures, and kept for later ones.
nvcc_flags = ['-std=c++17', '-O2', '--fmad=false', '-gencode=arch=compute_80,code=[sm_80,sm_90,compute_80]',
              '-Xcompiler=-fPIC,-fvisibility=hidden', cuda_version_flag, '-I' + meson.project_source_root() / 'include',
              '-I' + meson.project_source_root() / 'src']
if get_option('werror')
  nvcc_flags += ['-Werror=all-warnings']
endif
nvcc_link_flags = ['-shared', '-arch=sm_80', '-Xlinker=--no-undefined,--exclude-libs=ALL']
nvcc_compile = [nvcc, nvcc_flags, '-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@']
nvcc_link = [nvcc, nvcc_link_flags, '@INPUT@', '-o', '@OUTPUT@']

# An nvcc may refuse the host's compiler, or lack cuBLAS, so one small file of the module's kind is built first.
trial = meson.current_build_dir() / 'trial'
tried = run_command(nvcc, nvcc_flags, '-c', files('trial.cu'), '-o', trial + '.o', check: false)
if tried.returncode() == 0
  tried = run_command(nvcc, nvcc_link_flags, trial + '.o', '-lcublas', '-o', trial + '.so', check: false)
endif
if tried.returncode() != 0
  unfit = 'nvcc cannot build the CUDA module: ' + tried.stderr().strip()
  cuda_found = get_option('cuda').require(false, error_message: unfit).allowed()
  warning(unfit)
  subdir_done()
endif

cuda_objects = []
foreach source : cuda_sources
  cuda_objects += custom_target(input: source, output: '@BASENAME@.o', depfile: '@BASENAME@.d', command: nvcc_compile)
endforeach

cuda_libraries = fs.parent(fs.parent(nvcc.full_path())) / 'lib64'
cuda_rpath = fs.is_dir(cuda_libraries) ? ['-Xlinker=--enable-new-dtags,-rpath=' + cuda_libraries] : []
cuda_module = custom_target(input: cuda_objects, output: 'libshale-cuda.so', command: nvcc_link + cuda_rpath + '-lcublas',
                            install: true, install_dir: get_option('libdir'))
