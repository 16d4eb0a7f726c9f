/* Every kind of kernel on the GPU against the CPU, on strided, misaligned, empty and very long blocks. */
#include "support/test.h"

#include "matrix/context.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

/* Memory that exists twice, with the same contents. Kernels are written for the host's, and translated. */
typedef struct {
  char *host, *gpu;
  int64_t entries;
  shale_dtype dtype;
} twin;

typedef struct {
  shale_context *context;
  uint64_t state;
  pool pool;
  twin twins[64];
  int count;
  bool special; /* whether reals include NaN, infinities and ties */
} trial;

static int64_t below(trial *t, int64_t bound) { return test_below(&t->state, bound); }

static long double get(const void *data, shale_dtype dtype, int64_t i) {
  if (dtype_is_real(dtype)) return dtype == SHALE_F32 ? ((const float *)data)[i] : ((const double *)data)[i];
  return dtype == SHALE_I32 ? ((const int32_t *)data)[i] : ((const int64_t *)data)[i];
}

static void *new_twin(trial *t, shale_dtype dtype, int64_t entries) {
  static const double specials[] = {NAN, INFINITY, -INFINITY, 0, 1, 1, -1, 2, 3e30};
  CHECK(t->count < COUNT(t->twins));
  twin *made = &t->twins[t->count++];
  *made = (twin){pool_reserve(&t->pool, entries, dtype_size(dtype)),
                 device_allocate(t->context->device, &t->pool, entries, dtype_size(dtype)), entries, dtype};
  CHECK_OK(t->pool.status);
  for (int64_t i = 0; i < entries; i++) {
    double x = t->special && below(t, 12) == 0 ? specials[below(t, COUNT(specials))] : 4 * test_uniform(&t->state) - 2;
    if (dtype == SHALE_F32) ((float *)made->host)[i] = (float)x;
    if (dtype == SHALE_F64) ((double *)made->host)[i] = x;
    if (dtype == SHALE_I32) ((int32_t *)made->host)[i] = (int32_t)below(t, 9) - 4;
    if (dtype == SHALE_I64) ((int64_t *)made->host)[i] = (below(t, 3) - 1) * (INT64_C(1) << 40) + below(t, 3);
  }
  return made->host;
}

static block packed(trial *t, shale_dtype dtype, int64_t rows, int64_t columns) {
  return block_of(new_twin(t, dtype, rows * columns), dtype, rows, columns, rows);
}

static block any_block(trial *t, shale_dtype dtype, int64_t rows, int64_t columns) {
  int64_t margin = below(t, 2) * below(t, 5);
  return block_part(packed(t, dtype, rows + margin, columns), below(t, margin + 1), rows, 0, columns);
}

static block any_shape(trial *t, int round) {
  static const int64_t shapes[][2] = {{1, 70000}, {70000, 1}, {0, 5}, {5, 0}, {1, 1}, {1100, 3}, {64, 40}};
  if (round < COUNT(shapes)) return (block){.rows = shapes[round][0], .columns = shapes[round][1]};
  int64_t rows = 1 + below(t, 70);
  return (block){.rows = rows, .columns = 1 + below(t, 20)};
}

static uintptr_t translated(const trial *t, uintptr_t address) {
  for (const twin *w = t->twins; w < t->twins + t->count; w++)
    if (address - (uintptr_t)w->host <= (size_t)w->entries * dtype_size(w->dtype))
      return (uintptr_t)w->gpu + (address - (uintptr_t)w->host);
  return 0;
}

static const kernel *translated_kernel(trial *t, const kernel *k) {
  if (!k) return NULL;
  kernel *copy = pool_copy(&t->pool, k, 1, sizeof *k);
  CHECK(copy);
  copy->in = pool_copy(&t->pool, k->in, k->inputs, sizeof(block));
  copy->out = pool_copy(&t->pool, k->out, k->outputs, sizeof(block));
  for (int i = 0; i < k->inputs; i++) copy->in[i].address = translated(t, k->in[i].address);
  for (int i = 0; i < k->outputs; i++) copy->out[i].address = translated(t, k->out[i].address);
  selector *selectors[] = {&copy->copy.from_rows,  &copy->copy.from_columns, &copy->copy.to_rows,
                           &copy->copy.to_columns, &copy->random.rows,       &copy->random.columns};
  for (int i = 0; i < COUNT(selectors); i++)
    if (k->kind == (i < 4 ? KERNEL_COPY : KERNEL_RANDOM))
      selectors[i]->table = (const int64_t *)translated(t, (uintptr_t)selectors[i]->table);
  copy->epilogue = translated_kernel(t, k->epilogue);
  return copy;
}

/* Compares all the memory, inputs and margins too, to within so many roundings of each real type, and forgets it. */
static void compare(trial *t, const kernel *k, double roundings, const char *what) {
  device *gpu = t->context->device;
  for (const twin *w = t->twins; w < t->twins + t->count; w++)
    gpu->upload(gpu, w->gpu, w->host, (size_t)w->entries * dtype_size(w->dtype));
  if (block_entries(k->out[0]) > 0) device_launch(&t->context->cpu, k);
  device_launch(gpu, translated_kernel(t, k));
  CHECK_OK(device_finish(gpu));
  for (const twin *w = t->twins; w < t->twins + t->count; w++) {
    void *fetched = pool_reserve(&t->pool, w->entries, dtype_size(w->dtype));
    gpu->download(gpu, fetched, w->gpu, (size_t)w->entries * dtype_size(w->dtype));
    if (memcmp(fetched, w->host, (size_t)w->entries * dtype_size(w->dtype)) == 0) continue;
    double tolerance = roundings * (w->dtype == SHALE_F32 ? 0x1p-23 : w->dtype == SHALE_F64 ? 0x1p-52 : 0);
    for (int64_t i = 0; i < w->entries; i++) {
      long double got = get(fetched, w->dtype, i), want = get(w->host, w->dtype, i);
      if (!isnan(got) || !isnan(want)) test_near(__FILE__, __LINE__, what, got, want, tolerance);
    }
  }
  t->count = 0;
  pool_release(&t->pool);
}

static const program *compiled(trial *t, const char *text, int inputs) {
  const program *result = NULL;
  CHECK_OK(program_compile(&t->pool, NULL, text, inputs, &result));
  return result;
}

/* Each rank tries other blocks. */
static void repeat(shale_context *context, int rounds, void (*body)(trial *t, int round)) {
  trial t = {context, (uint64_t)shale_context_rank(context) + 1};
  for (int round = 0; round < rounds && !context->device->host; round++) body(&t, round);
}

static void run_program(trial *t, const program *p, shale_dtype dtype, block shape, bool plain, const char *what) {
  block in[PROGRAM_INPUT_LIMIT], out[PROGRAM_INPUT_LIMIT];
  for (int i = 0; i < p->inputs; i++) {
    int64_t form = plain ? 0 : below(t, 8);
    in[i] = any_block(t, dtype, form == 1 || form == 3 ? 1 : shape.rows, form == 2 || form == 3 ? 1 : shape.columns);
  }
  for (int o = 0; o < p->outputs; o++) out[o] = any_block(t, dtype, shape.rows, shape.columns);
  if (p->inputs > 0 && in[0].rows == shape.rows && in[0].columns == shape.columns && below(t, 3) == 0) out[0] = in[0];
  uint32_t accumulate = plain ? 0 : (uint32_t)below(t, 1 << p->outputs);
  compare(t, &(kernel){KERNEL_MAP, p->inputs, p->outputs, in, out, accumulate, .map = {p, {0.25, -3}}}, 64, what);
}

/* Alone, which has a kernel of its own; interpreted; and its gradients. */
static void try_operator(trial *t, int round) {
  static const char *const operands[] = {"a", "a, b", "a, b, c"};
  const shale_operator *descriptor = builtin_operators[round / 6];
  char text[64];
  snprintf(text, sizeof text, "%s(%s)", descriptor->name, operands[descriptor->arity - 1]);
  const program *p = compiled(t, text, descriptor->arity);
  if (round % 3 == 2) CHECK_OK(program_differentiate(&t->pool, p, (1U << descriptor->arity) - 1, &p));
  t->special = round % 3 == 0;
  run_program(t, p, (shale_dtype)(round % 2), (block){.rows = 13, .columns = 6}, round % 3 != 1, descriptor->name);
}

TEST(gpu_operators) { repeat(context, 6 * OPERATOR_REGISTERED, try_operator); }

static void try_expression(trial *t, int round) {
  static const char *const texts[] = {"relu(a)", "where(a > $0, b * c - 2, exp(-c)) / $1", "$1", "b"};
  char wide[2048] = "a", deep[2048] = "b";
  for (int i = 0; i < 60; i++) snprintf(wide + strlen(wide), 32, " + c * %g", 0.001 * i);
  for (int i = 0; i < 110; i++) snprintf(deep + strlen(deep), 8, i % 2 ? " - a" : " + c");
  block shape = any_shape(t, round / 4);
  const char *text = round % 4 == 3 && round > 8 ? (round % 8 == 3 ? wide : deep) : texts[round % 4];
  run_program(t, compiled(t, text, 3), (shale_dtype)below(t, 2), shape, round % 8 == 0, text);
  if (round < 8) return;
  text = "where(a >= b, maximum(c, 1), a != $1)";
  run_program(t, compiled(t, text, 3), (shale_dtype)(SHALE_I32 + round % 2), shape, false, text);
}

TEST(gpu_expressions) { repeat(context, 64, try_expression); }

/* Gives `count` different indices below 2 * count + 8. */
static selector any_selector(trial *t, int64_t count) {
  int64_t form = below(t, 4), first = below(t, 3);
  if (form < 2 || count == 0) return (selector){.first = form * first};
  if (form == 2) return (selector){NULL, first, 3, 5};
  int64_t *table = new_twin(t, SHALE_I64, count);
  for (int64_t i = 0; i < count; i++) table[i] = 2 * (count - 1 - i) + below(t, 2);
  return selector_of_list(table, count);
}

static int64_t reach(selector s, int64_t count) {
  return count == 0 ? 0 : 1 + MAX(selector_at(s, 0), selector_at(s, count - 1));
}

static void try_copy(trial *t, int round) {
  block shape = any_shape(t, round / 2);
  copy_work w = {shape.rows, shape.columns, .transposed = round % 2};
  selector *selectors[] = {&w.from_rows, &w.from_columns, &w.to_rows, &w.to_columns};
  int64_t extents[4];
  for (int i = 0; i < 4; i++) {
    if (round % 5 != 4) *selectors[i] = any_selector(t, i % 2 ? w.columns : w.rows);
    extents[i] = reach(*selectors[i], i % 2 ? w.columns : w.rows);
  }
  shale_dtype dtype = (shale_dtype)below(t, 4), other = below(t, 2) ? dtype : (shale_dtype)below(t, 4);
  t->special = true;
  block from = any_block(t, dtype, extents[w.transposed], extents[!w.transposed]);
  block to = any_block(t, other, extents[2], extents[3]);
  compare(t, &(kernel){KERNEL_COPY, READS(from), WRITES(to), .accumulate = (uint32_t)below(t, 2), .copy = w}, 0,
          "a copy");
}

TEST(gpu_copies) { repeat(context, 160, try_copy); }

static void try_reduction(trial *t, int round) {
  reduce_work w = {(reduction)(round / 2 % 8), round % 2};
  block shape = any_shape(t, round / 16);
  if (block_entries(shape) == 70000 && (shape.rows == 1) != w.each_row && w.operation != REDUCE_SUM) return;
  shale_dtype dtype = (shale_dtype)below(t, 4), result = below(t, 2) ? dtype : SHALE_F64;
  bool adds = w.operation == REDUCE_SUM || w.operation > REDUCE_ARGMAX;
  if (adds && dtype == SHALE_I64) dtype = result = SHALE_I32; /* whose sums are exact in any order */
  t->special = !adds && below(t, 2);
  block in[] = {any_block(t, dtype, shape.rows, shape.columns), any_block(t, dtype, shape.rows, shape.columns)};
  block out = any_block(t, w.operation == REDUCE_ARGMAX ? SHALE_I64 : result, w.each_row ? shape.rows : 1,
                        w.each_row ? 1 : shape.columns);
  kernel k = {KERNEL_REDUCE, 1 + (w.operation == REDUCE_DOT), 1, in, &out, adds && below(t, 2), .reduce = w};
  double terms = (double)(w.each_row ? shape.columns : shape.rows);
  compare(t, &k, !adds ? 0 : out.dtype == SHALE_F32 ? 8 : 4 * terms, "a reduction");
}

TEST(gpu_reductions) { repeat(context, 16 * 12, try_reduction); }

static void try_product(trial *t, int round) {
  block shape = any_shape(t, round);
  shale_dtype dtype = (shale_dtype)below(t, 2);
  int64_t inner = round < 2 ? 2 : round % 5 == 2 ? 0 : below(t, 30);
  gemm_work w = {round & 1, round & 2, round % 3 == 0, 0.5, round % 6 == 0 ? 0 : -2};
  block in[] = {any_block(t, dtype, w.transpose_a ? inner : shape.rows, w.transpose_a ? shape.rows : inner),
                any_block(t, dtype, w.transpose_b ? shape.columns : inner, w.transpose_b ? inner : shape.columns),
                any_block(t, dtype, shape.rows, 1)};
  uint32_t accumulate = w.blas ? w.beta != 0 : (uint32_t)below(t, 2);
  t->special = !accumulate;
  block out = any_block(t, dtype, shape.rows, shape.columns), kept = any_block(t, dtype, shape.rows, shape.columns);
  t->special = false;
  kernel last = {KERNEL_MAP, READS(out, kept), WRITES(out), .map = {compiled(t, "a - b", 2)}};
  kernel drop = {KERNEL_RANDOM, READS(kept), WRITES(kept), .random = {RANDOM_DROPOUT, 5, 0.5}, .epilogue = &last};
  kernel first = {KERNEL_MAP, READS(out), WRITES(kept), .map = {compiled(t, "tanh(a)", 1)},
                  .epilogue = below(t, 2) ? &drop : &last};
  kernel k = {KERNEL_GEMM, w.blas ? 2 : 2 + (int)below(t, 2), 1, in, &out, accumulate, .gemm = w};
  if (!w.blas && below(t, 2)) k.epilogue = &first;
  compare(t, &k, 8 * (double)(inner + 2), "a product");
}

TEST(gpu_products_and_epilogues) { repeat(context, 80, try_product); }

static void try_draw(trial *t, int round) {
  block shape = any_shape(t, round / 2), in[RANDOM_INPUTS] = {{0}};
  shale_dtype dtype = (shale_dtype)below(t, 2);
  random_work w = {(random_kind)(round % 3), t->state, 0.3, 1.5, any_selector(t, shape.rows)};
  w.columns = any_selector(t, shape.columns);
  block out = any_block(t, dtype, shape.rows, shape.columns);
  if (w.kind == RANDOM_DROPOUT && below(t, 4)) in[RANDOM_INPUT] = any_block(t, dtype, shape.rows, shape.columns);
  if (below(t, 2)) in[RANDOM_STEP] = packed(t, SHALE_I64, 1, 1);
  if (below(t, 2)) in[RANDOM_IDS] = any_block(t, SHALE_I64, 1, shape.columns);
  if (shape.rows == 1 && round % 2) {
    in[RANDOM_ROWS] = packed(t, SHALE_I32, 1, shape.columns);
    for (int64_t j = 0; j < shape.columns; j++) ((int32_t *)block_data(in[RANDOM_ROWS]))[j] = (int32_t)below(t, 99);
  }
  compare(t, &(kernel){KERNEL_RANDOM, RANDOM_INPUTS, 1, in, &out, .random = w}, w.kind == RANDOM_NORMAL ? 32 : 0,
          "a draw");
}

TEST(gpu_draws_have_the_bits_of_the_cpu) { repeat(context, 60, try_draw); }

static void try_update(trial *t, int round) {
  static const int moments[] = {0, 1, 2, 1, 1, 2};
  block shape = any_shape(t, round), out[3];
  shale_dtype dtype = (shale_dtype)below(t, 2);
  update_rule rule = {(update_kind)((round + 2) % 6), below(t, 2), below(t, 2), 0.01, 0.9, 0.99, 1e-8};
  for (int o = 0; o < 3; o++) out[o] = any_block(t, dtype, shape.rows, shape.columns);
  block in[] = {any_block(t, dtype, shape.rows, shape.columns), packed(t, dtype, UPDATE_FACTORS, 1)};
  block_set(in[1], FACTOR_REFUSED, 0, round % 11 == 10);
  compare(t, &(kernel){KERNEL_UPDATE, 2, 1 + moments[rule.kind], in, out, .update = rule}, 0, "an update");
}

TEST(gpu_updates_have_the_bits_of_the_cpu) {
#ifdef __x86_64__
  if (context->cpu.isa == ISA_BASELINE) return; /* it has no fused multiply-add */
#endif
  repeat(context, 40, try_update);
}

static block indices_below(trial *t, int64_t count, int64_t bound) {
  block result = packed(t, SHALE_I32, count, 1);
  for (int64_t i = 0; i < count; i++) ((int32_t *)block_data(result))[i] = (int32_t)below(t, bound);
  return result;
}

/* Keeps every other list. */
static void choose_lists(trial *t, block *in, segment_work *w) {
  const int64_t *starts = block_data(in[SEGMENT_STARTS]);
  w->lists /= 2;
  w->entries = 0;
  in[SEGMENT_COLUMNS] = packed(t, SHALE_I32, 2, w->lists);
  int32_t *chosen = block_data(in[SEGMENT_COLUMNS]);
  for (int64_t n = 0; n < w->lists; n++) {
    chosen[2 * n] = (int32_t)(2 * n + 1);
    chosen[2 * n + 1] = (int32_t)w->entries;
    w->entries += starts[2 * n + 2] - starts[2 * n + 1];
  }
}

static void try_segments(trial *t, int round) {
  shale_dtype dtype = (shale_dtype)below(t, 2);
  segment_work w = {(segment_operation)(round % 5), round == 0 ? 70000 : 1 + below(t, 30)};
  int64_t heads = round == 0 ? 1 : 1 + below(t, 3), rows = round == 0 ? 1 : heads * (1 + below(t, 9));
  int64_t sources = 1 + below(t, 9), halo = w.operation == SEGMENT_SHARE ? 0 : below(t, 3);
  block in[SEGMENT_INPUTS] = {[SEGMENT_STARTS] = packed(t, SHALE_I64, w.lists + 1, 1)};
  int64_t *starts = block_data(in[SEGMENT_STARTS]);
  starts[0] = 0;
  const bool has_hubs = round >= 100;
  for (int64_t c = 0; c < w.lists; c++) {
    const int64_t length = has_hubs && c % 7 == round % 2 ? 255 + below(t, 4) * below(t, 200) : below(t, 5);
    w.entries = starts[c + 1] = starts[c] + length;
    w.longest = MAX(w.longest, length);
  }
  in[SEGMENT_INDICES] = indices_below(t, w.entries, sources + halo);
  if (below(t, 2) || w.operation == SEGMENT_DOT) in[SEGMENT_WEIGHTS] = any_block(t, dtype, heads, w.entries);
  if (below(t, 2) && !(has_hubs && w.operation == SEGMENT_DOT))
    in[SEGMENT_POSITIONS] = indices_below(t, w.entries, w.entries);
  if (below(t, 2)) in[SEGMENT_SOURCE_SCALES] = packed(t, dtype, sources + halo, 1);
  if (below(t, 2)) in[SEGMENT_TARGET_SCALES] = packed(t, dtype, w.lists, 1);
  if (below(t, 2)) in[SEGMENT_BIAS] = packed(t, dtype, rows, 1);
  t->special = w.operation == SEGMENT_MAX || w.operation == SEGMENT_TIES;
  in[SEGMENT_SOURCE] = any_block(t, dtype, rows, sources);
  if (halo > 0) in[SEGMENT_HALO] = any_block(t, dtype, rows, halo);
  t->special = w.operation == SEGMENT_TIES || w.operation == SEGMENT_SHARE;
  in[SEGMENT_OWN] = any_block(t, dtype, rows, MAX(w.lists, sources));
  in[SEGMENT_KEYS] = block_columns(in[SEGMENT_OWN], 0, sources);
  if (w.operation == SEGMENT_TIES) in[SEGMENT_SOURCE] = in[SEGMENT_KEYS];
  in[SEGMENT_OWN].columns = w.lists;
  t->special = false;
  block out = w.operation == SEGMENT_DOT ? any_block(t, dtype, heads, w.entries) : any_block(t, dtype, rows, w.lists);
  if (round % 3 == 1 && w.lists > 1) choose_lists(t, in, &w);
  compare(t, &(kernel){KERNEL_SEGMENT, SEGMENT_INPUTS, 1, in, &out, (uint32_t)below(t, 2), .segment = w},
          128 + 4 * (double)w.longest, "a segment");
}

TEST(gpu_segments) { repeat(context, 130, try_segments); }

static void try_norm(trial *t, int round) {
  const shale_dtype dtype = (shale_dtype)below(t, 2);
  const int64_t rows = round == 0 ? 1100 : 3 + below(t, 70), columns = below(t, 20);
  const block x = any_block(t, dtype, rows, columns), weight = packed(t, dtype, rows, 1);
  const block standard = any_block(t, dtype, rows, columns), scales = any_block(t, dtype, 1, columns);
  block out[] = {any_block(t, dtype, rows, columns), standard, scales};
  if (round % 2)
    compare(t,
            &(kernel){KERNEL_NORM_GRADIENT, READS(x, weight, standard, scales), WRITES(*out),
                      .accumulate = (uint32_t)below(t, 2)},
            32, "a norm's gradient");
  else
    compare(t,
            &(kernel){KERNEL_NORM, READS(x, weight, below(t, 2) ? packed(t, dtype, rows, 1) : (block){0}),
                      .outputs = below(t, 2) ? NORM_OUTPUTS : 1, .out = out, .norm = {.epsilon = 0.01}},
            32, "a norm");
}

TEST(gpu_norms) { repeat(context, 40, try_norm); }
