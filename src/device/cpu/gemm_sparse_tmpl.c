/* A block of the product that skips the zeros of B, of which rectifiers, dropout and many inputs have plenty.
 *
 * Each nonzero scales a column of a tall panel of A, which stays in the level 1 cache. That takes a load for every
 * multiply-add, but no more than a core can do. */
#include "device/cpu/gemm_marks.h"

enum {
  LEAST_COLUMNS = 12, /* that repay packing a panel */
  SAMPLED_COLUMNS = 8
};

/* Judges by a few of B's columns, or of its rows if it is transposed. */
static bool pays(const product *p) {
  if (p->columns < LEAST_COLUMNS || p->depth == 0) return false;
  const int64_t lines = p->b.down == 1 ? p->columns : p->depth, length = p->b.down == 1 ? p->depth : p->columns;
  int64_t nonzeros = 0;
  for (int64_t sample = 0; sample < SAMPLED_COLUMNS; sample++) {
    const real *line = p->b.data + sample * lines / SAMPLED_COLUMNS * p->b.down * p->b.across;
    for (int64_t k = 0; k < length; k += RUN) nonzeros += __builtin_popcountll(mark_run(line + k, length - k));
  }
  const int64_t steps = nonzeros * p->depth / (SAMPLED_COLUMNS * length) + RUN_COST * divide_up(p->depth, RUN);
  return steps * divide_up(p->rows, STRIP_ROWS) * STRIP_VECTORS * (100 + SLOWER_BY) <
         p->depth * divide_up(p->rows, LANES) * 100;
}

/* Returns whether all its entries are finite. */
static bool pack_strip(real *panel, strided a, int64_t rows, int64_t depth) {
  if (a.down == 1 && rows == STRIP_ROWS) return is_finite(a, depth, panel, true);
  pack_panel(panel, STRIP_ROWS, a, rows, depth);
  return is_finite((strided){.data = panel, .down = 1, .across = STRIP_ROWS}, depth, NULL, false);
}

typedef struct {
  real *data;
  int64_t stride;
} strip;

/* One panel's pass over the columns. A column's sums go on from `from`, and end in `to`, added to any `onto`. */
typedef struct {
  const real *panel, *b;
  int64_t b_stride, columns, depth;
  uint64_t *marks, always;
  strip from, onto, to;
  strided next; /* the panel to prefetch */
} pass;

typedef enum { B_UNMARKED, B_MARKED, B_GROUPED } b_state;

ALWAYS_INLINE void sweep(const pass s, const b_state state) {
  if (state == B_UNMARKED) s.marks[0] = mark_run(s.b, s.depth);
  for (int64_t j = 0; j < s.columns; j++) {
    const real *b = s.b + (state == B_GROUPED ? grouped_at(j, s.b_stride) : j * s.b_stride);
    real *to = s.to.data + j * s.to.stride;
    vector sums[STRIP_VECTORS];
    UNROLLED
    for (int64_t v = 0; v < STRIP_VECTORS; v++) sums[v] = vector_load(s.from.data + j * s.from.stride + v * LANES);
    prefetch_panel(s.next, STRIP_ROWS, RUN, j, 1);
    if (state != B_GROUPED) prefetch_entries(b + AHEAD * s.b_stride, RUN);
    if (s.onto.data) claim_entries(to + AHEAD * s.to.stride, STRIP_ROWS);
    /* A column ahead, so that the end of the loop below is known early. */
    if (state == B_UNMARKED && j + 1 < s.columns) s.marks[j + 1] = mark_run(b + s.b_stride, s.depth);
    for (uint64_t bits = s.marks[j] | s.always; bits; bits &= bits - 1) {
      const uint64_t k = (uint64_t)__builtin_ctzll(bits);
      const vector factor = vector_of(b[state == B_GROUPED ? k * LINE : k]);
      const real *column = s.panel + k * STRIP_ROWS;
      UNROLLED
      for (int64_t v = 0; v < STRIP_VECTORS; v++)
        sums[v] = vector_multiply_add(vector_load(column + v * LANES), factor, sums[v]);
    }
    if (s.onto.data) {
      UNROLLED
      for (int64_t v = 0; v < STRIP_VECTORS; v++) sums[v] += vector_load(s.onto.data + j * s.onto.stride + v * LANES);
    }
    UNROLLED
    for (int64_t v = 0; v < STRIP_VECTORS; v++) vector_store(to + v * LANES, sums[v]);
  }
}

static __attribute__((noinline)) void run_pass(const pass *s, b_state state) {
  switch (state) {
  case B_UNMARKED: sweep(*s, B_UNMARKED); break;
  case B_MARKED: sweep(*s, B_MARKED); break;
  case B_GROUPED: sweep(*s, B_GROUPED); break;
  }
}

typedef struct {
  _Alignas(64) real panel[RUN * STRIP_ROWS], partial[BLOCK_COLUMNS * STRIP_ROWS], bias[STRIP_ROWS], zeros[STRIP_ROWS];
  marks marks;
} scratch;

/* The rows of C from `i`. A whole strip's last pass writes C; one with fewer rows leaves its sums in `partial`. */
static void multiply_strip(const product *p, scratch *room, int64_t i, int64_t rows) {
  const bool grouped = p->b.down != 1;
  const strip c = {p->c + i, p->c_stride}, held = {room->partial, STRIP_ROWS}, zeros = {room->zeros, 0};
  const strided below = i + rows < p->rows ? strided_at(p->a, i + rows, 0) : strided_at(p->a, 0, p->depth);
  if (p->bias) memcpy(room->bias, p->bias + i, (size_t)rows * sizeof(real));
  for (int64_t k = 0; k < p->depth; k += RUN) {
    const int64_t depth = MIN(RUN, p->depth - k);
    const bool last = k + depth == p->depth;
    const bool finite = pack_strip(room->panel, strided_at(p->a, i, k), rows, depth);
    pass s = {.panel = room->panel,
              .b = grouped ? p->packed + k * LINE : p->b.data + k,
              .b_stride = grouped ? p->depth : p->b.across,
              .columns = p->columns,
              .depth = depth,
              .marks = room->marks[k / RUN],
              .always = finite ? 0 : all_of(depth),
              .from = k == 0 ? (strip){room->bias, 0} : held,
              .to = held,
              .next = last ? below : strided_at(p->a, i, k + RUN)};
    if (last && rows == STRIP_ROWS) {
      s.onto = p->add ? c : zeros;
      s.to = c;
    }
    run_pass(&s, grouped ? B_GROUPED : i == 0 ? B_UNMARKED : B_MARKED);
  }
}

static __attribute__((noinline)) void multiply_strips(const product *p) {
  scratch room;
  memset(room.bias, 0, sizeof room.bias);
  memset(room.zeros, 0, sizeof room.zeros);
  if (p->b.down != 1) {
    pack_groups(p, p->packed);
    mark_groups(p, p->packed, room.marks);
  }
  for (int64_t i = 0; i < p->rows; i += STRIP_ROWS) multiply_strip(p, &room, i, MIN(STRIP_ROWS, p->rows - i));
  const int64_t rest = p->rows % STRIP_ROWS;
  for (int64_t j = 0; rest > 0 && j < p->columns; j++) {
    real *to = p->c + p->rows - rest + j * p->c_stride;
    const real *sums = room.partial + j * STRIP_ROWS, *onto = p->add ? to : room.zeros;
#pragma omp simd
    for (int64_t i = 0; i < rest; i++) to[i] = sums[i] + onto[i]; // NOLINT(clang-analyzer-core.*): the passes set them
  }
}

bool INSTANCE(gemm_sparse)(const product *p) {
  if (!pays(p)) return false;
  multiply_strips(p);
  return true;
}
