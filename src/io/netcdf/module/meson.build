# The module needs libhdf5, which libnetcdf rests on, and which tells it where a new file's values lie.
hdf5 = dependency('hdf5-serial', 'hdf5', version: '>=1.10.7', method: 'pkg-config', include_type: 'system',
                  required: get_option('hdf5'))
netcdf = dependency('netcdf', version: '>=4.8', method: 'pkg-config', include_type: 'system',
                    required: get_option('netcdf').require(hdf5.found(), error_message: 'it needs hdf5 too'))

netcdf_module = []
if hdf5.found()
  netcdf_module = shared_module('shale-netcdf', 'module.c', 'hdf5.c',
                                netcdf.found() ? files('coordinates.c', 'create.c', 'netcdf.c') : [],
                                c_args: netcdf.found() ? '-DSHALE_NETCDF' : [], include_directories: private_headers,
                                dependencies: [hdf5, netcdf, dependency('threads')],
                                gnu_symbol_visibility: 'hidden', install: true)
endif
