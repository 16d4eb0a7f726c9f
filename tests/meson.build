# Suites: ranks1 to ranks6, isa, emulator, faults, fortran, cli, install, project and scaling.
launch = find_program('support/launch')
harness = static_library('harness', 'support/test.c', dependencies: internals)
time_limit = 300

emulator_environment = {}
emulator_targets = []
if get_option('emulator').allowed()
  subdir('emulator')
endif
subdir('gpu')

# The other suites use the CPU's widest instruction set, so `isa` takes those below it.
narrower_isas = []
if host_machine.cpu_family() == 'x86_64' and meson.can_run_host_binaries()
  foreach isa, wider : {'baseline': 'avx2', 'avx2': 'avx512vl'}
    probe = 'int main(void) { return !__builtin_cpu_supports("@0@"); }'.format(wider)
    if widest_isa not in ['baseline', isa] and cc.run(probe, name: wider).returncode() == 0
      narrower_isas += isa
    endif
  endforeach
endif

areas = {
  'base': ['base'],
  'ops': ['accuracy', 'map', 'program', 'registry'],
  'device': ['blas', 'copy', 'exact', 'gemm', 'gpu', 'gpu_kernels', 'random', 'reduce', 'segment', 'team'],
  'comm': ['comm', 'exchange'],
  'plan': ['plan'],
  'matrix': ['compute', 'create', 'distribution', 'move', 'range', 'sample'],
  'graph': ['build'],
  'io': ['arrays', 'files', 'findings', 'lines', 'names', 'number', 'portions', 'table'],
  'tape': ['threads'],
  'layers': ['convolutions', 'derivatives', 'edge_weights', 'gradients', 'graph_training', 'graph_values', 'grid_values',
             'noise', 'sequences'],
  'model': ['blocks', 'fields', 'import', 'model', 'store', 'tiles'],
  'train': ['guest', 'losses', 'micro_batches', 'optimizers', 'refusals', 'reproducible', 'schedules', 'statistics',
            'supplies', 'trainer'],
}
if scalapack.found()
  areas += {'scalapack': ['scalapack']}
endif
foreach area, names : areas
  found = []
  foreach name : names
    found += area / 'test_' + name + '.c'
  endforeach
  tests = executable('test_' + area, found, sanitizer_aids, link_with: harness,
                     dependencies: area == 'scalapack' ? [internals, scalapack] : internals)
  foreach ranks : area == 'matrix' ? ['1', '2', '3', '4', '6'] : ['1', '2', '3', '4']
    test(area, launch, args: [ranks, tests], suite: 'ranks' + ranks, timeout: time_limit)
  endforeach
  if area not in ['base', 'comm', 'io', 'scalapack']
    foreach isa : narrower_isas
      test(area + '-' + isa, launch, args: ['1', tests], env: {'SHALE_ISA': isa}, suite: 'isa', timeout: time_limit)
    endforeach
  endif
  if emulator_targets.length() > 0 and area not in ['base', 'scalapack']
    foreach ranks : ['1', '3']
      test(area + '-' + ranks, launch, args: [ranks, tests, '--device', 'cuda'], env: emulator_environment,
           depends: emulator_targets, suite: 'emulator', timeout: time_limit)
    endforeach
    if area == 'comm'
      test('comm-nccl', launch, args: ['4', tests, '--device', 'cuda'], env: emulator_nccl_environment,
           depends: emulator_targets, suite: 'emulator', timeout: time_limit)
    endif
  endif
endforeach

subdir('cluster')
subdir('faults')

# It needs more memory and time than the others, and is run by hand.
executable('huge_matrix', 'slow/huge_matrix.c', link_with: harness, dependencies: internals, build_by_default: false)

if with_fortran
  tests = executable('test_fortran', 'fortran/test_module.f90', dependencies: shale_fortran_dep,
                     fortran_args: meson.get_compiler('fortran').get_supported_arguments(
                         '-ffpe-trap=invalid,zero,overflow', '-fcheck=bounds', '-Wno-compare-reals'))
  foreach ranks : ['1', '3']
    test('module-' + ranks, launch, args: [ranks, tests], workdir: meson.current_build_dir(), suite: 'fortran',
         timeout: time_limit)
  endforeach
endif

# The first Python on the path is often a bare one, beside the system's that has the packages.
foreach name : ['python3', '/usr/bin/python3']
  python = find_program(name, required: false)
  has_pytest = python.found() and run_command(python, '-c', 'import numpy, pytest', check: false).returncode() == 0
  if has_pytest
    break
  endif
endforeach
if not has_pytest
  warning('No Python has pytest and NumPy, so the suites cli, install, project and scaling are left out')
  subdir_done()
endif

pytest_environment = {'SHALE_BUILD': meson.project_build_root()}
suites = {
  'cli': ['advice', 'apply', 'bench', 'blocks', 'cluster', 'errors', 'evaluate', 'fields', 'files', 'graph', 'hold_out',
          'import', 'joins', 'layouts', 'matmul', 'netcdf', 'onnx', 'ports', 'predict', 'reproducible', 'resume',
          'sequences', 'series', 'streams', 'text', 'train', 'trajectory', 'variables', 'version1', 'version3', 'weights'],
  'install': ['install'],
  'project': ['calls', 'project'],
  'scaling': ['scaling'],
}
foreach suite, names : suites
  foreach name : names
    if (name == 'onnx' and not with_onnx) or (name in ['netcdf', 'variables'] and not netcdf.found())
      continue
    endif
    test(name, python, args: ['-B', '-m', 'pytest', '-q', files(suite / 'test_' + name + '.py')], env: pytest_environment,
         depends: [program, netcdf_module], suite: suite, timeout: time_limit, priority: 1)
  endforeach
endforeach
