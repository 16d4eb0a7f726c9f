/* Between a solver's strided field and one feature of an array of samples: a COPY kernel for each plane. */
#include "matrix/matrix.h"

enum { DIMENSION_LIMIT = 8 };

typedef struct {
  block field, feature; /* of the first plane */
  int dimensions;
  int64_t extents[DIMENSION_LIMIT], strides[DIMENSION_LIMIT], feature_stride;
  bool packs;
} packing;

static void copy_planes(const packing *p) {
  device cpu;
  cpu_device_init(&cpu, ISA_BASELINE, 1);
  selector in_field = {.period = 1, .advance = p->strides[0]}, in_feature = {.period = 1, .advance = p->feature_stride};
  copy_work work = {p->extents[0], p->extents[1], .from_rows = p->packs ? in_field : in_feature,
                    .to_rows = p->packs ? in_feature : in_field};
  int64_t planes = 1;
  for (int d = 2; d < p->dimensions; d++) planes *= p->extents[d];
  for (int64_t plane = 0; plane < planes; plane++) {
    int64_t offset = 0, rest = plane;
    for (int d = 2; d < p->dimensions; rest /= p->extents[d++]) offset += rest % p->extents[d] * p->strides[d];
    block field = block_part(p->field, offset, work.rows, 0, work.columns);
    block feature = block_columns(p->feature, plane * work.columns, work.columns);
    cpu.run(&cpu,
            &(kernel){KERNEL_COPY, READS(p->packs ? field : feature), WRITES(p->packs ? feature : field), .copy = work},
            0, 1);
  }
}

static shale_status copy_field(bool packs, shale_dtype field_dtype, const void *field, int dimensions,
                               const int64_t *extents, const int64_t *strides, shale_dtype feature_dtype,
                               const void *feature, int64_t feature_stride) {
  TRY(dtype_check(field_dtype));
  TRY(dtype_check(feature_dtype));
  if (dimensions < 1 || dimensions > DIMENSION_LIMIT || !extents || !strides)
    return REFUSE("the field has %d dimensions; expected from 1 to %d, with their extents and strides", dimensions,
                  DIMENSION_LIMIT);
  if (feature_stride < 1) return REFUSE("the feature's stride is %lld; expected at least 1", (long long)feature_stride);
  packing p = {.dimensions = dimensions, .extents = {1, 1}, .feature_stride = feature_stride, .packs = packs};
  bool empty = false;
  for (int d = 0; d < dimensions; d++) {
    if (extents[d] < 0) return REFUSE("extent %d is %lld; expected at least 0", d, (long long)extents[d]);
    empty |= extents[d] == 0;
    p.extents[d] = extents[d];
    p.strides[d] = strides[d];
  }
  if (empty) return SHALE_OK;
  if (!field || !feature) return REFUSE("the field or the feature is NULL");
  p.field = block_of(field, field_dtype, p.extents[0], p.extents[1], p.strides[1]);
  p.feature = block_of(feature, feature_dtype, p.extents[0], p.extents[1], p.extents[0] * feature_stride);
  copy_planes(&p);
  return SHALE_OK;
}

shale_status shale_pack(shale_dtype field_dtype, const void *field, int dimensions, const int64_t *extents,
                        const int64_t *strides, shale_dtype feature_dtype, void *feature, int64_t feature_stride) {
  GUARD_ARITHMETIC();
  return copy_field(true, field_dtype, field, dimensions, extents, strides, feature_dtype, feature, feature_stride);
}

shale_status shale_unpack(shale_dtype field_dtype, void *field, int dimensions, const int64_t *extents,
                          const int64_t *strides, shale_dtype feature_dtype, const void *feature,
                          int64_t feature_stride) {
  GUARD_ARITHMETIC();
  return copy_field(false, field_dtype, field, dimensions, extents, strides, feature_dtype, feature, feature_stride);
}
