# nvcc is called by hand, so that the module does not depend on which C compiler, sanitizers or warnings the rest has.
cuda_sources = files('copy.cu', 'direct.cu', 'fusion.cu', 'gemm.cu', 'interpreter.cu', 'map.cu', 'module.cu',
                     'random.cu', 'reduce.cu', 'segment.cu', 'update.cu')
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
nvcc_compile = [nvcc, '-std=c++17', '-O2', '--fmad=false', '-gencode=arch=compute_80,code=[sm_80,sm_90,compute_80]',
                '-Xcompiler=-fPIC,-fvisibility=hidden', cuda_version_flag, '-I' + meson.project_source_root() / 'include',
                '-I' + meson.project_source_root() / 'src', '-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@']
if get_option('werror')
  nvcc_compile += ['-Werror=all-warnings']
endif
nvcc_link = [nvcc, '-shared', '-arch=sm_80', '-Xlinker=--no-undefined,--exclude-libs=ALL', '@INPUT@', '-o', '@OUTPUT@']

cuda_objects = []
foreach source : cuda_sources
  cuda_objects += custom_target(input: source, output: '@BASENAME@.o', depfile: '@BASENAME@.d', command: nvcc_compile)
endforeach

cuda_libraries = fs.parent(fs.parent(nvcc.full_path())) / 'lib64'
cuda_rpath = fs.is_dir(cuda_libraries) ? ['-Xlinker=--enable-new-dtags,-rpath=' + cuda_libraries] : []
cuda_module = custom_target(input: cuda_objects, output: 'libshale-cuda.so', command: nvcc_link + cuda_rpath + '-lcublas',
                            install: true, install_dir: get_option('libdir'))
