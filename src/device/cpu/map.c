/* MAP: runs a program operator after operator on tiles that stay in the level 1 cache.
 *
 * An operator's loop takes strided columns of whole granules. So the body of a window is worked on where it lies, and
 * only its rim, the rows that make no whole granule, is packed into slots. */
#include "device/cpu/cpu.h"
#include "device/cpu/stream.h"
#include "ops/cast_formula.h"

enum {
  TILE_BYTES = 2048,
  STREAMED_TILE_BYTES = 1024, /* small, so that reading, arithmetic and writing overlap */
  PREFETCH_BYTES = 2048,
  SCRATCH_BYTES = (PROGRAM_PLACE_LIMIT + 1) * SHALE_GRANULE,
  OPERAND_LIMIT = 2 * PROGRAM_INPUT_LIMIT + 2
};

/* An input or output from the window's corner on. A repeated column has no stride. */
typedef struct {
  char *data;
  int64_t stride;
  bool used, repeats_row;
} operand;

typedef struct {
  const program *program;
  const kernel *kernel;
  shale_dtype dtype;
  isa isa;
  int64_t size, granule; /* an entry's bytes, and a granule's entries */
  int64_t slot_bytes;
  uint32_t staged; /* the outputs that are computed in their slots, and stored afterwards */
  bool streamed;
  operand operands[OPERAND_LIMIT]; /* numbered like the places */
  shale_strip places[PROGRAM_PLACE_LIMIT];
  _Alignas(SHALE_GRANULE) char scratch[SCRATCH_BYTES];
} mapper;

/* Every place has a slot, and one more slot is spare. */
static char *slot(mapper *m, int place) { return m->scratch + place * m->slot_bytes; }

/* Returns the entries that a slot holds. */
static int64_t divide_scratch(mapper *m, int64_t tile_bytes) {
  /* The extra granule keeps slots from lying a multiple of 4 kB apart, where loads would wait for unrelated stores. */
  int64_t room = SCRATCH_BYTES / (m->program->places + 1) & -SHALE_GRANULE;
  m->slot_bytes = MIN(room, tile_bytes + SHALE_GRANULE);
  return MIN(room, tile_bytes) / m->size;
}

static char *entry(const mapper *m, const operand *o, int64_t row, int64_t column) {
  return o->data + ((o->repeats_row ? 0 : row) + column * o->stride) * m->size;
}

static bool is_uniform(const operand *o) { return o->repeats_row && o->stride == 0; }

/* Writes whole pieces of 16 bytes, so up to 12 bytes too many. */
static inline void fill(char *to, const void *value, int64_t size, int64_t count) {
  typedef uint64_t piece __attribute__((vector_size(16)));
  uint64_t word = 0;
  uint32_t half = 0;
  if (size == 4) memcpy(&half, value, 4);
  if (size == 8) memcpy(&word, value, 8);
  word |= (uint64_t)half << 32 | half;
  piece pattern = {word, word};
#pragma GCC unroll 4
  for (int64_t at = 0; at < count * size; at += (int64_t)sizeof pattern) memcpy(to + at, &pattern, sizeof pattern);
}

/* Copies columns that are shorter than a granule, without a call for each. */
static void copy_short(char *to, int64_t to_step, const char *from, int64_t from_step, int64_t bytes, int64_t columns) {
  for (int64_t j = 0; j < columns; j++, to += to_step, from += from_step) {
    int64_t at = 0;
    for (; at + 16 <= bytes; at += 16) memcpy(to + at, from + at, 16);
    if (bytes & 8) memcpy(to + at, from + at, 8);
    if (bytes & 4) memcpy(to + bytes - 4, from + bytes - 4, 4);
  }
}

static void fill_constant(const mapper *m, char *to, const program_constant *c, int64_t count) {
  double value = c->scalar < 0 ? c->value : m->kernel->map.scalars[c->scalar];
  union {
    float f32;
    double f64;
    int32_t i32;
    int64_t i64;
  } cast = {.f64 = value};
  if (m->dtype == SHALE_F32) cast.f32 = (float)value;
  if (m->dtype == SHALE_I32) cast.i32 = c->scalar < 0 ? (int32_t)c->integer : cast_real_to_int32(value);
  if (m->dtype == SHALE_I64) cast.i64 = c->scalar < 0 ? c->integer : cast_real_to_int64(value);
  fill(to, &cast, m->size, count);
}

/* Puts every place in its slot. Constants and single entries are filled in once, as a column that repeats. */
static void prepare_places(mapper *m, int64_t height) {
  const program *p = m->program;
  for (int place = 0; place < p->places; place++) m->places[place] = (shale_strip){slot(m, place), height};
  for (int i = 0; i < p->inputs; i++) {
    if (!m->operands[i].used || !is_uniform(&m->operands[i])) continue;
    fill(slot(m, i), m->operands[i].data, m->size, height);
    m->places[i].stride = 0;
  }
  for (int c = 0, place = p->inputs + p->outputs; c < p->constant_count; c++, place++) {
    fill_constant(m, slot(m, place), &p->constants[c], height);
    m->places[place].stride = 0;
  }
}

static shale_loop *loop_of(const mapper *m, const shale_operator *descriptor, int number, int part) {
  return dtype_is_real(m->dtype) ? descriptor->parts[part].loops[m->isa][m->dtype]
                                 : operator_integer_loop(number, m->dtype);
}

static void run_instructions(const mapper *m, int64_t rows, int64_t columns) {
  const shale_strip *at = m->places;
  for (int i = 0; i < m->program->instruction_count; i++) {
    const instruction *step = &m->program->instructions[i];
    const int16_t *o = step->operands;
    loop_of(m, step->descriptor, step->number,
            step->part)(&(shale_tile){rows, columns, at[step->result], {at[o[0]], at[o[1]], at[o[2]], at[o[3]]}});
  }
}

/* to = from, or to + from. */
static void combine(const mapper *m, bool add, shale_strip to, shale_strip from, int64_t rows, int64_t columns) {
  int number = add ? OPERATOR_add : OPERATOR_identity;
  loop_of(m, builtin_operators[number], number,
          0)(&(shale_tile){rows, columns, to, {add ? to : from, from, from, from}});
}

static bool accumulates(const mapper *m, int output) { return m->kernel->accumulate >> output & 1; }

static void prefetch(const char *from, int64_t bytes) {
#pragma GCC unroll 4
  for (int64_t at = 0; at < bytes; at += SHALE_GRANULE) __builtin_prefetch(from + at);
}

static void run_body_tile(mapper *m, window tile, int64_t rows_left) {
  const program *p = m->program;
  for (int i = 0; i < p->inputs + p->outputs; i++) {
    const operand *o = &m->operands[i];
    if (!o->used || is_uniform(o) || (i >= p->inputs && (m->staged >> (i - p->inputs) & 1))) continue;
    char *corner = entry(m, o, tile.row, tile.column);
    if (!o->repeats_row) m->places[i] = (shale_strip){corner, o->stride};
    for (int64_t j = 0; o->repeats_row && j < tile.columns; j++)
      fill(slot(m, i) + j * m->places[i].stride * m->size, corner + j * o->stride * m->size, m->size, tile.rows);
    if (m->streamed && rows_left * m->size >= PREFETCH_BYTES) prefetch(corner + PREFETCH_BYTES, tile.rows * m->size);
  }
  run_instructions(m, tile.rows, tile.columns);
  for (int k = 0, place = p->inputs; m->staged >> k; k++, place++) {
    if (!(m->staged >> k & 1)) continue;
    shale_strip to = {entry(m, &m->operands[place], tile.row, tile.column), m->operands[place].stride};
    if (m->streamed)
      stream_lines(to.data, slot(m, place), tile.rows * m->size);
    else
      combine(m, accumulates(m, k), to, m->places[place], tile.rows, tile.columns);
  }
}

/* Whether the program is one loop that needs no slot, and so no tiles. */
static bool is_one_loop(const mapper *m) {
  const program *p = m->program;
  bool filled = p->constant_count > 0;
  for (int i = 0; i < p->inputs; i++) filled |= m->operands[i].used && m->operands[i].repeats_row;
  return p->instruction_count == 1 && !m->staged && !filled;
}

static void run_body(mapper *m, window w) {
  if (is_one_loop(m)) {
    run_body_tile(m, w, 0);
    return;
  }
  const bool one_input = __builtin_popcount(m->program->used) <= 1;
  int64_t capacity = divide_scratch(m, m->streamed ? STREAMED_TILE_BYTES / (one_input ? 1 : 2) : TILE_BYTES);
  int64_t height = MIN(w.rows, capacity), width = capacity / height, end = w.row + w.rows;
  prepare_places(m, height);
  for (int64_t j = 0; j < w.columns; j += width)
    for (int64_t i = w.row; i < end; i += height)
      run_body_tile(m, (window){i, MIN(height, end - i), j, MIN(width, w.columns - j)}, end - i - height);
}

/* Lays a tile's short columns end to end, in whole granules. The padding repeats an entry, so it is no harder to
 * compute on. */
static void pack(const mapper *m, char *to, const operand *o, window tile, int64_t padded) {
  const char *corner = entry(m, o, tile.row, tile.column);
  int64_t bytes = tile.rows * m->size, step = o->stride * m->size;
  fill(to + (padded - m->granule) * m->size, corner, m->size, m->granule);
  if (!o->repeats_row) copy_short(to, bytes, corner, step, bytes, tile.columns);
  for (int64_t j = 0; o->repeats_row && j < tile.columns; j++)
    fill(to + j * bytes, corner + j * step, m->size, tile.rows);
}

static void run_rim_tile(mapper *m, window tile) {
  const program *p = m->program;
  int64_t count = tile.rows * tile.columns, padded = (count + m->granule - 1) & -m->granule;
  uint32_t in_slots = 0;
  for (int i = 0; i < p->inputs + p->outputs; i++) {
    const operand *o = &m->operands[i];
    if (!o->used || is_uniform(o)) continue;
    bool output = i >= p->inputs, packed_already = !o->repeats_row && o->stride == tile.rows && count == padded;
    bool in_place = packed_already && !(output && (m->staged >> (i - p->inputs) & 1));
    m->places[i].data = in_place ? entry(m, o, tile.row, tile.column) : slot(m, i);
    if (!in_place && output) in_slots |= 1U << (i - p->inputs);
    /* A repeated column is the same in every tile. */
    if (!in_place && !output && (o->stride != 0 || tile.column == 0)) pack(m, slot(m, i), o, tile, padded);
  }
  run_instructions(m, padded, 1);
  for (int k = 0, place = p->inputs; in_slots >> k; k++, place++) {
    if (!(in_slots >> k & 1)) continue;
    const operand *o = &m->operands[place];
    if (accumulates(m, k)) {
      pack(m, slot(m, p->places), o, tile, padded);
      combine(m, true, m->places[place], (shale_strip){slot(m, p->places), 0}, padded, 1);
    }
    int64_t bytes = tile.rows * m->size;
    copy_short(entry(m, o, tile.row, tile.column), o->stride * m->size, slot(m, place), bytes, bytes, tile.columns);
  }
}

static void run_rim(mapper *m, window w) {
  int64_t width = (divide_scratch(m, TILE_BYTES) - 16 / m->size) / w.rows; /* leaves room for what `fill` overruns */
  if (width > m->granule) width &= -m->granule;
  width = MIN(MAX(width, 1), w.columns);
  prepare_places(m, (w.rows * width + m->granule - 1) & -m->granule);
  for (int64_t j = 0; j < w.columns; j += width) run_rim_tile(m, (window){w.row, w.rows, j, MIN(width, w.columns - j)});
}

/* Finds the operands' corners. Returns whether the window is as good as one column in all of them. */
static bool find_operands(mapper *m, window w) {
  const program *p = m->program;
  bool one_column = true;
  memset(m->operands, 0, (size_t)(p->inputs + p->outputs) * sizeof(operand));
  for (int i = 0; i < p->inputs + p->outputs; i++) {
    operand *o = &m->operands[i];
    o->used = i >= p->inputs || (p->used >> i & 1);
    if (!o->used) continue;
    const block *b = i < p->inputs ? &m->kernel->in[i] : &m->kernel->out[i - p->inputs];
    int64_t stride = b->columns == 1 ? 0 : b->stride;
    o->data = (char *)block_data(*b) + ((b->rows == 1 ? 0 : w.row) + w.column * stride) * m->size;
    o->stride = w.columns == 1 ? 0 : stride;
    o->repeats_row = i < p->inputs && b->rows == 1 && (w.rows > 1 || o->stride == 0);
    one_column &= is_uniform(o) || w.columns == 1 || (!o->repeats_row && stride == w.rows);
  }
  return one_column;
}

/* The inputs that are the very same block as an output. */
static uint32_t aliases(const mapper *m, int output) {
  const program *p = m->program;
  uint32_t same = 0;
  for (int i = 0; i < p->inputs; i++)
    if (m->operands[i].used && m->operands[i].data == m->operands[p->inputs + output].data) same |= 1U << i;
  return same;
}

void cpu_map(const device *device, const kernel *kernel, window w) {
  mapper m; /* far too large to clear */
  const program *p = m.program = kernel->map.program;
  m.kernel = kernel;
  m.dtype = kernel->out[0].dtype;
  m.isa = device->isa;
  m.size = (int64_t)dtype_size(m.dtype);
  m.granule = m.size == 4 ? SHALE_GRANULE / 4 : SHALE_GRANULE / 8;
  if (find_operands(&m, w)) w = (window){0, w.rows * w.columns, 0, 1};
  m.staged = kernel->accumulate & ((1U << p->outputs) - 1);
  for (int k = 0; k < p->outputs; k++)
    if (p->read_later[k] && (p->read_later[k] & aliases(&m, k))) m.staged |= 1U << k;

  /* A streamed body starts on a cache line. */
  int64_t head = 0, thread_bytes = w.rows * m.size;
  m.streamed = thread_bytes >= STREAMED_BYTES / 64 && thread_bytes * device->threads >= STREAMED_BYTES &&
               w.columns == 1 && p->outputs == 1 && !m.staged && !aliases(&m, 0) &&
               kernel->out[0].address % (uintptr_t)m.size == 0;
  if (m.streamed) {
    m.staged = 1;
    head = (int64_t)(-(uintptr_t)m.operands[p->inputs].data % SHALE_GRANULE) / m.size;
  }
  int64_t body = (w.rows - head) & -m.granule;
  if (head > 0) run_rim(&m, (window){0, head, 0, w.columns});
  if (body > 0) run_body(&m, (window){head, body, 0, w.columns});
  if (head + body < w.rows) run_rim(&m, (window){head + body, w.rows - head - body, 0, w.columns});
  if (m.streamed) stream_finish();
}
