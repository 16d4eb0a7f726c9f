/* What tests of fields share: random boxes, and fields beside arrays that every rank has whole. */
#ifndef TESTS_SUPPORT_FIELDS_H
#define TESTS_SUPPORT_FIELDS_H

#include "support/models.h"

#include <stdarg.h>
#include <string.h>

/* [samples, channels, *grid]. The sizes past its axes are 1. */
typedef struct {
  int axes;
  int64_t samples, channels, size[3];
  double *entries;
} array;

static inline int64_t array_cells(const array *a) { return a->size[0] * a->size[1] * a->size[2]; }
static inline int64_t array_entries(const array *a) { return a->samples * a->channels * array_cells(a); }

static inline double *array_at(const array *a, int64_t sample, int64_t channel, const int64_t at[3]) {
  return a->entries + (((sample * a->channels + channel) * a->size[0] + at[0]) * a->size[1] + at[1]) * a->size[2] +
         at[2];
}

/* Gives a shape entries that float32 holds, or with no state zeros. The caller frees them. */
static inline array array_filled(array a, uint64_t *state) {
  for (int axis = a.axes; axis < 3; axis++) a.size[axis] = 1;
  a.entries = calloc((size_t)array_entries(&a) + 1, sizeof(double));
  CHECK(a.entries);
  for (int64_t i = 0; state && i < array_entries(&a); i++) a.entries[i] = (float)(2 * test_uniform(state) - 1);
  return a;
}

static inline bool arrays_are_same(const array *a, const array *b) {
  return array_entries(a) == array_entries(b) &&
         memcmp(a->entries, b->entries, (size_t)array_entries(a) * sizeof(double)) == 0;
}

/* Halves the ranks and cuts their box anywhere, again and again. So boxes are uneven, thin or empty, and form no
 * lattice. */
static inline shale_grid *random_grid(shale_context *context, const array *a, uint64_t seed) {
  int64_t first[3] = {0}, count[] = {a->size[0], a->size[1], a->size[2]};
  for (int rank = shale_context_rank(context), ranks = shale_context_ranks(context); ranks > 1;) {
    const int64_t axis = test_below(&seed, a->axes), cut = test_below(&seed, count[axis] + 1);
    const bool upper = rank >= ranks / 2;
    first[axis] += upper ? cut : 0;
    count[axis] = upper ? count[axis] - cut : cut;
    rank -= upper ? ranks / 2 : 0;
    ranks = upper ? ranks - ranks / 2 : ranks / 2;
    seed += upper;
  }
  shale_grid *grid = NULL;
  CHECK_OK(shale_grid_create(context, a->axes, a->size, first, count, &grid));
  return grid;
}

static inline void copy_own_box(shale_matrix *field, const array *a, bool back) {
  const shale_grid *grid = shale_field_grid(field);
  const int64_t strides[] = {a->size[1] * a->size[2], a->size[2], 1};
  const int64_t first[] = {shale_grid_first(grid, 0), shale_grid_first(grid, 1), shale_grid_first(grid, 2)};
  for (int64_t sample = 0; sample < a->samples && shale_matrix_local_columns(field) > 0; sample++)
    for (int64_t channel = 0; channel < a->channels; channel++) {
      double *corner = array_at(a, sample, channel, first);
      CHECK_OK(back ? shale_field_get(field, sample, channel, SHALE_F64, corner, NULL, strides)
                    : shale_field_put(field, sample, channel, SHALE_F64, corner, NULL, strides));
    }
}

/* On the boxes that a grid has at the array's size. */
static inline shale_matrix *field_from(const shale_grid *boxes, const array *a) {
  shale_grid *grid = NULL;
  shale_matrix *field = NULL;
  CHECK_OK(shale_grid_resize(boxes, a->size, &grid));
  CHECK_OK(shale_field_create(grid, a->channels, a->samples, "dtype: float64", &field));
  shale_grid_destroy(grid);
  copy_own_box(field, a, false);
  return field;
}

static inline void gather_field(shale_matrix *field, const array *a) {
  memset(a->entries, 0, (size_t)array_entries(a) * sizeof(double));
  copy_own_box(field, a, true);
  if (shale_context_ranks(shale_matrix_context(field)) > 1)
    MPI_Allreduce(MPI_IN_PLACE, a->entries, (int)array_entries(a), MPI_UINT64_T, MPI_BOR, MPI_COMM_WORLD);
}

static inline shale_model *field_model(shale_context *context, const char *options, const array *x,
                                       const char *const *layers) {
  shale_model *model = NULL;
  CHECK_OK(shale_model_create(context, options, &model));
  shale_input(model, x->axes + 1, (int64_t[]){x->channels, x->size[0], x->size[1], x->size[2]},
              "field: channels_first");
  for (; *layers; layers++) shale_layer_add(model, NULL, NULL, 0, *layers);
  return model;
}

/* Fills y, which has its shape already. */
static inline void predict_array(shale_model *model, const shale_grid *boxes, const array *x, const array *y) {
  shale_matrix *input = field_from(boxes, x), *output = field_from(boxes, y);
  CHECK_OK(shale_model_predict(model, NULL, &input, &output));
  gather_field(output, y);
  DESTROY(input, output);
}

/* The options of a layer, as they are put together. */
typedef struct {
  char text[400];
} keys;

__attribute__((format(printf, 2, 3))) static inline void add_keys(keys *k, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(k->text + strlen(k->text), sizeof k->text - strlen(k->text), format, arguments);
  va_end(arguments);
}

static inline void add_axes(keys *k, const char *key, int axes, const int64_t *values) {
  add_keys(k, ", %s: [", key);
  for (int axis = 0; axis < axes; axis++) add_keys(k, "%d%s", (int)values[axis], axis + 1 < axes ? ", " : "]");
}

#endif
