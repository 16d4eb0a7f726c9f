/* The WINDOW kernel, a few vectors of channels at a time. Threads share the output's cells. */
#include "device/cpu/template.h"

/* One output cell: its taps along each axis, its sample, and its column. */
typedef struct {
  const window_tap *first[GRID_AXES], *end[GRID_AXES];
  int64_t sample, column;
} cell;

/* What is known of a vector of channels so far. */
typedef struct {
  vector value, code;
} result;

ALWAYS_INLINE result take_term(const window_operation operation, result r, vector x, vector codes, real weight) {
  if (operation == WINDOW_SUM) return (result){.value = vector_multiply_add(x, vector_of(weight), r.value)};
  if (operation == WINDOW_ROUTE)
    return (result){.value = r.value + vector_choose((vector_bits)(codes == weight), x, (vector){0})};
  // NOLINTNEXTLINE(misc-redundant-expression): it finds NaN
  const vector_bits wins = (vector_bits)((x > r.value) | (x != x) | (r.code < 0));
  return (result){.value = vector_choose(wins, x, r.value), .code = vector_choose(wins, vector_of(weight), r.code)};
}

ALWAYS_INLINE double join_weights(const window_operation operation, double a, double b) {
  return operation == WINDOW_SUM ? a * b : a + b;
}

enum { MOST_VECTORS = 4 };

ALWAYS_INLINE vector load(block from, int64_t row, int64_t column, const int vectors, lane_mask lanes) {
  const real *at = (const real *)block_data(from) + row + column * from.stride;
  return vectors > 1 ? vector_load(at) : vector_load_part(at, lanes);
}

/* Does some whole vectors of channels, or a part of one. */
ALWAYS_INLINE void combine(const window_operation operation, const int vectors, const kernel *k, const cell *c,
                           int64_t row) {
  const window_axis *axes = k->window.axes;
  const block in = k->in[0], codes = k->in[operation == WINDOW_ROUTE], out = k->out[0];
  const lane_mask lanes = first_lanes(vectors > 1 ? LANES : out.rows - row);
  result r[MOST_VECTORS];
  UNROLLED
  for (int v = 0; v < vectors; v++)
    r[v] = (result){.value = vector_of(operation == WINDOW_MAX ? -(real)INFINITY : 0), .code = vector_of(-1)};

  for (const window_tap *z = c->first[0]; z < c->end[0]; z++)
    for (const window_tap *y = c->first[1]; y < c->end[1]; y++) {
      const int64_t line = ((c->sample * axes[0].inputs + z->input) * axes[1].inputs + y->input) * axes[2].inputs;
      const double weight = join_weights(operation, z->weight, y->weight);
      for (const window_tap *x = c->first[2]; x < c->end[2]; x++) {
        UNROLLED
        for (int64_t v = 0; v < vectors; v++)
          r[v] = take_term(operation, r[v], load(in, row + v * LANES, line + x->input, vectors, lanes),
                           load(codes, row + v * LANES, line + x->input, vectors, lanes),
                           (real)join_weights(operation, weight, x->weight));
      }
    }

  const block made_codes = k->out[operation == WINDOW_MAX];
  const bool adds = k->accumulate;
  UNROLLED
  for (int64_t v = 0; v < vectors; v++) {
    const int64_t first = row + v * LANES;
    if (adds) r[v].value += load(out, first, c->column, vectors, lanes);
    vector_store_part((real *)block_data(out) + first + c->column * out.stride, lanes, r[v].value);
    if (operation == WINDOW_MAX)
      vector_store_part((real *)block_data(made_codes) + first + c->column * made_codes.stride, lanes, r[v].code);
  }
}

ALWAYS_INLINE void find_taps(cell *c, const window_axis *axes, int axis, int64_t output) {
  c->first[axis] = axes[axis].taps + axes[axis].starts[output];
  c->end[axis] = axes[axis].taps + axes[axis].starts[output + 1];
}

ALWAYS_INLINE void do_cells(const window_operation operation, const kernel *k, int64_t column, int64_t end) {
  const window_axis *axes = k->window.axes;
  const int64_t rows = k->out[0].rows;
  while (column < end) {
    const int64_t line = column / axes[2].outputs, plane = line / axes[1].outputs;
    cell c = {.sample = plane / axes[0].outputs};
    find_taps(&c, axes, 0, plane % axes[0].outputs);
    find_taps(&c, axes, 1, line % axes[1].outputs);

    for (int64_t x = column % axes[2].outputs; x < axes[2].outputs && column < end; x++, column++) {
      find_taps(&c, axes, 2, x);
      c.column = column;
      int64_t row = 0;
      for (; rows - row >= (int64_t)MOST_VECTORS * LANES; row += (int64_t)MOST_VECTORS * LANES)
        combine(operation, MOST_VECTORS, k, &c, row);
      for (; rows - row >= (int64_t)2 * LANES; row += (int64_t)2 * LANES) combine(operation, 2, k, &c, row);
      for (; row < rows; row += LANES) combine(operation, 1, k, &c, row);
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
