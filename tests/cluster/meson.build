# The linker sends the library's calls to the file system through the stand-ins of test_nodes.c.
wrapped = []
foreach name : ['open64', '__open64_2', 'pwrite64', 'fcntl64', 'setmntent']
  wrapped += '-Wl,--wrap=' + name
endforeach
if cc.has_multi_link_arguments(wrapped[0]) and cc.has_function('fcntl64')
  tests = executable('test_cluster', 'test_nodes.c', sanitizer_aids, link_with: harness, dependencies: internals,
                     link_args: wrapped, include_directories: '..')
  foreach ranks : ['1', '2', '3']
    test('cluster', launch, args: [ranks, tests], suite: 'ranks' + ranks, timeout: time_limit)
  endforeach
endif
