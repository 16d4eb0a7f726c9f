# The linker sends the library's requests for memory through inject.c, so the product needs no hook.
wrapped = []
foreach name : ['posix_memalign', 'free', 'fsync', 'yaml_parser_initialize', 'yaml_parser_parse', 'inflateInit2_',
                'deflateInit2_', 'json_loadb']
  wrapped += '-Wl,--wrap=' + name
endforeach
if cc.has_multi_link_arguments(wrapped[0]) and cc.has_header('execinfo.h')
  tests = executable('test_faults', 'inject.c', 'trials.c', 'test_library.c', 'test_jobs.c', 'test_steady.c',
                     'test_checking.c', with_onnx ? 'test_onnx.c' : [], netcdf.found() ? 'test_netcdf.c' : [],
                     sanitizer_aids, link_with: harness, dependencies: internals, link_args: wrapped,
                     include_directories: '..')
  modules = netcdf.found() ? {'SHALE_NETCDF_MODULE': netcdf_module.full_path()} : {}
  test('faults', launch, args: ['3', tests], env: modules, depends: netcdf_module, suite: 'faults',
       timeout: time_limit)
endif
