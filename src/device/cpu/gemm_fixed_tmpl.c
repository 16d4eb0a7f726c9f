/* A block of the fixed-point product, which skips the zeros of B. */
#include "device/cpu/fixed.h"
#include "device/cpu/gemm_marks.h"

_Static_assert((int)RUN <= (int)FIXED_RUN, "a run's sum must stay where reals are one apart");

typedef struct {
  _Alignas(64) real panel[RUN * STRIP_ROWS], largest[STRIP_ROWS];
  vector_bits held[BLOCK_COLUMNS][STRIP_VECTORS]; /* the strip's sums so far */
  marks marks;
} scratch;

static void pack_b(const fixed_product *f, scratch *room) {
  const product *p = &f->product;
  pack_groups(p, p->packed);
  for (int64_t j = 0; j < p->columns; j += LANES) {
    vector largest = {0};
    memcpy(&largest, f->largest_of_b + j, (size_t)MIN(LANES, p->columns - j) * sizeof(real));
    real *entries = p->packed + grouped_at(j, p->depth);
    for (int64_t k = 0; k < p->depth; k++, entries += LINE)
      vector_store(entries, fraction_of(vector_load(entries), largest));
  }
  mark_groups(p, p->packed, room->marks);
}

ALWAYS_INLINE void pack_a(scratch *room, strided a, int64_t rows, int64_t depth, real unit, const int64_t vectors) {
  const int64_t height = vectors * LANES;
  if (rows < height) {
    pack_panel(room->panel, height, a, rows, depth);
    a = (strided){.data = room->panel, .down = 1, .across = height};
  }
  for (int64_t k = 0; k < depth; k++) {
    UNROLLED
    for (int64_t v = 0; v < vectors; v++) {
      const vector fraction =
          fraction_of(vector_load(a.data + k * a.across + v * LANES), vector_load(room->largest + v * LANES));
      vector_store(room->panel + k * height + v * LANES, made_odd(fraction * unit));
    }
  }
}

/* One run of the terms, for all the columns. */
ALWAYS_INLINE void sweep(const product *p, scratch *room, int64_t first, strided next, const int64_t vectors) {
  const vector start = vector_of(START);
  const uint64_t *marks = room->marks[first / RUN];
  const real *packed = p->packed + first * LINE;
  const int64_t columns = p->columns, depth = p->depth;
  for (int64_t j = 0; j < columns; j++) {
    const real *b = packed + grouped_at(j, depth);
    vector sums[STRIP_VECTORS];
    UNROLLED
    for (int64_t v = 0; v < vectors; v++) sums[v] = start;
    prefetch_panel(next, vectors * LANES, RUN, j, 1);
    for (uint64_t bits = marks[j]; bits; bits &= bits - 1) {
      const uint64_t k = (uint64_t)__builtin_ctzll(bits);
      const vector factor = vector_of(b[k * LINE]);
      const real *column = room->panel + k * vectors * LANES;
      UNROLLED
      for (int64_t v = 0; v < vectors; v++) sums[v] = add_term(vector_load(column + v * LANES), factor, sums[v]);
    }
    UNROLLED
    for (int64_t v = 0; v < vectors; v++) {
      const vector_bits added = (vector_bits)sums[v] - (vector_bits)start;
      room->held[j][v] = first == 0 ? added : room->held[j][v] + added;
    }
  }
}

ALWAYS_INLINE void multiply_strip(const fixed_product *f, scratch *room, int64_t i, int64_t rows,
                                  const int64_t vectors) {
  const product *p = &f->product;
  memset(room->largest, 0, sizeof room->largest);
  memcpy(room->largest, f->largest_of_a + i, (size_t)rows * sizeof(real));
  for (int64_t k = 0; k < p->depth; k += RUN) {
    pack_a(room, strided_at(p->a, i, k), rows, MIN(RUN, p->depth - k), f->unit, vectors);
    sweep(p, room, k, k + RUN < p->depth ? strided_at(p->a, i, k + RUN) : strided_at(p->a, i + rows, 0), vectors);
  }
}

ALWAYS_INLINE void store_strip(const fixed_product *f, const scratch *room, int64_t i, int64_t rows, const bool add) {
  const bool narrow = f->c.dtype == SHALE_I32;
  for (int64_t j = 0; j < f->product.columns; j++) {
    const whole *sums = (const whole *)room->held[j];
    void *to = block_data(block_part(f->c, i, rows, j, 1));
    // NOLINTBEGIN(clang-analyzer-core.*): the sweeps set the sums
    if (narrow) {
#pragma omp simd
      for (int64_t r = 0; r < rows; r++) ((int32_t *)to)[r] = (int32_t)sums[r] + (add ? ((int32_t *)to)[r] : 0);
      continue;
    }
#pragma omp simd
    for (int64_t r = 0; r < rows; r++) ((int64_t *)to)[r] = sums[r] + (add ? ((int64_t *)to)[r] : 0);
    // NOLINTEND(clang-analyzer-core.*)
  }
}

void INSTANCE(gemm_fixed)(const fixed_product *f) {
  scratch room;
  if (f->product.depth == 0) memset(room.held, 0, sizeof room.held);
  pack_b(f, &room);
  for (int64_t i = 0; i < f->product.rows; i += STRIP_ROWS) {
    const int64_t rows = MIN(STRIP_ROWS, f->product.rows - i);
    if (rows <= LANES)
      multiply_strip(f, &room, i, rows, 1);
    else if (rows <= STRIP_ROWS / 2)
      multiply_strip(f, &room, i, rows, STRIP_VECTORS / 2);
    else
      multiply_strip(f, &room, i, rows, STRIP_VECTORS);
    if (f->product.add)
      store_strip(f, &room, i, rows, true);
    else
      store_strip(f, &room, i, rows, false);
  }
}
