protobuf = dependency('libprotobuf-c', required: get_option('onnx'), include_type: 'system')
protoc = find_program('protoc-c', required: protobuf.found() ? get_option('onnx') : false)
with_onnx = protobuf.found() and protoc.found()

if with_onnx
  dependencies += protobuf
  sources += custom_target(input: 'schema.proto', output: ['schema.pb-c.c', 'schema.pb-c.h'],
                           command: [protoc, '--proto_path=@CURRENT_SOURCE_DIR@', '--c_out=@OUTDIR@', '@INPUT@'])
  foreach name : ['arrange', 'assign', 'constant', 'describe', 'ends', 'entrywise', 'file', 'fold', 'grids', 'node',
                  'norms', 'onnx', 'operators', 'parts', 'products', 'recurrence', 'reductions', 'shapes', 'simplify',
                  'sketch', 'view', 'walk', 'windows']
    sources += files(name + '.c')
  endforeach
else
  sources += files('absent.c')
endif
