# Tests that need CUDA code of their own. test_caller is for scripts/gpu-check, on a real GPU.
if cuda_found
  caller_object = custom_target(input: 'caller.cu', output: 'caller.o', depfile: 'caller.d', command: nvcc_compile)
  caller_library = custom_target(input: caller_object, output: 'libcaller.so',
                                 command: nvcc_link + '-Xlinker=-soname=libcaller.so')
  executable('test_caller', 'test_caller.c', include_directories: '..', link_with: [harness, caller_library],
             dependencies: internals)
endif

if emulator_targets.length() > 0
  emulated_caller = shared_library('caller-emulated', as_cpp.process('caller.cu'), cpp_args: emulator_flags,
                                   link_with: emulator_runtime, kwargs: emulator_settings)
  tests = executable('test_caller_emulated', 'test_caller.c', include_directories: '..',
                     link_with: [harness, emulated_caller], dependencies: internals)
  foreach ranks : ['1', '3']
    test('caller-' + ranks, launch, args: [ranks, tests, '--device', 'cuda'], env: emulator_environment,
         depends: emulator_targets, suite: 'emulator', timeout: time_limit)
  endforeach

  # Its contexts choose their own devices.
  tests = executable('test_several_gpus', 'test_several_gpus.c', 'test_launches.c', include_directories: '..',
                     link_with: [harness, emulated_caller], dependencies: internals)
  foreach ranks : ['1', '4']
    test('several-gpus-' + ranks, launch, args: [ranks, tests],
         env: emulator_nccl_environment + {'SHALE_GPU_TRANSPORT': ''}, depends: emulator_targets, suite: 'emulator',
         timeout: time_limit)
  endforeach
endif
