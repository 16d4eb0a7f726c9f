# The operators come first, since they take longest to compile.
library_files = {
  'ops': ['builtin', 'check', 'differentiate', 'formula', 'integer', 'parse', 'registry', 'schedule', 'tangent', 'tree'],
  'base': ['call', 'capacity', 'difference', 'error', 'json', 'memory', 'module', 'names', 'options', 'text', 'unicode',
           'wait', 'warning', 'yaml'],
  'device': ['device', 'gpu', 'team'],
  'device/cpu': ['blas', 'copy', 'copy_loops', 'cpu', 'loop', 'map', 'reduce', 'region'],
  'comm': ['comm', 'exchange', 'exchange_mpi', 'nccl', 'wait'],
  'plan': ['compile', 'loop', 'place', 'record', 'replay', 'run', 'sums'],
  'matrix': ['apply', 'context', 'create', 'distribution', 'fill', 'gemm', 'grid', 'intersection', 'matrix', 'move',
             'operators', 'pack', 'redistribute', 'reduce', 'threads'],
  'field': ['field', 'handles', 'move', 'weigh'],
  'graph': ['build', 'features', 'graph', 'halo', 'lists', 'order', 'partition', 'route', 'steps'],
  'io': ['archive', 'array', 'buffer', 'collection', 'collection_compare', 'collection_doubts', 'collection_file',
         'collection_partners', 'collection_paths', 'column_names', 'decode', 'element', 'entries', 'field_file', 'file',
         'format', 'graph_file', 'idx', 'input', 'matrix_file', 'npy', 'npz', 'portion', 'safetensors', 'sink', 'slab',
         'source', 'spelling', 'vocabulary'],
  'io/netcdf': ['packing', 'read', 'write'],
  'io/text': ['cells', 'detect', 'doubts', 'edge_ends', 'edge_values', 'index', 'lines', 'market', 'number', 'preamble',
              'rule', 'sample', 'table', 'tecplot', 'words', 'write'],
  'tape': ['derive', 'differentiate', 'domain', 'lower', 'place', 'recompute', 'tape'],
  'tape/operations': ['attention', 'cells', 'channels', 'conv', 'conv_gradient', 'cross_entropy', 'effects',
                      'fixed_point', 'fourier', 'halo', 'joined', 'lookup', 'map', 'messages', 'norm', 'product', 'random',
                      'recurrence', 'rows', 'sparse', 'standardize', 'statistics', 'sum', 'window'],
  'layers': ['aggregate', 'attention', 'conv', 'custom', 'dense', 'derivative', 'dropout', 'embedding', 'entrywise',
             'flatten', 'gat', 'gcn', 'grids', 'group_norm', 'initializer', 'layer', 'norm', 'pad', 'pool', 'recurrent',
             'resize', 'sage', 'scaling', 'shapes', 'softmax', 'spectral', 'types', 'channels', 'constant'],
  'model': ['advice', 'batch', 'block', 'builder', 'chunks', 'describe', 'ends', 'facts', 'layout_cost',
            'layout_search', 'model', 'normalization', 'predict', 'reach', 'runner', 'sequences', 'store', 'store_arrays',
            'store_scaling', 'store_weights', 'survey', 'tiles', 'workspace'],
  'train': ['batches', 'checkpoint', 'compare', 'dealer', 'epoch', 'ledger', 'loss', 'optimizer', 'read_ahead', 'rollout',
            'schedule', 'scores', 'shuffle', 'step', 'step_record', 'trainer', 'update'],
  'data': ['data', 'fields', 'files', 'graph_data', 'graph_generate', 'graph_load', 'graph_open', 'graph_predict',
           'graph_set', 'graph_split', 'hold_out', 'mesh_data', 'mesh_open', 'notes', 'part', 'ports', 'prediction',
           'prediction_series', 'prediction_sink', 'rows', 'scaling', 'series', 'series_data', 'table_columns',
           'table_data', 'table_generate', 'table_open', 'table_predict', 'targets', 'variables'],
  'job': ['advice', 'describe', 'evaluate', 'folder', 'import', 'job', 'memory', 'model', 'partition', 'predict',
          'run', 'run_checkpoint', 'run_record', 'scores'],
  'job/report': ['chart', 'glimpse', 'map', 'page', 'predictions'],
}
sources = []
foreach folder, names : library_files
  foreach name : names
    sources += files(folder / name + '.c')
  endforeach
endforeach
subdir('model/onnx')
templates = []
foreach name : ['attention', 'conv', 'conv_gradient', 'conv_narrow', 'conv_sparse', 'conv_sweep', 'exact', 'gemm',
                'gemm_dense', 'gemm_fixed', 'gemm_sparse', 'norm', 'random', 'reduce', 'scatter', 'segment', 'update',
                'window']
  templates += files('device/cpu' / name + '_tmpl.c')
endforeach
program_sources = files('cli/address_space.c', 'cli/apply.c', 'cli/bench.c', 'cli/bench_job.c', 'cli/bench_matrix.c',
                        'cli/bench_timing.c', 'cli/cli.c', 'cli/evaluate.c', 'cli/info.c', 'cli/job.c', 'cli/launcher.c',
                        'cli/main.c', 'cli/matmul.c', 'cli/operands.c', 'cli/partition.c', 'cli/predict.c',
                        'cli/train.c')

variants = {'baseline': ['-DVECTOR_BYTES=16']}
if widest_isa != 'baseline'
  variants += {'avx2': ['-DVECTOR_BYTES=32', '-mavx2', '-mfma', '-mbmi', '-mprfchw']}
endif
if widest_isa == 'avx512'
  variants += {'avx512': ['-DVECTOR_BYTES=64', '-mavx512f', '-mavx512dq', '-mavx512vl', '-mavx512bw', '-mfma', '-mbmi',
                          '-mprfchw', '-mprefer-vector-width=512']}
endif

settings = {'include_directories': private_headers, 'dependencies': dependencies, 'gnu_symbol_visibility': 'hidden'}
parts = [static_library('core', sources, kwargs: settings)]
foreach variant, flags : variants
  foreach bits : ['32', '64']
    parts += static_library(variant + '_' + bits, templates, kwargs: settings,
                            c_args: flags + ['-DVARIANT=' + variant, '-DREAL_BITS=' + bits])
  endforeach
endforeach

libshale = shared_library('shale', link_whole: parts, dependencies: dependencies, version: meson.project_version(),
                          install: true)
library_rpath = '$ORIGIN'
internals = declare_dependency(link_with: parts, include_directories: private_headers, dependencies: dependencies)

subdir('device/cuda')
subdir('io/netcdf/module')
