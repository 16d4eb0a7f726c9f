# The CUDA module's own sources, built by the host's C++ compiler against the emulator. Nothing here is installed.
if not add_languages('cpp', required: get_option('emulator'), native: false)
  subdir_done()
endif

# Sanitizers and fortified jumps do not follow fibers; the emulator has guards of its own.
emulator_settings = {'include_directories': [private_headers, include_directories('include')],
                     'gnu_symbol_visibility': 'hidden', 'override_options': ['b_sanitize=none', 'debug=false']}
emulator_runtime = shared_library('emulator', 'blas.cpp', 'memory.cpp', 'runtime.cpp', 'threads.cpp',
                                  cpp_args: ['-O3', '-U_FORTIFY_SOURCE'], dependencies: dependency('threads'),
                                  kwargs: emulator_settings)
emulated_nccl = shared_module('nccl-emulated', 'nccl.cpp', link_with: emulator_runtime, dependencies: mpi,
                              kwargs: emulator_settings)

# As on a GPU, a misaligned access is fatal.
emulator_flags = kernel_flags + [cuda_version_flag, '-include', 'cuda_runtime.h', '-O1', '-Wno-unknown-pragmas',
                                 '-fsanitize=alignment', '-fsanitize-undefined-trap-on-error']
as_cpp = generator(find_program('ln'), output: '@BASENAME@.cpp', arguments: ['-sfr', '@INPUT@', '@OUTPUT@'])
emulated_module = shared_module('shale-cuda', as_cpp.process(cuda_sources), cpp_args: emulator_flags,
                                link_with: emulator_runtime, kwargs: emulator_settings)

emulator_environment = {'SHALE_CUDA_MODULE': emulated_module.full_path(), 'SHALE_GPU_TRANSPORT': 'staged'}
emulator_nccl_environment = emulator_environment + {'SHALE_NCCL_LIBRARY': emulated_nccl.full_path(),
                                                    'SHALE_GPU_TRANSPORT': 'nccl', 'SHALE_EMULATED_GPUS': '8'}
emulator_targets = [emulated_module, emulated_nccl]
