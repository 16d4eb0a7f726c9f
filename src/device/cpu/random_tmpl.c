/* The RANDOM kernel: Philox on a vector of counters at a time, with the bits of ops/random_formula.h. */
#include "device/cpu/template.h"

#include "ops/random_formula.h"

/* Two vectors of counters go through the rounds together, to hide the multiplier's latency. */
enum { COUNTERS = 256, COUNTER_LANES = VECTOR_BYTES / 8, TOGETHER = 2, ROUNDS = 10 };

/* A 32-bit word in the low half of each lane. The high halves hold anything: the multiplier ignores them. */
typedef uint64_t words __attribute__((vector_size(VECTOR_BYTES), may_alias));

typedef struct {
  words keys[ROUNDS][2];
  _Alignas(64) uint64_t groups[COUNTERS], ids[COUNTERS];
  union {
    uint64_t halves[2 * COUNTERS];
    philox_bits whole[COUNTERS];
    uint16_t eighths[RANDOM_DROPOUT_GROUP * COUNTERS];
  } bits;
} generator;

ALWAYS_INLINE words multiply_words(words a, uint64_t factor) {
  words b = (words){0} + factor;
#if defined(__x86_64__) && VECTOR_BYTES == 64
  return (words)_mm512_mul_epu32((__m512i)a, (__m512i)b);
#elif defined(__x86_64__) && VECTOR_BYTES == 32
  return (words)_mm256_mul_epu32((__m256i)a, (__m256i)b);
#elif defined(__x86_64__)
  return (words)_mm_mul_epu32((__m128i)a, (__m128i)b);
#else
  return (a & UINT32_MAX) * b;
#endif
}

static void generator_start(generator *g, uint64_t key) {
  for (uint32_t round = 0; round < ROUNDS; round++) {
    g->keys[round][0] = (words){0} + (uint32_t)((uint32_t)key + round * 0x9E3779B9U);
    g->keys[round][1] = (words){0} + (uint32_t)((uint32_t)(key >> 32) + round * 0xBB67AE85U);
  }
}

/* The bits of the first `count` counters. */
static void generate(generator *g, int64_t count) {
  enum { STEP = TOGETHER * COUNTER_LANES };
  _Alignas(64) uint64_t low[COUNTERS], high[COUNTERS];
  for (; count % STEP != 0; count++) g->groups[count] = g->ids[count] = 0;
  for (int64_t at = 0; at < count; at += STEP) {
    words a[TOGETHER], b[TOGETHER], c[TOGETHER], d[TOGETHER];
#pragma GCC unroll 2
    for (int v = 0; v < TOGETHER; v++) {
      a[v] = ((const words *)(g->groups + at))[v];
      c[v] = ((const words *)(g->ids + at))[v];
      b[v] = a[v] >> 32;
      d[v] = c[v] >> 32;
    }
#pragma GCC unroll 10
    for (int round = 0; round < ROUNDS; round++) {
#pragma GCC unroll 2
      for (int v = 0; v < TOGETHER; v++) {
        words first = multiply_words(a[v], 0xD2511F53U), second = multiply_words(c[v], 0xCD9E8D57U);
        a[v] = (second >> 32) ^ (b[v] ^ g->keys[round][0]);
        c[v] = (first >> 32) ^ (d[v] ^ g->keys[round][1]);
        b[v] = second;
        d[v] = first;
      }
    }
#pragma GCC unroll 2
    for (int v = 0; v < TOGETHER; v++) {
      ((words *)(low + at))[v] = (a[v] & UINT32_MAX) | b[v] << 32;
      ((words *)(high + at))[v] = (c[v] & UINT32_MAX) | d[v] << 32;
    }
  }
#pragma omp simd
  for (int64_t i = 0; i < count; i++) {
    g->bits.halves[2 * i] = low[i];
    g->bits.halves[2 * i + 1] = high[i];
  }
}

typedef struct {
  random_work work;
  block in[RANDOM_INPUTS], out;
  int32_t threshold;
  real scale;
} task;

ALWAYS_INLINE uint64_t column_id(const task *t, int64_t j) {
  block ids = t->in[RANDOM_IDS];
  return (uint64_t)(block_is_given(ids) ? ((const int64_t *)block_data(ids))[j * ids.stride]
                                        : selector_at(t->work.columns, j));
}

ALWAYS_INLINE real *entry(block b, int64_t i, int64_t j) { return (real *)block_data(b) + i + j * b.stride; }

/* Dropout on consecutive rows, whose bits are then consecutive too. One batch spans several short columns. */
static void drop_runs(const task *t, generator *g, window w) {
  enum { GROUP = RANDOM_DROPOUT_GROUP };
  const int32_t threshold = t->threshold;
  const real scale = t->scale;
  for (int64_t i = w.row, rows = 0; i < w.row + w.rows; i += rows) {
    int64_t row = t->work.rows.first + i, skipped = row % GROUP;
    rows = MIN(w.row + w.rows - i, (int64_t)COUNTERS * GROUP - skipped);
    int64_t groups = (skipped + rows + GROUP - 1) / GROUP, width = COUNTERS / groups;
    for (int64_t j = w.column; j < w.column + w.columns; j += width) {
      int64_t columns = MIN(width, w.column + w.columns - j);
      for (int64_t c = 0; c < columns; c++) {
        uint64_t id = column_id(t, j + c), first_group = (uint64_t)row / GROUP;
#pragma omp simd
        for (int64_t k = 0; k < groups; k++) {
          g->groups[c * groups + k] = first_group + (uint64_t)k;
          g->ids[c * groups + k] = id;
        }
      }
      generate(g, columns * groups);
      for (int64_t c = 0; c < columns; c++) {
        const uint16_t *bits = g->bits.eighths + c * groups * GROUP + skipped;
        const real *from = entry(t->in[RANDOM_INPUT], i, j + c);
        real *to = entry(t->out, i, j + c);
#pragma omp simd
        for (int64_t k = 0; k < rows; k++) {
          real kept = from[k] * scale;
          to[k] = bits[k] >= threshold ? kept : 0;
        }
      }
    }
  }
}

/* Dropout on a sparse matrix's entries, each with a counter of its own. */
static void drop_entries(const task *t, generator *g, window w) {
  enum { GROUP = RANDOM_DROPOUT_GROUP };
  const int32_t threshold = t->threshold;
  const real scale = t->scale;
  for (int64_t j = w.column; j < w.column + w.columns; j += COUNTERS) {
    const int64_t count = MIN(COUNTERS, w.column + w.columns - j), *ids = block_data(t->in[RANDOM_IDS]);
    const uint32_t *rows = (const uint32_t *)block_data(t->in[RANDOM_ROWS]) + j;
    memcpy(g->ids, ids + j, (size_t)count * sizeof *ids);
#pragma omp simd
    for (int64_t k = 0; k < count; k++) g->groups[k] = rows[k] / GROUP;
    generate(g, count);
    int32_t bits[COUNTERS];
    for (int64_t k = 0; k < count; k++) bits[k] = g->bits.eighths[k * GROUP + rows[k] % GROUP];
    const real *from = entry(t->in[RANDOM_INPUT], 0, j);
    real *to = entry(t->out, 0, j);
#pragma omp simd
    for (int64_t k = 0; k < count; k++) {
      real kept = from[k] * scale;
      to[k] = bits[k] >= threshold ? kept : 0;
    }
  }
}

static bool is_dense_row(block b) { return block_is_given(b) && b.stride == 1; }

ALWAYS_INLINE real draw(random_kind kind, const task *t, const generator *g, int slot, int64_t i, int64_t j) {
  if (kind == RANDOM_DROPOUT) {
    real kept = block_is_given(t->in[RANDOM_INPUT]) ? *entry(t->in[RANDOM_INPUT], i, j) * t->scale : t->scale;
    const real choices[] = {0, kept}; /* a branch would be mispredicted */
    return choices[g->bits.eighths[slot] >= t->threshold];
  }
  philox_bits bits = g->bits.whole[slot / RANDOM_DRAW_GROUP];
  int place = slot % RANDOM_DRAW_GROUP;
  if (kind == RANDOM_NORMAL) return (real)random_normal_from(bits, place, t->work.first, t->work.second);
  return (real)random_uniform_from(bits, place, t->work.first, t->work.second, REAL_BITS == 32);
}

/* Any rows and any draw, on up to COUNTERS entries. Neighbours in one group share a counter. */
ALWAYS_INLINE void draw_batch(random_kind kind, const task *t, generator *g, window w) {
  const uint64_t group = kind == RANDOM_DROPOUT ? RANDOM_DROPOUT_GROUP : RANDOM_DRAW_GROUP;
  const block sparse = t->in[RANDOM_ROWS];
  uint64_t rows[COUNTERS], last_group = UINT64_MAX, last_id = 0;
  int slots[COUNTERS], count = 0, n = 0;
  for (int64_t i = 0; i < w.rows; i++) rows[i] = (uint64_t)selector_at(t->work.rows, w.row + i);
  for (int64_t j = w.column; j < w.column + w.columns; j++) {
    uint64_t id = column_id(t, j);
    if (block_is_given(sparse)) rows[0] = (uint64_t)((const int32_t *)block_data(sparse))[j * sparse.stride];
    for (int64_t i = 0; i < w.rows; i++) {
      count += (rows[i] / group != last_group) | (id != last_id);
      g->groups[count - 1] = last_group = rows[i] / group;
      g->ids[count - 1] = last_id = id;
      slots[n++] = (count - 1) * (int)group + (int)(rows[i] % group);
    }
  }
  generate(g, count);
  n = 0;
  for (int64_t j = w.column; j < w.column + w.columns; j++)
    for (int64_t i = w.row; i < w.row + w.rows; i++) *entry(t->out, i, j) = draw(kind, t, g, slots[n++], i, j);
}

ALWAYS_INLINE void draw_window(random_kind kind, const task *t, generator *g, window w) {
  int64_t height = MIN(w.rows, COUNTERS), width = COUNTERS / height;
  for (int64_t j = 0; j < w.columns; j += width)
    for (int64_t i = 0; i < w.rows; i += height)
      draw_batch(kind, t, g, (window){w.row + i, MIN(height, w.rows - i), w.column + j, MIN(width, w.columns - j)});
}

void INSTANCE(cpu_random)(const device *device, const kernel *kernel, window window) {
  task t = {kernel->random, .out = kernel->out[0]};
  for (int k = 0; k < kernel->inputs && k < RANDOM_INPUTS; k++) t.in[k] = kernel->in[k];
  int64_t step = block_is_given(t.in[RANDOM_STEP]) ? *(const int64_t *)block_data(t.in[RANDOM_STEP]) : 0;
  generator g;
  generator_start(&g, random_step_key(t.work.key, step));
  if (t.work.kind == RANDOM_UNIFORM) draw_window(RANDOM_UNIFORM, &t, &g, window);
  if (t.work.kind == RANDOM_NORMAL) draw_window(RANDOM_NORMAL, &t, &g, window);
  if (t.work.kind != RANDOM_DROPOUT) return;
  t.threshold = random_dropout_threshold(t.work.first);
  t.scale = (real)random_dropout_scale(t.work.first);
  if (t.work.rows.period == 0 && block_is_given(t.in[RANDOM_INPUT]) && !block_is_given(t.in[RANDOM_ROWS]))
    drop_runs(&t, &g, window);
  else if (is_dense_row(t.in[RANDOM_INPUT]) && is_dense_row(t.in[RANDOM_IDS]) && is_dense_row(t.in[RANDOM_ROWS]) &&
           is_dense_row(t.out))
    drop_entries(&t, &g, window);
  else
    draw_window(RANDOM_DROPOUT, &t, &g, window);
}
