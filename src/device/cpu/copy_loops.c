/* Runs of entries from any dtype to any other, and the transpose of a tile. Memory bounds them all, so the baseline's
 * vectors serve every instruction set. */
#include "device/cpu/copy.h"
#include "device/cpu/stream.h"
#include "ops/cast_formula.h"

#define ALWAYS_INLINE static inline __attribute__((always_inline))

enum { SHORT_RUN = 4, LIBRARY_COPY_BYTES = 256, PREFETCH_COLUMNS = 4, PREFETCH_BYTES = 1024, LINE_BYTES = 64 };

typedef uint32_t word32 __attribute__((may_alias));
typedef uint64_t word64 __attribute__((may_alias));

/* Every caller passes constants for the first three, so only one line of this is left. */
ALWAYS_INLINE void move_entry(shale_dtype source, shale_dtype target, bool add, const void *from, int64_t i, void *to,
                              int64_t j) {
  if (source == target && !add) {
    if (dtype_size(source) == 4)
      ((word32 *)to)[j] = ((const word32 *)from)[i];
    else
      ((word64 *)to)[j] = ((const word64 *)from)[i];
    return;
  }
  bool is_real = dtype_is_real(source);
  double real = source == SHALE_F32 ? ((const float *)from)[i] : source == SHALE_F64 ? ((const double *)from)[i] : 0;
  int64_t whole = source == SHALE_I32 ? ((const int32_t *)from)[i] : is_real ? 0 : ((const int64_t *)from)[i];
  if (target == SHALE_F32) {
    float value = is_real ? (float)real : (float)whole;
    ((float *)to)[j] = add ? ((float *)to)[j] + value : value;
  } else if (target == SHALE_F64) {
    double value = is_real ? real : (double)whole;
    ((double *)to)[j] = add ? ((double *)to)[j] + value : value;
  } else if (target == SHALE_I32) {
    word32 value = (word32)(is_real ? cast_real_to_int32(real) : cast_int64_to_int32(whole));
    ((word32 *)to)[j] = add ? ((word32 *)to)[j] + value : value;
  } else {
    word64 value = (word64)(is_real ? cast_real_to_int64(real) : whole);
    ((word64 *)to)[j] = add ? ((word64 *)to)[j] + value : value;
  }
}

ALWAYS_INLINE void move_run(shale_dtype source, shale_dtype target, bool add, const char *from, char *to, copy_run r) {
  size_t bytes = (size_t)r.length * dtype_size(source);
  bool plain = source == target && !add;
  if (r.from_step == 1 && r.to_step == 1) {
    if (plain && bytes >= LIBRARY_COPY_BYTES) {
      memcpy(to, from, bytes);
      return;
    }
#pragma omp simd
    for (int64_t i = 0; i < r.length; i++) move_entry(source, target, add, from, i, to, i);
  } else if (plain && r.from_step == 2 && r.to_step == 1) {
#pragma omp simd
    for (int64_t i = 0; i < r.length; i++) move_entry(source, target, add, from, 2 * i, to, i);
  } else if (source == SHALE_F64 && !add && r.from_step == 0 && r.to_step == 1) {
    const double constant = *(const double *)from;
#pragma omp simd
    for (int64_t i = 0; i < r.length; i++) move_entry(source, target, add, &constant, 0, to, i);
  } else {
#pragma GCC unroll 4
    for (int64_t i = 0; i < r.length; i++) move_entry(source, target, add, from, i * r.from_step, to, i * r.to_step);
  }
}

/* The hardware follows a long column by itself, but cannot guess where the next one starts. */
ALWAYS_INLINE void prefetch_run(const char *start, int64_t entries, int64_t size) {
  for (int64_t at = 0; at < MIN(entries * size, PREFETCH_BYTES); at += LINE_BYTES) __builtin_prefetch(start + at);
}

ALWAYS_INLINE void move_sheet(shale_dtype source, shale_dtype target, bool add, copy_sheet s) {
  const int64_t from_size = (int64_t)dtype_size(source), to_size = (int64_t)dtype_size(target);
  const char *from = s.from;
  char *to = s.to;
  const copy_run first = s.runs[0], last = s.runs[s.run_count - 1];
  if (s.run_count == 1 && first.length < SHORT_RUN) {
    for (int64_t i = 0; i < first.length; i++)
      for (int j = 0; j < s.columns; j++)
        move_entry(source, target, add, from, s.from_columns[j] + first.from + i * first.from_step, to,
                   s.to_columns[j] + first.to + i * first.to_step);
    return;
  }
  const int64_t from_reach = last.from + last.length * last.from_step - first.from;
  const int64_t to_reach = last.to + last.length * last.to_step - first.to;
  for (int j = 0; j < s.columns; j++) {
    int ahead = j + PREFETCH_COLUMNS;
    if (ahead < s.columns) {
      prefetch_run(from + (s.from_columns[ahead] + first.from) * from_size, from_reach, from_size);
      prefetch_run(to + (s.to_columns[ahead] + first.to) * to_size, to_reach, to_size);
    }
    for (const copy_run *r = s.runs; r < s.runs + s.run_count; r++)
      move_run(source, target, add, from + (s.from_columns[j] + r->from) * from_size,
               to + (s.to_columns[j] + r->to) * to_size, *r);
  }
}

#define EACH_TARGET(X, source) X(source, F32) X(source, F64) X(source, I32) X(source, I64)
#define EACH_PAIR(X) EACH_TARGET(X, F32) EACH_TARGET(X, F64) EACH_TARGET(X, I32) EACH_TARGET(X, I64)

#define DEFINE_LOOPS(source, target)                                                                                   \
  static void set_##source##_##target(const copy_sheet *s) { move_sheet(SHALE_##source, SHALE_##target, false, *s); }  \
  static void add_##source##_##target(const copy_sheet *s) { move_sheet(SHALE_##source, SHALE_##target, true, *s); }
EACH_PAIR(DEFINE_LOOPS)

#define LIST_LOOPS(source, target)                                                                                     \
  [SHALE_##source][SHALE_##target] = {set_##source##_##target, add_##source##_##target},

copy_loop *copy_loop_for(shale_dtype from, shale_dtype to, bool accumulate) {
  static copy_loop *const loops[4][4][2] = {EACH_PAIR(LIST_LOOPS)};
  return loops[from][to][accumulate];
}

void copy_streaming(const copy_sheet *sheet, shale_dtype dtype) {
  const int64_t size = (int64_t)dtype_size(dtype);
  for (int j = 0; j < sheet->columns; j++)
    for (const copy_run *r = sheet->runs; r < sheet->runs + sheet->run_count; r++) {
      const char *from = (const char *)sheet->from + (sheet->from_columns[j] + r->from) * size;
      char *to = (char *)sheet->to + (sheet->to_columns[j] + r->to) * size;
      const int64_t bytes = r->length * size, head = MIN(bytes, (int64_t)(-(uintptr_t)to % LINE_BYTES));
      const int64_t end = head + ((bytes - head) & -LINE_BYTES);
      memcpy(to, from, (size_t)head);
      stream_lines(to + head, from + head, end - head);
      memcpy(to + end, from + end, (size_t)(bytes - end));
    }
}

typedef uint32_t quad __attribute__((vector_size(16), aligned(4), may_alias));
typedef uint64_t pair __attribute__((vector_size(16), aligned(8), may_alias));

ALWAYS_INLINE quad zip_low(quad a, quad b) { return (quad){a[0], b[0], a[1], b[1]}; }
ALWAYS_INLINE quad zip_high(quad a, quad b) { return (quad){a[2], b[2], a[3], b[3]}; }

ALWAYS_INLINE void transpose_4_by_4(const word32 *from, int64_t from_stride, word32 *to, int64_t to_stride) {
  quad a = *(const quad *)from, b = *(const quad *)(from + from_stride);
  quad c = *(const quad *)(from + 2 * from_stride), d = *(const quad *)(from + 3 * from_stride);
  quad even_low = zip_low(a, c), odd_low = zip_low(b, d), even_high = zip_high(a, c), odd_high = zip_high(b, d);
  *(quad *)to = zip_low(even_low, odd_low);
  *(quad *)(to + to_stride) = zip_high(even_low, odd_low);
  *(quad *)(to + 2 * to_stride) = zip_low(even_high, odd_high);
  *(quad *)(to + 3 * to_stride) = zip_high(even_high, odd_high);
}

ALWAYS_INLINE void transpose_2_by_2(const word64 *from, int64_t from_stride, word64 *to, int64_t to_stride) {
  pair a = *(const pair *)from, b = *(const pair *)(from + from_stride);
  *(pair *)to = (pair){a[0], b[0]};
  *(pair *)(to + to_stride) = (pair){a[1], b[1]};
}

void copy_transpose(const void *from, int from_stride, int rows, int columns, size_t size, void *to, int to_stride) {
  if (size == 4) {
    for (int64_t j = 0; j < columns; j += 4)
      for (int64_t i = 0; i < rows; i += 4)
        transpose_4_by_4((const word32 *)from + i + j * from_stride, from_stride, (word32 *)to + j + i * to_stride,
                         to_stride);
    return;
  }
  for (int64_t j = 0; j < columns; j += 2)
    for (int64_t i = 0; i < rows; i += 2)
      transpose_2_by_2((const word64 *)from + i + j * from_stride, from_stride, (word64 *)to + j + i * to_stride,
                       to_stride);
}
