/* A sweep that skips zeros, as gemm_sparse does. A *word* of up to 64 of the panel's columns stays in the level 1 cache
 * while a batch of lines passes it. */
#include "device/cpu/conv.h"

_Static_assert((int)RUN == (int)FIXED_RUN, "a word must be a run of a fixed-point sum");

enum { BATCH_LINES = 320, SAMPLED_CELLS = 61, LEAST_CELLS = 64 };

bool INSTANCE(conv_skipping_pays)(block field, int64_t word) {
  if (field.columns < LEAST_CELLS) return false;
  const int64_t length = MIN(field.rows, RUN);
  int64_t nonzeros = 0;
  for (int64_t sample = 1; sample <= SAMPLED_CELLS; sample++) {
    const int64_t cell = (int64_t)(philox_draw(0, (uint64_t)sample, 0) % (uint64_t)field.columns);
    const real *entries =
        (const real *)block_data(field) + cell * field.stride + sample % (field.rows / length) * length;
    nonzeros += __builtin_popcountll(mark_run(entries, length));
  }
  return (nonzeros * word / (SAMPLED_CELLS * length) + RUN_COST) * (100 + SLOWER_BY) < word * 100;
}

/* What the loops are compiled for. Terms that do not follow one another are packed first, for LINE lines at a time. */
typedef struct {
  bool packs, fixed;
} variant;

typedef struct {
  const sweep *sweep;
  int64_t first, lines; /* of the batch */
  int64_t term, terms;  /* of the word */
  uint64_t always;      /* all its bits, if the panel is not finite */
  int64_t places[SWEEP_DEPTH];
  _Alignas(64) real partial[BATCH_LINES][STRIP_ROWS], packed[RUN][LINE];
} pass;

ALWAYS_INLINE void add_line(const variant kind, pass *p, int64_t line, const real *b, uint64_t bits) {
  const sweep *s = p->sweep;
  const real *panel = s->panel + p->term * STRIP_ROWS, *from = p->term == 0 ? s->start : p->partial[line];
  const bool ends = !kind.fixed && p->term + p->terms == s->depth;
  real *to = ends ? (real *)s->c + s->c_at[p->first + line] : p->partial[line];
  vector sums[STRIP_VECTORS];
  UNROLLED
  for (int64_t v = 0; v < STRIP_VECTORS; v++) sums[v] = kind.fixed ? vector_of(START) : vector_load(from + v * LANES);
  if (ends) claim_entries(to, STRIP_ROWS);

  for (bits |= p->always; bits; bits &= bits - 1) {
    const uint64_t k = (uint64_t)__builtin_ctzll(bits);
    const vector factor = vector_of(b[kind.packs ? k * LINE : k]);
    const real *column = panel + k * STRIP_ROWS;
    UNROLLED
    for (int64_t v = 0; v < STRIP_VECTORS; v++)
      sums[v] = kind.fixed ? add_term(vector_load(column + v * LANES), factor, sums[v])
                           : vector_multiply_add(vector_load(column + v * LANES), factor, sums[v]);
  }

  UNROLLED
  for (int64_t v = 0; v < STRIP_VECTORS; v++) {
    if (kind.fixed)
      sums[v] =
          (vector)((vector_bits)sums[v] - (vector_bits)vector_of(START) + (vector_bits)vector_load(from + v * LANES));
    if (ends) sums[v] += s->add ? vector_load(to + v * LANES) : (vector){0};
    vector_store(to + v * LANES, sums[v]);
  }
}

/* A line is marked one ahead, so that the end of its loop is known early. */
static __attribute__((noinline)) void pass_in_place(pass *p) {
  const real *b = p->sweep->b + p->places[p->term];
  const int64_t *at = p->sweep->b_at + p->first, lines = p->lines, terms = p->terms;
  uint64_t next = mark_run(b + at[0], terms);
  for (int64_t line = 0; line < lines; line++) {
    const uint64_t bits = next;
    prefetch_entries(b + at[MIN(line + AHEAD, lines - 1)], RUN);
    next = mark_run(b + at[MIN(line + 1, lines - 1)], terms);
    add_line((variant){0}, p, line, b + at[line], bits);
  }
}

ALWAYS_INLINE void pass_packed(const bool fixed, pass *p) {
  const int64_t *places = p->places + p->term;
  for (int64_t first = 0; first < p->lines; first += LINE) {
    const real *b = p->sweep->b + p->sweep->b_at[p->first + first];
    for (int64_t k = 0; k < p->terms; k++) memcpy(p->packed[k], b + places[k], sizeof p->packed[k]);
    uint64_t words[LINE] = {0};
    for (int64_t j = 0; j < LINE; j += LANES) mark_side_by_side(p->packed[0] + j, p->terms, words + j);
    for (int64_t j = 0; j < LINE; j++)
      add_line((variant){.packs = true, .fixed = fixed}, p, first + j, p->packed[0] + j, words[j]);
  }
}

static __attribute__((noinline)) void pass_packed_reals(pass *p) { pass_packed(false, p); }
static __attribute__((noinline)) void pass_packed_wholes(pass *p) { pass_packed(true, p); }

/* With no terms at all there is still one pass, which stores the start. */
static void sweep_batch(pass *p, bool finite) {
  const sweep *s = p->sweep;
  p->term = 0;
  do {
    p->terms = MIN(RUN, s->depth - p->term);
    for (int64_t k = 1; s->step == 1 && k < p->terms; k++)
      if (p->places[p->term + k] != p->places[p->term] + k) p->terms = k;
    p->always = finite ? 0 : all_of(p->terms);
    (s->step == 1 ? pass_in_place : s->fixed ? pass_packed_wholes : pass_packed_reals)(p);
    p->term += p->terms;
  } while (p->term < s->depth);
  for (int64_t line = 0; s->fixed && line < p->lines; line++)
    sweep_store_wholes(s, p->first + line, 0, STRIP_ROWS, p->partial[line]);
}

void INSTANCE(conv_sweep_sparse)(const sweep *s) {
  pass p; /* far too large to clear */
  p.sweep = s;
  memset(p.places, 0, sizeof p.places);
  int64_t *place = p.places;
  for (const run *r = s->runs; r < s->runs + s->run_count; r++)
    for (int64_t k = r->first; k != r->end; k += s->step) *place++ = k;

  const bool finite = is_finite((strided){.data = s->panel, .down = 1, .across = STRIP_ROWS}, s->depth, NULL, false);
  for (p.first = 0; p.first < s->lines; p.first += BATCH_LINES) {
    p.lines = MIN(BATCH_LINES, s->lines - p.first);
    sweep_batch(&p, finite);
  }
}
