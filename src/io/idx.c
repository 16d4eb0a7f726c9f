/* IDX, the format of MNIST: a type, big-endian extents, then big-endian values. */
#include "io/array.h"

static const element types[] = {
    [0x08] = {ELEMENT_UNSIGNED, 1},     [0x09] = {ELEMENT_SIGNED, 1},      [0x0b] = {ELEMENT_SIGNED, 2, true},
    [0x0c] = {ELEMENT_SIGNED, 4, true}, [0x0d] = {ELEMENT_FLOAT, 4, true}, [0x0e] = {ELEMENT_FLOAT, 8, true},
};

static bool recognises(const char *head, int64_t size) {
  uint64_t code = big_endian(head, 3), axes = big_endian(head + 3, 1);
  return code < COUNT(types) && types[code].size > 0 && axes >= 1 && axes <= SOURCE_AXIS_LIMIT;
}

static shale_status open_idx(source *source) {
  char start[4], extents[SOURCE_AXIS_LIMIT][4];
  TRY(input_read(source->input, 0, start, sizeof start));
  if (!recognises(start, sizeof start)) return REFUSE("%s: the file changed while it was read", source->name);
  int64_t axes = (int64_t)big_endian(start + 3, 1), shape[SOURCE_AXIS_LIMIT] = {0};
  TRY(input_read(source->input, 4, extents, 4 * axes));
  for (int i = 0; i < axes; i++) shape[i] = (int64_t)big_endian(extents[i], 4);
  return array_open(source, types[big_endian(start, 3)], (int)axes, shape, 4 + 4 * axes, true);
}

const format idx_format = {"IDX", recognises, .open = open_idx, .read = array_read, .read_portion = array_read_portion};
