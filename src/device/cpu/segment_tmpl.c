/* The segment kernel. It takes a batch of neighbouring lists at a time, and first turns their entries into addresses
 * and factors, so that one tight loop, with its sums in registers, serves every kind of weight and index. */
#include "device/cpu/template.h"

enum {
  BATCH_ENTRIES = 1024,
  BATCH_LISTS = 512,
  TILE_ENTRIES = 8192,
  PANEL_ROWS = 512,
  STRIP_VECTORS = 8,
  AHEAD = 16,   /* entries between a prefetch and its use */
  LIST_COST = 4 /* of a list, in entries */
};

typedef struct {
  const kernel *kernel;
  int64_t column, lists;     /* the batch */
  int64_t first, entries;    /* those of its entries that are resolved: all, unless it is one long list */
  int64_t row, rows, height; /* the panel, and the distance between the tile's columns */
  int32_t ends[BATCH_LISTS]; /* of the lists, from `first` */
  int32_t numbers[BATCH_ENTRIES + AHEAD];
  const int32_t *indices;
  const real *columns[BATCH_ENTRIES + AHEAD];
  real factors[BATCH_ENTRIES];
  _Alignas(64) real tile[TILE_ENTRIES];
} batch;

static const void *operand(const kernel *k, int which) { return block_data(k->in[which]); }

static real *column_of(block b, int64_t column) { return (real *)block_data(b) + column * b.stride; }

static int64_t start_of(const kernel *k, int64_t column) {
  const int64_t *starts = operand(k, SEGMENT_STARTS);
  return starts ? starts[column] : column;
}

/* The first list of a thread's share. */
static int64_t first_list(const kernel *k, int thread, int threads) {
  const int32_t *listed = operand(k, SEGMENT_COLUMNS);
  int64_t low = 0, high = k->segment.lists;
  int64_t work = share_start(k->segment.entries + LIST_COST * high, thread, threads);
  if (thread == threads) return high;
  while (low < high) {
    int64_t middle = (low + high) / 2;
    int64_t before = listed ? listed[2 * middle + 1] : start_of(k, middle) - start_of(k, 0);
    if (before + LIST_COST * middle < work)
      low = middle + 1;
    else
      high = middle;
  }
  return low;
}

/* Finds the columns of the entries from `first` on, and of some beyond the batch, for prefetching. */
static void resolve_columns(batch *b, int64_t first, int64_t end) {
  const kernel *k = b->kernel;
  const block source = k->in[SEGMENT_SOURCE], halo = k->in[SEGMENT_HALO];
  const int32_t *indices = operand(k, SEGMENT_INDICES);
  b->first = first;
  b->entries = MIN(end - first, BATCH_ENTRIES);
  const int64_t *starts = operand(k, SEGMENT_STARTS), column = b->column, lists = b->lists;
  for (int64_t j = 0; j < lists; j++) b->ends[j] = (int32_t)(starts ? starts[column + j + 1] - first : j + 1);
  b->ends[lists - 1] = (int32_t)b->entries;
  int64_t known = MIN(b->entries + AHEAD, (indices ? block_entries(k->in[SEGMENT_INDICES]) : end) - first);
  for (int64_t e = 0; !indices && e < known; e++) b->numbers[e] = (int32_t)(first + e);
  const int32_t *s = b->indices = indices ? indices + first : b->numbers;
  const real **columns = b->columns;
  /* Where there is no halo, an index past the source is only ever prefetched. */
  const uintptr_t step = (uintptr_t)source.stride * sizeof(real), halo_step = (uintptr_t)halo.stride * sizeof(real);
  if (halo.columns == 0) {
#pragma omp simd
    for (int64_t e = 0; e < known; e++) columns[e] = (const real *)(source.address + (uint32_t)s[e] * step);
  } else {
    const uintptr_t halo_base = halo.address - (uintptr_t)source.columns * halo_step;
#pragma omp simd
    for (int64_t e = 0; e < known; e++) {
      bool own = s[e] < source.columns;
      columns[e] = (const real *)((own ? source.address : halo_base) + (uint32_t)s[e] * (own ? step : halo_step));
    }
  }
  for (int64_t e = known; e < b->entries + AHEAD; e++) columns[e] = b->tile;
}

static void resolve_factors(batch *b, int64_t head) {
  const block weights = b->kernel->in[SEGMENT_WEIGHTS];
  const int32_t *positions = operand(b->kernel, SEGMENT_POSITIONS), *indices = b->indices;
  const real *scales = operand(b->kernel, SEGMENT_SOURCE_SCALES), *w = block_data(weights);
  const int64_t first = b->first, count = b->entries;
  real *factors = b->factors;
  if (!w && scales) {
#pragma GCC unroll 4
    for (int64_t e = 0; e < count; e++) factors[e] = scales[indices[e]];
    return;
  }
  if (!w) {
#pragma omp simd
    for (int64_t e = 0; e < count; e++) factors[e] = 1;
  } else if (positions) {
#pragma GCC unroll 4
    for (int64_t e = 0; e < count; e++) factors[e] = w[head + positions[first + e] * weights.stride];
  } else if (weights.stride == 1) {
    memcpy(factors, w + first, (size_t)count * sizeof(real));
  } else {
    for (int64_t e = 0; e < count; e++) factors[e] = w[head + (first + e) * weights.stride];
  }
  for (int64_t e = 0; scales && e < count; e++) factors[e] *= scales[indices[e]];
}

/* Sums the panel's rows from `top` to `bottom` in strips of `vectors`, the last of which has `part` lanes if not 0. */
ALWAYS_INLINE void sum_strips(batch *b, int64_t top, int64_t bottom, const int vectors, const int part, bool resume) {
  const int64_t lists = b->lists, row = b->row, height = b->height;
  for (int64_t j = 0, begin = 0; j < lists; begin = b->ends[j++])
    for (int64_t i = top, end = b->ends[j]; i < bottom; i += (int64_t)vectors * LANES) {
      real *tile = b->tile + j * height + i;
      vector sums[STRIP_VECTORS];
      UNROLLED
      for (int64_t v = 0; v < vectors; v++) sums[v] = resume ? vector_load(tile + v * LANES) : (vector){0};
      for (int64_t e = begin; e < end; e++) {
        const real *x = b->columns[e] + row + i;
        const uintptr_t later = (uintptr_t)b->columns[e + AHEAD] + (uintptr_t)(row + i) * sizeof(real);
        const vector factor = vector_of(b->factors[e]);
        /* The last byte too, since a column need not start a cache line. */
        __builtin_prefetch((const void *)(later + (uintptr_t)vectors * VECTOR_BYTES - 1));
        UNROLLED
        for (int64_t v = 0; v < vectors; v++) {
          if (v * VECTOR_BYTES % 64 == 0) __builtin_prefetch((const void *)(later + (uintptr_t)v * VECTOR_BYTES));
          vector term = part && v == vectors - 1 ? vector_load_part(x + v * LANES, first_lanes(part))
                                                 : vector_load(x + v * LANES);
          sums[v] = vector_multiply_add(factor, term, sums[v]);
        }
      }
      UNROLLED
      for (int64_t v = 0; v < vectors; v++) vector_store(tile + v * LANES, sums[v]);
    }
}

ALWAYS_INLINE void sum_last_strip(batch *b, int64_t top, const int vectors, bool resume) {
  int part = (int)(b->rows % LANES);
  if (part)
    sum_strips(b, top, top + 1, vectors, part, resume);
  else
    sum_strips(b, top, top + 1, vectors, 0, resume);
}

static void sum_panel(batch *b, bool resume) {
  int64_t top = b->rows - b->rows % ((int64_t)STRIP_VECTORS * LANES);
  if (top > 0) sum_strips(b, 0, top, STRIP_VECTORS, 0, resume);
  switch ((b->rows - top + LANES - 1) / LANES) {
  case 1: sum_last_strip(b, top, 1, resume); break;
  case 2: sum_last_strip(b, top, 2, resume); break;
  case 3: sum_last_strip(b, top, 3, resume); break;
  case 4: sum_last_strip(b, top, 4, resume); break;
  case 5: sum_last_strip(b, top, 5, resume); break;
  case 6: sum_last_strip(b, top, 6, resume); break;
  case 7: sum_last_strip(b, top, 7, resume); break;
  case 8: sum_last_strip(b, top, 8, resume); break;
  default: break;
  }
}

static void prefetch_panel(const batch *b, int64_t entry) {
  uintptr_t start = (uintptr_t)b->columns[entry + AHEAD / 4] + (uintptr_t)b->row * sizeof(real);
  for (uintptr_t byte = 0; byte < (uintptr_t)b->rows * sizeof(real); byte += 64)
    __builtin_prefetch((const void *)(start + byte));
}

/* MAX, TIES or SHARE for one list. */
static void compare_list(batch *b, int64_t j, bool resume) {
  const kernel *k = b->kernel;
  const segment_operation operation = k->segment.operation;
  const int64_t rows = b->rows;
  int64_t e = j ? b->ends[j - 1] : 0;
  real *tile = b->tile + j * b->height;
  if (!resume && operation == SEGMENT_MAX && e < b->ends[j])
    memcpy(tile, b->columns[e++] + b->row, (size_t)rows * sizeof(real));
  else if (!resume)
    memset(tile, 0, (size_t)rows * sizeof(real));
  for (; e < b->ends[j]; e++) {
    const real *x = b->columns[e] + b->row;
    prefetch_panel(b, e);
    if (operation == SEGMENT_MAX) {
#pragma omp simd
      for (int64_t i = 0; i < rows; i++) tile[i] = ((x[i] > tile[i]) | (x[i] != x[i])) ? x[i] : tile[i];
      continue;
    }
    const real *own = column_of(k->in[SEGMENT_OWN], b->column + j) + b->row;
    if (operation == SEGMENT_TIES) {
#pragma omp simd
      for (int64_t i = 0; i < rows; i++) tile[i] += x[i] == own[i] ? (real)1 : (real)0;
      continue;
    }
    const real *keys = column_of(k->in[SEGMENT_KEYS], b->indices[e]) + b->row;
#pragma omp simd
    for (int64_t i = 0; i < rows; i++) {
      real term = x[i];
      tile[i] += keys[i] == own[i] ? term : (real)0;
    }
  }
}

ALWAYS_INLINE void store_columns(const batch *b, const real *bias, const bool accumulate) {
  const block out = b->kernel->out[0];
  const real *scales = b->kernel->segment.operation == SEGMENT_SUM ? operand(b->kernel, SEGMENT_TARGET_SCALES) : NULL;
  const int64_t rows = b->rows, whole = rows - rows % LANES, lists = b->lists, height = b->height, column = b->column;
  const vector last_bias =
      bias && whole < rows ? vector_load_part(bias + whole, first_lanes(rows - whole)) : (vector){0};
  /* A last, partial vector may run over into the next columns, where those are written afterwards. */
  const int64_t overrunning = !accumulate && rows == out.stride ? lists - (LANES + rows - 1) / rows : 0;
  const real *tile = b->tile;
  real *to = column_of(out, column) + b->row;
  for (int64_t j = 0; j < lists; j++, tile += height, to += out.stride) {
    const real scale = scales ? scales[column + j] : 1;
    for (int64_t i = 0; i < whole; i += LANES) {
      vector v = vector_load(tile + i) * scale;
      if (bias) v += vector_load(bias + i);
      if (accumulate) v += vector_load(to + i);
      vector_store(to + i, v);
    }
    if (whole == rows) continue;
    if (j < overrunning) {
      vector v = vector_load(tile + whole) * scale;
      if (bias) v += last_bias;
      vector_store(to + whole, v);
      continue;
    }
    for (int64_t i = whole; i < rows; i++) {
      real v = bias ? tile[i] * scale + bias[i] : tile[i] * scale;
      to[i] = accumulate ? to[i] + v : v;
    }
  }
}

static void store_panel(const batch *b) {
  const real *bias = b->kernel->segment.operation == SEGMENT_SUM ? operand(b->kernel, SEGMENT_BIAS) : NULL;
  if (b->kernel->accumulate & 1)
    store_columns(b, bias ? bias + b->row : NULL, true);
  else if (bias)
    store_columns(b, bias + b->row, false);
  else
    store_columns(b, NULL, false);
}

static void reduce_batch(batch *b, int64_t head_rows) {
  const kernel *k = b->kernel;
  const int64_t begin = start_of(k, b->column), end = start_of(k, b->column + b->lists);
  for (b->row = 0; b->row < k->out[0].rows; b->row += b->rows) {
    b->rows = MIN(PANEL_ROWS, head_rows - b->row % head_rows);
    for (int64_t first = begin; first == begin || first < end; first += BATCH_ENTRIES) {
      if (b->row == 0 || end - begin > BATCH_ENTRIES) resolve_columns(b, first, end);
      if (k->segment.operation == SEGMENT_SUM) {
        resolve_factors(b, b->row / head_rows);
        sum_panel(b, first > begin);
      } else {
        for (int64_t j = 0; j < b->lists; j++) compare_list(b, j, first > begin);
      }
    }
    store_panel(b);
  }
}

/* The terms are dealt out to as many sums for every width of vector, so that it changes no bit. */
static real dot(const real *x, const real *y, int64_t count) {
  vector sums[LINE / LANES] = {0};
  for (int64_t first = 0; first < count; first += LINE) {
    UNROLLED
    for (int v = 0; v < LINE / LANES; v++) {
      const int64_t i = first + (int64_t)v * LANES, rest = count - i;
      if (rest >= LANES)
        sums[v] = vector_multiply_add(vector_load(x + i), vector_load(y + i), sums[v]);
      else if (rest > 0)
        sums[v] = vector_multiply_add(vector_load_part(x + i, first_lanes(rest)),
                                      vector_load_part(y + i, first_lanes(rest)), sums[v]);
    }
  }
  real lanes[LINE];
  memcpy(lanes, sums, sizeof lanes);
  UNROLLED
  for (int half = LINE / 2; half > 0; half /= 2)
    for (int i = 0; i < half; i++) lanes[i] += lanes[i + half];
  return lanes[0];
}

static void dot_batch(batch *b) {
  const kernel *k = b->kernel;
  const int64_t heads = k->out[0].rows, end = start_of(k, b->column + b->lists);
  const int64_t head_rows = k->in[SEGMENT_SOURCE].rows / heads;
  const int32_t *positions = operand(k, SEGMENT_POSITIONS);
  b->row = 0;
  b->rows = MIN(PANEL_ROWS, heads * head_rows);
  for (int64_t first = start_of(k, b->column); first < end; first += BATCH_ENTRIES) {
    resolve_columns(b, first, end);
    for (int64_t j = 0, e = 0; j < b->lists; j++)
      for (const real *own = column_of(k->in[SEGMENT_OWN], b->column + j); e < b->ends[j]; e++) {
        real *out = column_of(k->out[0], positions ? positions[first + e] : first + e);
        prefetch_panel(b, e);
        for (int64_t h = 0; h < heads; h++) {
          real product = dot(b->columns[e] + h * head_rows, own + h * head_rows, head_rows);
          out[h] = k->accumulate & 1 ? out[h] + product : product;
        }
      }
  }
}

/* How many neighbouring lists from `column` on have room in a batch: at least 1. Both conditions hold up to some count
 * and not beyond it, since listed columns rise. */
static int64_t batch_length(const kernel *k, const int32_t *listed, int64_t column, int64_t most) {
  const int64_t limit = start_of(k, column) + BATCH_ENTRIES;
  int64_t least = 1;
  while (least < most) {
    int64_t count = (least + most + 1) / 2;
    if ((!listed || listed[2 * (count - 1)] == column + count - 1) && start_of(k, column + count) <= limit)
      least = count;
    else
      most = count - 1;
  }
  return least;
}

void INSTANCE(cpu_segment)(const device *device, const kernel *kernel, int thread, int threads) {
  const int32_t *listed = operand(kernel, SEGMENT_COLUMNS);
  const bool weighted = kernel->segment.operation == SEGMENT_SUM && operand(kernel, SEGMENT_WEIGHTS);
  const int64_t rows = kernel->out[0].rows, head_rows = weighted ? rows / kernel->in[SEGMENT_WEIGHTS].rows : rows;
  if (rows == 0) return;
  batch b;
  b.kernel = kernel;
  b.height = (MIN(head_rows, PANEL_ROWS) + LANES - 1) / LANES * LANES;
  const int64_t room = MIN(BATCH_LISTS, TILE_ENTRIES / b.height), last = first_list(kernel, thread + 1, threads);
  for (int64_t list = first_list(kernel, thread, threads); list < last; list += b.lists) {
    b.column = listed ? listed[2 * list] : list;
    b.lists = batch_length(kernel, listed ? listed + 2 * list : NULL, b.column, MIN(room, last - list));
    if (kernel->segment.operation == SEGMENT_DOT)
      dot_batch(&b);
    else
      reduce_batch(&b, head_rows);
    cpu_run_window(device, kernel->epilogue, (window){0, rows, b.column, b.lists});
  }
}
