/* Sums and extremes of real lines, in double. */
#include "device/cpu/template.h"

#include "device/cpu/reduce.h"

#include <math.h>

/* The partial results that a long column is dealt out to: the same number for every instruction set. */
enum { PARTIALS = 16, SHORT_COLUMN = 32 };

ALWAYS_INLINE double term(reduction operation, const real *x, const real *y) {
  if (operation == REDUCE_DOT) return (double)*x * (double)*y;
  if (operation == REDUCE_SUM_SQUARES) return (double)*x * (double)*x;
  return operation == REDUCE_SUM_ABS || operation == REDUCE_MAX_ABS ? fabs((double)*x) : (double)*x;
}

ALWAYS_INLINE double combine(reduction operation, double total, double x) {
  if (operation == REDUCE_MAX || operation == REDUCE_MAX_ABS) return ((x > total) | (x != x)) ? x : total;
  if (operation == REDUCE_MIN) return ((x < total) | (x != x)) ? x : total;
  return total + x;
}

/* A lane for each line, whose terms are taken in order, four at a time to spare the totals' loads and stores. */
ALWAYS_INLINE void reduce_side_by_side(reduction operation, reduce_lines l, double *restrict totals) {
  const int64_t x_step = l.term_steps[0], y_step = l.term_steps[1];
  const real *x = l.data[0], *y = l.data[1];
  int64_t k = 0;
  for (; k + 4 <= l.length; k += 4, x += 4 * x_step, y += 4 * y_step) {
#pragma omp simd
    for (int64_t i = 0; i < l.count; i++) {
      const real *a = x + i * l.line_steps[0], *b = y + i * l.line_steps[1];
      double total = combine(operation, totals[i], term(operation, a, b));
      total = combine(operation, total, term(operation, a + x_step, b + y_step));
      total = combine(operation, total, term(operation, a + 2 * x_step, b + 2 * y_step));
      totals[i] = combine(operation, total, term(operation, a + 3 * x_step, b + 3 * y_step));
    }
  }
  for (; k < l.length; k++, x += x_step, y += y_step) {
#pragma omp simd
    for (int64_t i = 0; i < l.count; i++)
      totals[i] = combine(operation, totals[i], term(operation, x + i * l.line_steps[0], y + i * l.line_steps[1]));
  }
}

/* A long column is a PARTIALS x n matrix, whose rows are reduced side by side, and a tail. */
ALWAYS_INLINE double reduce_column(reduction operation, const real *x, const real *y, int64_t length) {
  double partials[PARTIALS];
  for (int i = 0; i < PARTIALS; i++) partials[i] = reduce_neutral(operation);
  reduce_lines folded = {{x, y}, {1, 1}, {PARTIALS, PARTIALS}, PARTIALS, length / PARTIALS};
  reduce_side_by_side(operation, folded, partials);
  for (int64_t k = length - length % PARTIALS; k < length; k++)
    partials[k % PARTIALS] = combine(operation, partials[k % PARTIALS], term(operation, x + k, y + k));
  for (int half = PARTIALS / 2; half > 0; half /= 2)
    for (int i = 0; i < half; i++) partials[i] = combine(operation, partials[i], partials[i + half]);
  return partials[0];
}

/* Without their signs, reals are in the order of their bits, and NaN is last. Training steps take the largest
 * magnitudes of all their gradients, so that is not done in double. */
#if REAL_BITS == 32
typedef int32_t magnitude;
#else
typedef int64_t magnitude;
#endif

ALWAYS_INLINE magnitude magnitude_of(const real *x) {
  real_bits bits = 0;
  memcpy(&bits, x, sizeof bits);
  return (magnitude)(bits << 1 >> 1);
}

ALWAYS_INLINE double real_of(magnitude bits) {
  real result = 0;
  memcpy(&result, &bits, sizeof result);
  return result;
}

static double largest_magnitude(const real *x, int64_t length) {
  magnitude largest = 0;
#pragma omp simd reduction(max : largest)
  for (int64_t i = 0; i < length; i++) largest = MAX(largest, magnitude_of(x + i));
  return real_of(largest);
}

static void largest_of_rows(reduce_lines l, double *totals) {
  magnitude largest[LINE_BATCH] = {0};
  const real *x = l.data[0];
  for (int64_t k = 0; k < l.length; k++, x += l.term_steps[0]) {
#pragma omp simd
    for (int64_t i = 0; i < l.count; i++) largest[i] = MAX(largest[i], magnitude_of(x + i));
  }
  for (int64_t i = 0; i < l.count; i++) totals[i] = real_of(largest[i]);
}

ALWAYS_INLINE void reduce_all(reduction operation, bool each_row, reduce_lines l, double *totals) {
  for (int64_t i = 0; i < l.count; i++) totals[i] = reduce_neutral(operation);
  if (each_row && operation == REDUCE_MAX_ABS) {
    largest_of_rows(l, totals);
  } else if (each_row) {
    l.line_steps[0] = l.line_steps[1] = 1;
    reduce_side_by_side(operation, l, totals);
  } else if (l.length < SHORT_COLUMN) {
    l.term_steps[0] = l.term_steps[1] = 1;
    reduce_side_by_side(operation, l, totals);
  } else if (operation == REDUCE_MAX_ABS) {
    for (int64_t i = 0; i < l.count; i++)
      totals[i] = largest_magnitude((const real *)l.data[0] + i * l.line_steps[0], l.length);
  } else {
    for (int64_t i = 0; i < l.count; i++)
      totals[i] = reduce_column(operation, (const real *)l.data[0] + i * l.line_steps[0],
                                (const real *)l.data[1] + i * l.line_steps[1], l.length);
  }
}

void INSTANCE(cpu_reduce_real)(reduce_work work, const reduce_lines *lines, double *totals) {
  switch (work.operation) {
  case REDUCE_SUM: reduce_all(REDUCE_SUM, work.each_row, *lines, totals); break;
  case REDUCE_MAX: reduce_all(REDUCE_MAX, work.each_row, *lines, totals); break;
  case REDUCE_MIN: reduce_all(REDUCE_MIN, work.each_row, *lines, totals); break;
  case REDUCE_SUM_ABS: reduce_all(REDUCE_SUM_ABS, work.each_row, *lines, totals); break;
  case REDUCE_SUM_SQUARES: reduce_all(REDUCE_SUM_SQUARES, work.each_row, *lines, totals); break;
  case REDUCE_MAX_ABS: reduce_all(REDUCE_MAX_ABS, work.each_row, *lines, totals); break;
  case REDUCE_DOT: reduce_all(REDUCE_DOT, work.each_row, *lines, totals); break;
  case REDUCE_ARGMAX: break;
  }
}
