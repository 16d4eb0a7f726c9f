# The linker sends the library's calls to the file system, and its questions to MPI, through stand-ins.
wrapped = []
foreach name : ['open64', '__open64_2', 'pwrite64', 'fcntl64', 'setmntent', 'MPIX_GPU_query_support',
                'MPIX_Query_cuda_support']
  wrapped += '-Wl,--wrap=' + name
endforeach
if cc.has_multi_link_arguments(wrapped[0]) and cc.has_function('fcntl64')
  tests = executable('test_cluster', 'test_nodes.c', 'test_transport.c', sanitizer_aids, link_with: harness,
                     dependencies: internals, link_args: wrapped, include_directories: '..')
  foreach ranks : ['1', '2', '3']
    test('cluster', launch, args: [ranks, tests], suite: 'ranks' + ranks, timeout: time_limit)
  endforeach
endif
