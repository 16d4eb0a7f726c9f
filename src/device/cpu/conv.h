/* What a convolution and its gradient share: both are *sweeps* of a packed panel over a field where it lies. */
#ifndef DEVICE_CPU_CONV_H
#define DEVICE_CPU_CONV_H

#include "device/cpu/fixed.h"
#include "device/cpu/gemm_marks.h"

enum {
  SWEEP_DEPTH = 576, /* terms: whole taps of 3 x 3 for most widths, and whole runs of a fixed-point sum */
  SWEEP_LINES = 960,
  LINE_MULTIPLE = 48, /* that suits tiles of every width, and cache lines */
  NARROW_ROWS = 4,
  SHALLOW = 96 /* taps times channels: with so few, the time goes to memory, and a tall panel passes over it once */
};

typedef enum {
  SWEEP_DENSE,
  SWEEP_LANEWISE, /* each row has an entry of b of its own, and those follow one another */
  SWEEP_NARROW,   /* for a few rows: the vectors lie along the terms, which come LINE at a time */
  SWEEP_SPARSE    /* skips the zeros of b, with the bits of DENSE; the rows are STRIP_ROWS */
} sweep_kind;

/* Terms that lie evenly in the field. */
typedef struct {
  int64_t first, end;
  bool closes; /* a fixed-point run */
} run;

/* Line j of the result lies at c + c_at[j], and is the sum over the terms k of the panel's column k times the entry of
 * b at b_at[j] + k, where k takes the places of the runs in turn. Each sum is a chain of multiply-adds from `start`,
 * which is then added to the result, or to 0. That last sum turns -0 into 0, so leaving out zeros changes no bit.
 *
 * For a convolution the lines are cells, and the terms taps and channels. For its gradient it is the other way round.
 */
typedef struct {
  _Alignas(64) real panel[SWEEP_DEPTH * STRIP_ROWS], start[STRIP_ROWS];
  run runs[SWEEP_DEPTH];
  int64_t b_at[SWEEP_LINES], c_at[SWEEP_LINES];
  int64_t rows, lines, depth, run_count, step;
  const real *b;
  void *c;
  sweep_kind kind;
  bool add;
  bool fixed; /* the sums are in fixed point, and c is int64 */
} sweep;

void INSTANCE(conv_sweep)(const sweep *s);
void INSTANCE(conv_sweep_narrow)(const sweep *s);
void INSTANCE(conv_sweep_sparse)(const sweep *s);

/* Whether a field has zeros enough for skipping them to pay, if words of so many terms are marked. */
bool INSTANCE(conv_skipping_pays)(block field, int64_t word);

/* Stores some rows of a line of fixed-point sums, or adds them. */
static inline void sweep_store_wholes(const sweep *s, int64_t line, int64_t row, int64_t rows, const void *sums) {
  const int64_t kept = s->add ? -1 : 0;
  int64_t *to = (int64_t *)s->c + s->c_at[line] + row;
  const whole *from = sums;
#pragma omp simd
  for (int64_t i = 0; i < rows; i++) to[i] = from[i] + (to[i] & kept);
}

static inline int64_t sweep_vectors(const sweep *s) { return divide_up(s->rows, LANES); }
static inline real *sweep_next_column(sweep *s) { return s->panel + s->depth * sweep_vectors(s) * LANES; }

/* Adds `count` terms, whose columns are packed already. */
static inline void sweep_add_terms(sweep *s, int64_t first, int64_t count) {
  run *last = &s->runs[MAX(s->run_count - 1, 0)];
  if (s->run_count == 0 || last->end != first || last->closes)
    *(last = &s->runs[s->run_count++]) = (run){.first = first};
  last->end = first + count * s->step;
  s->depth += count;
  last->closes = s->fixed && s->depth % FIXED_RUN == 0;
}

/* Packs the next `count` columns, which lie `across` apart, with zeros after their rows. */
static inline void sweep_pack(sweep *s, const real *from, int64_t across, int64_t count) {
  const int64_t full = (sweep_vectors(s) - 1) * LANES;
  const lane_mask last = first_lanes(s->rows - full);
  for (real *to = sweep_next_column(s); count > 0; count--, from += across, to += full + LANES) {
    UNROLLED
    for (int64_t i = 0; i < STRIP_ROWS - LANES; i += LANES)
      if (i < full) vector_store(to + i, vector_load(from + i));
    vector_store(to + full, vector_load_part(from + full, last));
  }
}

/* The result's rows are cut into panels, none of which spans two groups; unless each group has one channel on both
 * sides, which makes one wide group whose sweeps are lanewise. */
typedef struct {
  int64_t rows, channels; /* of a group: the result's, and the field's */
  int64_t each, count;    /* panels in a group, and in all */
  int64_t height;         /* of a panel */
  sweep_kind kind;
} paneling;

/* Every thread comes to the same cut. For the `gradient`, zeros are marked a cache line of channels at a time. */
static inline paneling cut_into_panels(const kernel *k, bool gradient) {
  const int64_t rows = k->out[0].rows, groups = k->conv.groups;
  paneling p = {.rows = rows / groups, .channels = k->in[CONV_FIELD].rows / groups, .height = TILE_ROWS};
  const bool in_lines = p.channels % LINE == 0, shallow = conv_taps(&k->conv) * p.channels <= SHALLOW;
  if (groups > 1 && p.rows == 1 && p.channels == 1) {
    p.kind = SWEEP_LANEWISE;
    p.rows = rows;
  } else if (!gradient && p.rows <= NARROW_ROWS && in_lines && !shallow) {
    p.kind = SWEEP_NARROW;
  } else if (p.rows % STRIP_ROWS == 0 && (in_lines || !gradient) &&
             INSTANCE(conv_skipping_pays)(k->in[CONV_FIELD], gradient ? RUN : MIN(p.channels, RUN))) {
    p.kind = SWEEP_SPARSE;
    p.height = STRIP_ROWS;
  }
  const bool packs_any_height = gradient || !k->conv.transposed || p.kind == SWEEP_LANEWISE;
  if (shallow && (packs_any_height || p.rows % STRIP_ROWS == 0)) p.height = STRIP_ROWS;
  p.each = divide_up(p.rows, p.height);
  p.count = p.each * (rows / p.rows);
  return p;
}

typedef struct {
  int64_t row, rows;
  int64_t channel; /* the first of the field's that it reads */
} panel;

static inline panel panel_at(paneling p, int64_t index) {
  const int64_t group = index / p.each, within = index % p.each * p.height;
  return (panel){.row = group * p.rows + within,
                 .rows = MIN(p.height, p.rows - within),
                 .channel = p.kind == SWEEP_LANEWISE ? within : group * p.channels};
}

/* A field with no cells is never read, and any address serves. */
static inline const real *field_entries(const kernel *k) {
  return block_data(block_entries(k->in[CONV_FIELD]) > 0 ? k->in[CONV_FIELD] : k->out[0]);
}

/* The column of the input at these places, which may lie outside it. */
static inline int64_t input_column(const conv_work *w, int64_t sample, const int64_t at[GRID_AXES]) {
  return ((sample * w->axes[0].inputs + at[0]) * w->axes[1].inputs + at[1]) * w->axes[2].inputs + at[2];
}

/* An output's sample, which is returned, and its places along the axes. */
static inline int64_t locate_output(const conv_work *w, int64_t column, int64_t at[GRID_AXES]) {
  for (int axis = GRID_AXES - 1; axis >= 0; axis--) {
    at[axis] = column % w->axes[axis].outputs;
    column /= w->axes[axis].outputs;
  }
  return column;
}

/* How far a tap is from the first along each axis: in inputs, or if it is transposed in outputs, backwards. */
static inline void locate_tap(const conv_work *w, int64_t tap, int64_t at[GRID_AXES]) {
  for (int axis = GRID_AXES - 1; axis >= 0; axis--) {
    at[axis] = tap % w->axes[axis].taps * (w->transposed ? -w->axes[axis].dilation : w->axes[axis].dilation);
    tap /= w->axes[axis].taps;
  }
}

#endif
