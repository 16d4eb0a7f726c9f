/* The WINDOW kernel, a vector of channels at a time. Threads share the output's cells. */
#include "device/cpu/template.h"

/* One output cell: its taps along each axis, and its sample's place in the inputs. */
typedef struct {
  const window_tap *first[GRID_AXES], *end[GRID_AXES];
  int64_t sample;
} cell;

/* What is known of a vector of channels so far. */
typedef struct {
  vector value, code;
} result;

ALWAYS_INLINE result take_term(const window_operation operation, result r, vector x, vector codes, real weight) {
  if (operation == WINDOW_SUM) return (result){.value = vector_multiply_add(x, vector_of(weight), r.value)};
  if (operation == WINDOW_ROUTE)
    return (result){.value = r.value + vector_choose((vector_bits)(codes == weight), x, (vector){0})};
  const vector_bits wins = (vector_bits)((x > r.value) | (x != x) | (r.code < 0));
  return (result){.value = vector_choose(wins, x, r.value), .code = vector_choose(wins, vector_of(weight), r.code)};
}

ALWAYS_INLINE double join_weights(const window_operation operation, double a, double b) {
  return operation == WINDOW_SUM ? a * b : a + b;
}

ALWAYS_INLINE result combine(const window_operation operation, const kernel *k, const cell *c, int64_t row,
                             lane_mask lanes) {
  const window_axis *axes = k->window.axes;
  const block in = k->in[0], codes = k->in[operation == WINDOW_ROUTE];
  result r = {.value = vector_of(operation == WINDOW_MAX ? -(real)INFINITY : 0), .code = vector_of(-1)};
  for (const window_tap *z = c->first[0]; z < c->end[0]; z++)
    for (const window_tap *y = c->first[1]; y < c->end[1]; y++) {
      const int64_t line = ((c->sample * axes[0].inputs + z->input) * axes[1].inputs + y->input) * axes[2].inputs;
      const double weight = join_weights(operation, z->weight, y->weight);
      for (const window_tap *x = c->first[2]; x < c->end[2]; x++) {
        const int64_t column = line + x->input;
        r = take_term(operation, r, vector_load_part((const real *)block_data(in) + row + column * in.stride, lanes),
                      vector_load_part((const real *)block_data(codes) + row + column * codes.stride, lanes),
                      (real)join_weights(operation, weight, x->weight));
      }
    }
  return r;
}

ALWAYS_INLINE void find_taps(cell *c, const window_axis *axes, int axis, int64_t output) {
  c->first[axis] = axes[axis].taps + axes[axis].starts[output];
  c->end[axis] = axes[axis].taps + axes[axis].starts[output + 1];
}

ALWAYS_INLINE void do_cells(const window_operation operation, const kernel *k, int64_t column, int64_t end) {
  const window_axis *axes = k->window.axes;
  const block out = k->out[0], codes = k->out[operation == WINDOW_MAX];
  while (column < end) {
    const int64_t line = column / axes[2].outputs, plane = line / axes[1].outputs;
    cell c = {.sample = plane / axes[0].outputs};
    find_taps(&c, axes, 0, plane % axes[0].outputs);
    find_taps(&c, axes, 1, line % axes[1].outputs);

    for (int64_t x = column % axes[2].outputs; x < axes[2].outputs && column < end; x++, column++) {
      find_taps(&c, axes, 2, x);
      for (int64_t row = 0; row < out.rows; row += LANES) {
        const lane_mask lanes = first_lanes(out.rows - row);
        const result r = combine(operation, k, &c, row, lanes);
        real *to = (real *)block_data(out) + row + column * out.stride;
        vector total = r.value;
        if (k->accumulate) total += vector_load_part(to, lanes);
        vector_store_part(to, lanes, total);
        if (operation == WINDOW_MAX)
          vector_store_part((real *)block_data(codes) + row + column * codes.stride, lanes, r.code);
      }
    }
  }
}

void INSTANCE(cpu_window)(const device *device, const kernel *kernel, int thread, int threads) {
  const int64_t first = share_start(kernel->out[0].columns, thread, threads);
  const int64_t end = share_start(kernel->out[0].columns, thread + 1, threads);
  switch (kernel->window.operation) {
  case WINDOW_SUM: do_cells(WINDOW_SUM, kernel, first, end); break;
  case WINDOW_MAX: do_cells(WINDOW_MAX, kernel, first, end); break;
  case WINDOW_ROUTE: do_cells(WINDOW_ROUTE, kernel, first, end); break;
  }
}
