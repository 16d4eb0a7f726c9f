/* Convolutions with random kernels, strides, modes and boxes: against their definition, and against one rank's bits. */
#include "support/fields.h"

enum { ZEROS, CIRCULAR, REFLECT, REPLICATE, MODES };

typedef struct {
  bool transposed, single;
  int64_t groups, kernel[3], stride[3], dilation[3], padding[3], further[3], mode[3];
  array x, y;
} problem;

static void draw_axis(problem *p, int axis, uint64_t *state) {
  do {
    const int64_t size = p->x.size[axis] = 1 + test_below(state, 18 / p->x.axes);
    const int64_t stride = p->stride[axis] = 1 + test_below(state, 2) * test_below(state, 3);
    p->kernel[axis] = 1 + test_below(state, 6 - p->x.axes);
    p->dilation[axis] = 1 + test_below(state, 2) * test_below(state, 3);
    const int64_t span = p->dilation[axis] * (p->kernel[axis] - 1) + 1;
    const int64_t padding = p->padding[axis] = test_below(state, 2) ? span / 2 : test_below(state, 5);
    p->further[axis] = test_below(state, stride);
    p->mode[axis] = p->transposed ? ZEROS : test_below(state, MODES);
    if (p->mode[axis] == REFLECT && padding >= size) p->mode[axis] = CIRCULAR;
    p->y.size[axis] = p->transposed ? (size - 1) * stride + span - 2 * padding + p->further[axis]
                                    : (size + 2 * padding - span + stride) / stride;
  } while (p->y.size[axis] < 1);
}

/* Channels that fill no vector, one, and several panels; on one axis alone enough for a sum of several slices.
 * `rectified` ones are wide, and have so many zeros that all but the smallest boxes skip them. */
static problem draw_problem(uint64_t *state, bool rectified) {
  static const int64_t widths[] = {1, 2, 3, 5, 8, 16, 19, 70, 150};
  problem p = {.transposed = test_below(state, 3) == 0,
               .single = test_below(state, 2),
               .groups = 1 + test_below(state, 2) * test_below(state, 3),
               .kernel = {1, 1, 1},
               .stride = {1, 1, 1},
               .dilation = {1, 1, 1}};
  p.x.axes = p.y.axes = 1 + (int)test_below(state, 3);
  p.x.samples = p.y.samples = 1 + test_below(state, 3);
  const int64_t choices = p.x.axes == 1 ? 9 : 9 - p.x.axes;
  p.x.channels = p.groups * widths[test_below(state, choices)];
  p.y.channels = p.groups * widths[test_below(state, choices)];
  if (test_below(state, 5) == 0) p.groups = p.x.channels = p.y.channels;
  if (rectified) {
    p.x.axes = p.y.axes = 1 + p.x.axes % 2;
    p.x.samples = p.y.samples = 8;
    p.groups = 1 + (p.groups == 2);
    p.x.channels = p.groups * (test_below(state, 2) ? 128 : 48);
    p.y.channels = p.groups * (test_below(state, 4) ? 128 : 3);
  }
  for (int axis = 0; axis < p.x.axes; axis++) draw_axis(&p, axis, state);
  p.x = array_filled(p.x, state);
  p.y = array_filled(p.y, state);
  for (int64_t i = 0; rectified && i < array_entries(&p.x); i++) p.x.entries[i] *= p.x.entries[i] > 0.3;
  for (int64_t i = 0; rectified && i < array_entries(&p.y); i++) p.y.entries[i] *= p.y.entries[i] > 0.3;
  return p;
}

static shale_model *model_of(shale_context *context, const problem *p) {
  static const char *const modes[] = {"zeros", "circular", "reflect", "replicate"};
  keys k = {""};
  add_keys(&k, "type: conv%s, channels: %d, groups: %d", p->transposed ? "_transpose" : "", (int)p->y.channels,
           (int)p->groups);
  add_axes(&k, "kernel", p->x.axes, p->kernel);
  add_axes(&k, "stride", p->x.axes, p->stride);
  add_axes(&k, "dilation", p->x.axes, p->dilation);
  add_axes(&k, "padding", p->x.axes, p->padding);
  if (p->transposed) add_axes(&k, "output_padding", p->x.axes, p->further);
  for (int axis = 0; !p->transposed && axis < p->x.axes; axis++)
    add_keys(&k, "%s%s%s", axis == 0 ? ", padding_mode: [" : "", modes[p->mode[axis]],
             axis + 1 < p->x.axes ? ", " : "]");
  return field_model(context, p->single ? "dtype: float32" : "dtype: float64", &p->x, LAYERS(k.text));
}

/* A step's results, for a gradient of the output that is the problem's y. */
typedef struct {
  array y, dx, weight, dweight, bias, dbias;
} results;

static array array_of_matrix(const shale_matrix *m) {
  const array a = array_filled((array){.samples = shale_matrix_columns(m), .channels = shale_matrix_rows(m)}, NULL);
  gather_all(m, a.entries);
  return a;
}

static void release(const results *r) {
  const array *all[] = {&r->y, &r->dx, &r->weight, &r->dweight, &r->bias, &r->dbias};
  for (int i = 0; i < 6; i++) free(all[i]->entries);
}

static results run_step(shale_context *context, const problem *p, bool reproducible, uint64_t seed) {
  shale_model *model = model_of(context, p);
  shale_trainer *trainer =
      trainer_for(model, reproducible ? "input_gradients: true, reproducible: true" : "input_gradients: true");
  shale_grid *grid = random_grid(context, &p->x, seed);
  shale_matrix *x = field_from(grid, &p->x), *y = field_from(grid, &p->y), *dy = field_from(grid, &p->y);
  CHECK_OK(shale_trainer_forward(trainer, NULL, &x, NULL, &y));
  CHECK_OK(shale_trainer_backward(trainer, &dy));
  CHECK_OK(shale_matrix_copy(gradient_of(trainer, "input"), x));

  const results r = {.y = array_filled(p->y, NULL),
                     .dx = array_filled(p->x, NULL),
                     .weight = array_of_matrix(weight_of(model, "0.weight")),
                     .dweight = array_of_matrix(gradient_of(trainer, "0.weight")),
                     .bias = array_of_matrix(weight_of(model, "0.bias")),
                     .dbias = array_of_matrix(gradient_of(trainer, "0.bias"))};
  gather_field(y, &r.y);
  gather_field(x, &r.dx);
  DESTROY(x, y, dy);
  shale_grid_destroy(grid);
  shale_trainer_destroy(trainer);
  shale_model_destroy(model);
  return r;
}

static void locate(int64_t index, const int64_t size[3], int64_t at[3]) {
  for (int axis = 2; axis >= 0; index /= size[axis--]) at[axis] = index % size[axis];
}

/* Turns a tap into the cell of the finer grid that it is on; false if that is a zero of the padding. */
static bool follow_tap(const problem *p, const int64_t coarse[3], int64_t at[3]) {
  for (int axis = 0; axis < 3; axis++) {
    const int64_t size = (p->transposed ? p->y : p->x).size[axis];
    int64_t i = coarse[axis] * p->stride[axis] + at[axis] * p->dilation[axis] - p->padding[axis];
    if (p->mode[axis] == CIRCULAR) i = (i % size + size) % size;
    if (p->mode[axis] == REFLECT) i = i < size ? llabs(i) : 2 * (size - 1) - i;
    if (p->mode[axis] == REPLICATE) i = i < 0 ? 0 : i < size ? i : size - 1;
    if (i < 0 || i >= size) return false;
    at[axis] = i;
  }
  return true;
}

/* Takes one tap's terms away from the results, which should so come to 0. */
static void subtract_terms(const problem *p, const results *r, int64_t sample, const int64_t coarse[3],
                           const int64_t fine[3], int64_t tap) {
  const int64_t rows = r->weight.channels, others = (p->transposed ? p->y : p->x).channels / p->groups;
  const int64_t taps = r->weight.samples / others, *of_x = p->transposed ? coarse : fine,
                *of_y = p->transposed ? fine : coarse;
  for (int64_t row = 0; row < rows; row++)
    for (int64_t other = 0; other < others; other++) {
      const int64_t channel = row / (rows / p->groups) * others + other, entry = row + (other * taps + tap) * rows;
      const int64_t in = p->transposed ? row : channel, out = p->transposed ? channel : row;
      const double w = r->weight.entries[entry], x = *array_at(&p->x, sample, in, of_x),
                   dy = *array_at(&p->y, sample, out, of_y);
      *array_at(&r->y, sample, out, of_y) -= w * x;
      *array_at(&r->dx, sample, in, of_x) -= w * dy;
      r->dweight.entries[entry] -= x * dy;
    }
}

static void check_zeros(const array *a, double tolerance) {
  for (int64_t i = 0; i < array_entries(a); i++) CHECK_NEAR(a->entries[i], 0, tolerance);
}

static void check_definition(const problem *p, const results *r, bool reproducible) {
  const array *coarse = p->transposed ? &p->x : &p->y;
  for (int64_t column = 0; column < coarse->samples * array_cells(coarse); column++)
    for (int64_t tap = 0; tap < p->kernel[0] * p->kernel[1] * p->kernel[2]; tap++) {
      int64_t cell[3], fine[3];
      locate(column, coarse->size, cell);
      locate(tap, p->kernel, fine);
      if (follow_tap(p, cell, fine)) subtract_terms(p, r, column / array_cells(coarse), cell, fine, tap);
    }
  for (int64_t i = 0; i < array_entries(&p->y); i++) {
    const int64_t channel = i / array_cells(&p->y) % p->y.channels;
    r->y.entries[i] -= r->bias.entries[channel];
    r->dbias.entries[channel] -= p->y.entries[i];
  }

  /* Rounding errors grow as the root of the terms; a fixed-point term has 16 bits in float32, and 45 in float64. */
  const double root = sqrt((double)(p->y.samples * (array_cells(&p->x) + array_cells(&p->y)))),
               unit = p->single ? 1e-6 : 1e-14;
  check_zeros(&r->y, 10 * unit);
  check_zeros(&r->dx, 100 * unit);
  check_zeros(&r->dbias, 10 * unit * root);
  check_zeros(&r->dweight, (reproducible ? 40 : 10) * unit * root);
}

TEST(convolutions_of_random_shapes_on_random_boxes) {
  const bool on_cpu = strcmp(test_device(), "cpu") == 0;
  shale_context *alone = context_alone();
  for (uint64_t seed = 0; seed < (on_cpu ? 135 : 24); seed++) {
    uint64_t state = seed;
    const problem p = draw_problem(&state, seed >= 120);
    const bool reproducible = on_cpu && seed % 2;
    const results split = run_step(context, &p, reproducible, seed);
    if (on_cpu) {
      const results whole = run_step(alone, &p, reproducible, seed);
      CHECK(arrays_are_same(&split.y, &whole.y) && arrays_are_same(&split.dx, &whole.dx));
      CHECK(!reproducible ||
            (arrays_are_same(&split.dweight, &whole.dweight) && arrays_are_same(&split.dbias, &whole.dbias)));
      release(&whole);
    }
    if ((int)seed % shale_context_ranks(context) == shale_context_rank(context))
      check_definition(&p, &split, reproducible);
    release(&split);
    free(p.x.entries);
    free(p.y.entries);
  }
  shale_context_destroy(alone);
}

/* A channel of zeros is skipped, unless a weight that is not finite must make it NaN. */
TEST(convolutions_do_not_skip_zeros_times_infinity) {
  const array x = array_filled((array){.axes = 1, .samples = 1, .channels = 64, .size = {400}}, NULL);
  const array y = array_filled((array){.axes = 1, .samples = 1, .channels = 128, .size = {400}}, NULL);
  shale_model *model = field_model(context, NULL, &x, LAYERS("type: conv, channels: 128, kernel: 1, bias: false"));
  shale_grid *grid = random_grid(context, &x, 0);
  CHECK_OK(shale_matrix_set(weight_of(model, "0.weight"), 5, 9, INFINITY));
  predict_array(model, grid, &x, &y);
  for (int64_t i = 0; i < array_entries(&y); i++) CHECK(i / 400 == 5 ? isnan(y.entries[i]) : y.entries[i] == 0);
  shale_grid_destroy(grid);
  shale_model_destroy(model);
  free(x.entries);
  free(y.entries);
}

/* In the second model an identity keeps the norm from being folded. One channel lies 10^4 deviations from 0. */
TEST(convolutions_take_in_a_norm_after_a_rectifier) {
  uint64_t state = 1;
  const array x = array_filled((array){.axes = 2, .samples = 2, .channels = 5, .size = {6, 7}}, &state);
  for (int64_t i = 0; i < array_entries(&x); i++)
    if (i / 42 % 5 == 2) x.entries[i] = (float)(x.entries[i] + 1e4);
  shale_grid *grid = random_grid(context, &x, 2);
  for (int zeros = 0; zeros < 2; zeros++) {
    array y[2];
    for (int apart = 0; apart < 2; apart++) {
      keys k = {""};
      add_keys(&k, "type: conv, channels: 64, kernel: [3, 2], padding: same, padding_mode: %s",
               zeros ? "zeros" : "circular");
      shale_model *model =
          field_model(context, NULL, &x,
                      LAYERS(apart ? "type: expr, expr: 'relu(a) * 1'" : "type: relu", "type: batch_norm", k.text));
      CHECK_OK(shale_matrix_fill_uniform(weight_of(model, "1.running_mean"), 0, 1, 1));
      CHECK_OK(shale_matrix_set(weight_of(model, "1.running_mean"), 2, 0, 1e4));
      CHECK_OK(shale_matrix_fill_uniform(weight_of(model, "1.running_var"), 0.5, 2, 2));
      CHECK_OK(shale_matrix_fill_normal(weight_of(model, "1.weight"), 0, 1, 3));
      CHECK_OK(shale_matrix_fill_normal(weight_of(model, "1.bias"), 0, 1, 4));
      y[apart] = array_filled((array){.axes = 2, .samples = 2, .channels = 64, .size = {6, 7}}, NULL);
      predict_array(model, grid, &x, &y[apart]);
      shale_model_destroy(model);
    }
    CHECK(arrays_are_same(&y[0], &y[1]) == zeros);
    for (int64_t i = 0; i < array_entries(&y[0]); i++) CHECK_NEAR(y[0].entries[i], y[1].entries[i], 2e-6);
    free(y[0].entries);
    free(y[1].entries);
  }
  shale_grid_destroy(grid);
  free(x.entries);
}
