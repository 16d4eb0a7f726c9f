/* Boxes and ranges of arrays, as files have them and as collections join them, against a value's own place. */
#include "files.h"
#include "io/collection.h"
#include "io/portion.h"

#include <stdio.h>

enum { AXES = 4, ROOM = 2048 };

/* A .npy file whose entries are `base` plus their positions in C order. */
static const char *save_positions(shale_context *context, const char *name, const int64_t *shape, bool fortran,
                                  int base) {
  char content[128 + ROOM * sizeof(int32_t)] = "\x93NUMPY\1\0\x76";
  const int length = snprintf(content + 10, 118, "{'descr': '<i4', 'fortran_order': %s, 'shape': (%d, %d, %d, %d)}",
                              fortran ? "True" : "False", (int)shape[0], (int)shape[1], (int)shape[2], (int)shape[3]);
  memset(content + 10 + length, ' ', (size_t)(118 - length));
  const int64_t count = shape_count(AXES, shape);
  for (int64_t position = 0; position < count; position++) {
    int64_t stored = 0, rest = position;
    for (int axis = AXES - 1; axis >= 0; rest /= shape[axis--]) stored = stored * shape[axis] + rest % shape[axis];
    memcpy(content + 128 + 4 * (fortran ? stored : position), &(int32_t){base + (int32_t)position}, 4);
  }
  return save(context, name, content, 128 + 4 * count);
}

static void check_box(source *file, uint64_t *seed) {
  double values[ROOM];
  portion wanted = {.dtype = SHALE_F64, .values = (char *)values};
  const bool backwards = test_below(seed, 2);
  for (int64_t i = 0, step = 1; i < file->axes; i++) {
    const int64_t axis = backwards ? file->axes - 1 - i : i;
    wanted.first[axis] = test_below(seed, file->shape[axis]);
    wanted.count[axis] = 1 + test_below(seed, file->shape[axis] - wanted.first[axis]);
    wanted.steps[axis] = step;
    step *= wanted.count[axis];
  }
  CHECK_OK(source_read_portion(file, &wanted));

  for (int64_t entry = 0; entry < shape_count(file->axes, wanted.count); entry++) {
    int64_t position = 0;
    for (int axis = 0; axis < file->axes; axis++)
      position = position * file->shape[axis] + wanted.first[axis] +
                 entry / MAX(wanted.steps[axis], 1) % MAX(wanted.count[axis], 1);
    CHECK(values[entry] == (double)position);
  }
}

static void check_range(source *file, uint64_t *seed) {
  int64_t values[ROOM];
  const int64_t row = test_below(seed, file->rows), rows = 1 + test_below(seed, file->rows - row);
  const int64_t first = test_below(seed, file->columns), count = 1 + test_below(seed, file->columns - first);
  CHECK_OK(source_read_range(file, row, rows, first, count, SHALE_I64, values));
  for (int64_t i = 0; i < rows * count; i++) CHECK(values[i] == (row + i / count) * file->columns + first + i % count);

  const int64_t chosen[] = {first + count - 1, first};
  CHECK_OK(source_read_local(file, row, rows, &(selection){.columns = chosen, .count = 2}, SHALE_I64, values));
  for (int64_t i = 0; i < rows * 2; i++) CHECK(values[i] == (row + i / 2) * file->columns + chosen[i % 2]);
}

TEST(any_part_of_joined_files_has_its_own_values) {
  static const char *const names[] = {"0.npy", "1.npy", "2.npy", "3.npy", "4.npy", "5.npy", "6.npy"};
  uint64_t seed = 17;
  for (int trial = 0; trial < 6; trial++) {
    int64_t shape[AXES];
    int base = 0;
    for (int axis = 0; axis < AXES; axis++) shape[axis] = 1 + test_below(&seed, 4);
    for (int i = 0; i < COUNT(names); i++) {
      shape[0] = i == 2 ? 0 : 1 + test_below(&seed, 3);
      save_positions(context, names[i], shape, test_below(&seed, 2), base);
      base += (int)shape_count(AXES, shape);
    }

    pool pool = {0};
    source *joined = NULL;
    const char *pattern = pool_format(&pool, "%s", test_path("[0-6].npy"));
    CHECK_OK(collection_open(
        &pool, context, &(collection_request){.paths = &pattern, .path_count = 1, .has_runs = trial % 2}, &joined));
    CHECK(joined->rows * joined->columns == base && joined->axes == AXES - trial % 2);
    for (int i = 0; i < 40; i++) {
      check_box(joined, &seed);
      check_range(joined, &seed);
    }
    pool_release(&pool);
  }
  CHECK_QUIET();
}
