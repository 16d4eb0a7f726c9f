/* The optimizer step. It has a kernel of its own so that Adam is one pass in registers, not a dozen over a tile. */
#include "device/cpu/template.h"

#include "ops/update_formula.h"

/* A thread's part of a column is often too short for the hardware to follow, so later entries are asked for. */
enum { PIECE = 4 * LINE, AHEAD = 1024 / sizeof(real) };

ALWAYS_INLINE void update_window(update_kind kind, const kernel *k, window w) {
  const update_terms terms = update_prepare(&k->update, block_data(k->in[1]));
  /* A moment that the rule lacks is never touched, so the weight stands in for it. */
  const block blocks[4] = {k->in[0], k->out[0], k->out[k->outputs > 1], k->out[k->outputs - 1]};
  bool one_column = true;
  for (int b = 0; b < 4; b++) one_column &= blocks[b].stride == w.rows;
  const int64_t rows = one_column ? w.rows * w.columns : w.rows, columns = one_column ? 1 : w.columns;
  for (int64_t j = w.column; j < w.column + columns; j++) {
    real *at[4];
    int64_t ahead[4];
    for (int b = 0; b < 4; b++) {
      at[b] = (real *)block_data(blocks[b]) + w.row + j * blocks[b].stride;
      ahead[b] = one_column ? AHEAD : (1 + AHEAD / rows) * blocks[b].stride;
    }
    real *gradient = at[0], *weight = at[1], *first = at[2], *second = at[3];
    int64_t top = 0;
    for (; top + PIECE <= rows; top += PIECE) {
      UNROLLED
      for (int b = 0; b < 4; b++) claim_entries(at[b] + top + ahead[b], PIECE);
#pragma omp simd
      for (int64_t i = 0; i < PIECE; i++)
        weight[top + i] =
            update_entry(kind, &terms, weight[top + i], gradient[top + i], first + top + i, second + top + i);
    }
#pragma omp simd
    for (int64_t i = top; i < rows; i++)
      weight[i] = update_entry(kind, &terms, weight[i], gradient[i], first + i, second + i);
  }
}

#define UPDATE_CASE(kind)                                                                                              \
  case kind: update_window(kind, kernel, window); break;

void INSTANCE(cpu_update)(const device *device, const kernel *kernel, window window) {
  if (((const real *)block_data(kernel->in[1]))[FACTOR_REFUSED] != 0) return;
  switch (kernel->update.kind) { UPDATE_KINDS(UPDATE_CASE) }
}
