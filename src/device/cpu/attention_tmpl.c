/* Attention and its gradient, a block of queries and a block of keys at a time, with a running softmax.
 *
 * Vectors lie along the queries, so no query's bits depend on another's, and no sum crosses lanes. */
#include <math.h>

#include "device/cpu/gemm.h"

enum { QUERIES = ATTENTION_QUERY_BYTES / sizeof(real), KEYS = 132, PACKED_COLUMNS = 48 };

/* One head of one sample, and the blocks at hand. */
typedef struct {
  const device *device;
  const kernel *kernel;
  int64_t sample, head, size, length; /* the size is the head's rows */
  real scale;
  int64_t query, queries, rows; /* `rows` is the queries, rounded up to whole cache lines */
  int64_t key, keys;
  real *turned[3]; /* of QUERIES x size */
} task;

enum { TURNED_QUERIES, TURNED_SUMS, TURNED_GRADIENTS };
enum { PART_QUERIES, PART_KEYS, PART_VALUES };

typedef real scores[KEYS][QUERIES];

/* The head's rows of one part of a block, from a cell on. */
static strided head_of(const task *t, block b, int part, int64_t cell) {
  const attention_work *w = &t->kernel->attention;
  const real *data =
      block_data(block_part(b, (part * w->heads + t->head) * t->size, 0, t->sample * w->cells + cell, 0));
  return (strided){.data = data, .down = 1, .across = b.stride};
}

static strided mixed_at(const task *t, int part, int64_t cell) {
  return head_of(t, t->kernel->in[ATTENTION_MIXED], part, cell);
}
static strided transposed(strided m) { return (strided){.data = m.data, .down = m.across, .across = m.down}; }
static strided of_queries(const real *data) { return (strided){.data = data, .down = 1, .across = QUERIES}; }

/* c = a b, or c + a b. */
static void multiply(int64_t rows, int64_t columns, int64_t depth, strided a, strided b, strided c, bool add) {
  _Alignas(64) real packed[KEYS * PACKED_COLUMNS];
  const int64_t width = b.down == 1 ? columns : PACKED_COLUMNS, slice = b.down == 1 ? DEPTH : KEYS;
  for (int64_t j = 0; j < columns; j += width)
    for (int64_t k = 0; k < depth; k += slice) INSTANCE(gemm_dense)
  (&(product){.rows = rows,
              .columns = MIN(width, columns - j),
              .depth = MIN(slice, depth - k),
              .a = strided_at(a, 0, k),
              .b = strided_at(b, k, j),
              .c = (real *)strided_at(c, 0, j).data,
              .c_stride = c.across,
              .add = add || k > 0,
              .packed = packed});
}

static void apply(const task *t, int builtin, void *x, int64_t columns) {
  const shale_strip all = {x, QUERIES};
  builtin_operators[builtin]->parts[0].loops[t->device->isa][REAL_BITS == 64](
      &(shale_tile){t->rows, columns, all, {all, all, all, all}});
}

static void drop_out(const task *t, scores s) {
  const attention_work *w = &t->kernel->attention;
  if (w->probability == 0) return;
  const block ids = t->kernel->in[ATTENTION_IDS],
              entries = block_of(s, t->kernel->out[0].dtype, t->queries, t->keys, QUERIES);
  const int64_t id =
      block_is_given(ids) ? ((const int64_t *)block_data(ids))[t->sample * ids.stride] : w->first_sample + t->sample;
  block in[RANDOM_INPUTS] = {[RANDOM_INPUT] = entries, [RANDOM_STEP] = t->kernel->in[ATTENTION_STEP]};
  const random_work draw = {.kind = RANDOM_DROPOUT,
                            .key = w->key,
                            .first = w->probability,
                            .rows = {.first = t->query},
                            .columns = {.first = (int64_t)attention_id(w, id, t->head, t->key)}};
  cpu_run_window(t->device,
                 &(kernel){.kind = KERNEL_RANDOM, .inputs = RANDOM_INPUTS, .in = in, WRITES(entries), .random = draw},
                 (window){.rows = t->queries, .columns = t->keys});
}

/* A head's rows of neighbouring cells lie far apart, so the hardware does not see them coming. */
static void prefetch_cells(const task *t, strided from, int64_t cells) {
  for (int64_t j = 0; j < cells; j++)
    for (int64_t i = 0; i < t->size; i += LINE) __builtin_prefetch(from.data + i + j * from.across);
}

static void turn(const task *t, int which, strided from) {
  prefetch_cells(t, from, t->queries);
  pack_panel(t->turned[which], QUERIES, transposed(from), t->queries, t->size);
}

/* The factors, one for each query, may be NULL. */
static void turn_back(const task *t, const real *factors, strided to) {
  real *from = t->turned[TURNED_SUMS];
  for (int64_t i = 0; factors && i < t->size; i++)
    for (int64_t q = 0; q < t->rows; q += LANES)
      vector_store(from + q + i * QUERIES, vector_load(from + q + i * QUERIES) * vector_load(factors + q));

  const int64_t down = t->size - t->size % SQUARE, across = t->queries - t->queries % LANES;
  for (int64_t q = 0; q < across; q += LANES)
    for (int64_t i = 0; i < down; i += SQUARE)
      transpose_squares(from + q + i * QUERIES, QUERIES, (real *)to.data + i + q * to.across, to.across);
  for (int64_t q = down < t->size ? 0 : across; q < t->queries; q++)
    for (int64_t i = q < across ? down : 0; i < t->size; i++)
      ((real *)to.data)[i + q * to.across] = from[q + i * QUERIES];
}

static void begin_queries(task *t, int64_t query) {
  t->query = query;
  t->queries = MIN(QUERIES, t->length - query);
  t->rows = divide_up(t->queries, LINE) * LINE;
  t->key = t->keys = 0;
  turn(t, TURNED_QUERIES, mixed_at(t, PART_QUERIES, query));
#pragma omp simd
  for (int64_t i = 0; i < t->size * QUERIES; i++) t->turned[TURNED_QUERIES][i] *= t->scale;
}

/* Goes on to the next block of keys, if there is one, and scores it. */
static bool next_keys(task *t, scores s) {
  const bool causal = t->kernel->attention.causal;
  t->key += t->keys;
  t->keys = MIN(KEYS, (causal ? t->query + t->queries : t->length) - t->key);
  if (t->keys <= 0) return false;
  prefetch_cells(t, mixed_at(t, PART_VALUES, t->key), t->keys);

  multiply(t->rows, t->keys, t->size, of_queries(t->turned[TURNED_QUERIES]), mixed_at(t, PART_KEYS, t->key),
           of_queries(s[0]), false);
  for (int64_t k = 0; causal && k < t->keys; k++)
    for (int64_t q = 0; q < t->key + k - t->query; q++) s[k][q] = -(real)INFINITY;
  return true;
}

static void subtract(const task *t, scores s, const real *amounts) {
  for (int64_t q = 0; q < t->rows; q += LANES) {
    const vector amount = vector_load(amounts + q);
    for (int64_t k = 0; k < t->keys; k++) vector_store(s[k] + q, vector_load(s[k] + q) - amount);
  }
}

/* Turns the scores into powers below the largest so far, and makes the earlier sums suit that. */
static void continue_softmax(const task *t, scores s, real *largest, real *totals) {
  _Alignas(64) real factors[QUERIES];
  memcpy(factors, largest, sizeof factors);
  for (int64_t k = 0; k < t->keys; k++) {
#pragma omp simd
    for (int64_t q = 0; q < QUERIES; q++) largest[q] = s[k][q] > largest[q] ? s[k][q] : largest[q];
  }
  for (int64_t q = 0; q < t->rows; q++) factors[q] -= largest[q];
  subtract(t, s, largest);
  apply(t, OPERATOR_exp, s[0], t->keys);
  apply(t, OPERATOR_exp, factors, 1);

  for (int64_t q = 0; q < t->rows; q += LANES) {
    const vector factor = vector_load(factors + q);
    vector total = vector_load(totals + q) * factor;
    for (int64_t k = 0; k < t->keys; k++) total += vector_load(s[k] + q);
    vector_store(totals + q, total);
    real *sums = t->turned[TURNED_SUMS] + q;
    for (int64_t i = 0; t->key > 0 && i < t->size; i++)
      vector_store(sums + i * QUERIES, vector_load(sums + i * QUERIES) * factor);
  }
}

static real *logarithm_at(const task *t, block logarithms, int64_t cell) {
  return block_data(block_part(logarithms, t->head, 1, t->sample * t->kernel->attention.cells + cell, 1));
}

static void attend(task *t, scores s) {
  _Alignas(64) real largest[QUERIES], totals[QUERIES] = {0};
  for (int64_t q = 0; q < QUERIES; q++) largest[q] = -(real)INFINITY;
  while (next_keys(t, s)) {
    continue_softmax(t, s, largest, totals);
    drop_out(t, s);
    multiply(t->rows, t->size, t->keys, of_queries(s[0]), transposed(mixed_at(t, PART_VALUES, t->key)),
             of_queries(t->turned[TURNED_SUMS]), t->key > 0);
  }

  _Alignas(64) real factors[QUERIES];
  for (int64_t q = 0; q < t->rows; q++) factors[q] = 1 / totals[q];
  turn_back(t, factors, head_of(t, t->kernel->out[0], 0, t->query));
  apply(t, OPERATOR_log, totals, 1);
  for (int64_t q = 0; q < t->queries; q++) *logarithm_at(t, t->kernel->out[1], t->query + q) = largest[q] + totals[q];
}

static void clear(const task *t, int part, int64_t first, int64_t end) {
  for (int64_t cell = first; cell < end; cell++)
    memset((real *)head_of(t, t->kernel->out[0], part, cell).data, 0, (size_t)t->size * sizeof(real));
}

static task begin(const device *device, const kernel *kernel, int thread, int64_t pair) {
  const attention_work *w = &kernel->attention;
  const block lengths = kernel->in[ATTENTION_LENGTHS];
  task t = {.device = device,
            .kernel = kernel,
            .sample = pair / w->heads,
            .head = pair % w->heads,
            .size = kernel->in[ATTENTION_MIXED].rows / 3 / w->heads};
  t.length = block_is_given(lengths) ? (int64_t)block_get(lengths, 0, t.sample) : w->cells;
  t.scale = (real)(1 / sqrt((double)t.size));
  real *scratch = block_data(block_columns(kernel->out[kernel->outputs - 1], thread, 1));
  for (int64_t i = 0; i < COUNT(t.turned); i++) t.turned[i] = scratch + i * t.size * QUERIES;
  return t;
}

/* Threads take blocks of queries in turn, since causal ones differ in cost. */
void INSTANCE(cpu_attention)(const device *device, const kernel *kernel, int thread, int threads) {
  _Alignas(64) scores s = {{0}};
  const int64_t cells = kernel->attention.cells, pairs = kernel->out[0].columns / cells * kernel->attention.heads;
  const int64_t count = pairs * divide_up(cells, QUERIES),
                each = pairs >= 4 * (int64_t)threads ? divide_up(count, threads) : 1;
  for (int64_t first = thread * each; first < count; first += threads * each)
    for (int64_t item = first; item < MIN(first + each, count); item++) {
      task t = begin(device, kernel, thread, item / divide_up(cells, QUERIES));
      const int64_t query = item % divide_up(cells, QUERIES) * QUERIES;
      clear(&t, 0, MAX(query, t.length), MIN(query + QUERIES, cells));
      if (query >= t.length) continue;
      begin_queries(&t, query);
      attend(&t, s);
    }
}

/* ---- The gradient ---- */

/* For each query: the sum of its result times that one's gradient. */
static void find_means(const task *t, real *means) {
  turn(t, TURNED_SUMS, head_of(t, t->kernel->in[ATTENTION_RESULT], 0, t->query));
  for (int64_t q = 0; q < t->rows; q += LANES) {
    vector sum = {0};
    for (int64_t at = q; at < t->size * QUERIES; at += QUERIES)
      sum = vector_multiply_add(vector_load(t->turned[TURNED_SUMS] + at), vector_load(t->turned[TURNED_GRADIENTS] + at),
                                sum);
    vector_store(means + q, sum);
  }
}

static void differentiate(task *t, scores shares, scores slopes) {
  const block result = t->kernel->out[0];
  const strided gradients = head_of(t, t->kernel->in[ATTENTION_RESULT_GRADIENT], 0, t->query);
  _Alignas(64) real logarithms[QUERIES] = {0}, means[QUERIES];
  for (int64_t q = 0; q < t->queries; q++)
    logarithms[q] = *logarithm_at(t, t->kernel->in[ATTENTION_LOGARITHMS], t->query + q);
  turn(t, TURNED_GRADIENTS, gradients);
  find_means(t, means);

  while (next_keys(t, shares)) {
    subtract(t, shares, logarithms);
    apply(t, OPERATOR_exp, shares[0], t->keys);
    multiply(t->rows, t->keys, t->size, of_queries(t->turned[TURNED_GRADIENTS]), mixed_at(t, PART_VALUES, t->key),
             of_queries(slopes[0]), false);
    drop_out(t, slopes);
    for (int64_t k = 0; k < t->keys; k++)
      for (int64_t q = 0; q < t->rows; q += LANES)
        vector_store(slopes[k] + q,
                     (vector_load(slopes[k] + q) - vector_load(means + q)) * vector_load(shares[k] + q) * t->scale);
    drop_out(t, shares);

    multiply(t->size, t->keys, t->queries, gradients, of_queries(shares[0]), head_of(t, result, PART_VALUES, t->key),
             true);
    multiply(t->size, t->keys, t->queries, mixed_at(t, PART_QUERIES, t->query), of_queries(slopes[0]),
             head_of(t, result, PART_KEYS, t->key), true);
    multiply(t->rows, t->size, t->keys, of_queries(slopes[0]), transposed(mixed_at(t, PART_KEYS, t->key)),
             of_queries(t->turned[TURNED_SUMS]), t->key > 0);
  }

  turn_back(t, NULL, head_of(t, result, PART_QUERIES, t->query));
}

/* A thread has whole heads, since all their queries add to their keys' gradients. */
void INSTANCE(cpu_attention_gradient)(const device *device, const kernel *kernel, int thread, int threads) {
  _Alignas(64) scores shares, slopes;
  const int64_t cells = kernel->attention.cells, pairs = kernel->out[0].columns / cells * kernel->attention.heads;
  for (int64_t pair = share_start(pairs, thread, threads); pair < share_start(pairs, thread + 1, threads); pair++) {
    task t = begin(device, kernel, thread, pair);
    for (int part = PART_QUERIES; part <= PART_VALUES; part++)
      clear(&t, part, part == PART_QUERIES ? t.length : 0, cells);
    for (int64_t query = 0; query < t.length; query += QUERIES) {
      begin_queries(&t, query);
      differentiate(&t, shares, slopes);
    }
  }
}
