/* The EXACT kernel. A tally is a number in base 2^40, with digits for the whole range of its terms.
 *
 * A tile of terms is taken apart from the top: each is rounded to a whole number of the highest digit that any of them
 * reaches, those are summed as integers, and the remainders go round again. Most data need two or three rounds. */
#include "device/cpu/template.h"

#include <math.h>

enum {
  DIGIT_BITS = 40,
  LEAST_EXPONENT = -1074, /* of digit 0, and of any double */
  NARROW_FIRST = 19,      /* the digit of the least square of a float, which a narrow tally starts with */
  VAST_DIGIT = 52,        /* the first whose rounding constant would overflow */
  STRIP = 16,
  LINES = 128
};

/* A tally's first two columns count the infinities. NaN counts as both. */
enum { ABOVE, BELOW, DIGITS };

static const int64_t DIGIT_MASK = (INT64_C(1) << DIGIT_BITS) - 1;

static int exponent_of(int digit) { return LEAST_EXPONENT + DIGIT_BITS * digit; }

static int first_digit(block tally) { return tally.columns == tally_columns(SHALE_F32) ? NARROW_FIRST : 0; }

static int64_t *entry_of(block tally, int64_t row, int64_t column) {
  return (int64_t *)block_data(tally) + row + column * tally.stride;
}

ALWAYS_INLINE int64_t bits_of(double x) {
  int64_t bits = 0;
  memcpy(&bits, &x, sizeof bits);
  return bits;
}

/* The carry goes one digit up. So a digit stays below 2^40 plus the count of terms, and ranks can add theirs. */
static void deposit(block tally, int64_t row, int digit, int64_t amount) {
  int64_t *held = entry_of(tally, row, DIGITS + digit - first_digit(tally));
  const int64_t sum = *held + amount;
  *held = sum & DIGIT_MASK;
  held[tally.stride] += sum >> DIGIT_BITS;
}

/* Lane i has terms of row i % tally.rows, so that few rows still fill the vectors. */
typedef struct {
  _Alignas(64) double terms[LINES][STRIP];
  int64_t lines;
  block tally;
} tile;

ALWAYS_INLINE double term_of(real x, bool squares) { return squares ? (double)x * (double)x : (double)x; }

ALWAYS_INLINE void fill(tile *t, block from, const bool squares) {
  const real *x = block_data(from);
  const int64_t rows = from.rows, folded = STRIP / rows;
  t->lines = (from.columns + folded - 1) / folded;
  if (rows == STRIP) {
    for (int64_t j = 0; j < from.columns; j++) {
#pragma omp simd
      for (int i = 0; i < STRIP; i++) t->terms[j][i] = term_of(x[i + j * from.stride], squares);
    }
    return;
  }
  memset(t->terms, 0, (size_t)t->lines * sizeof t->terms[0]);
  for (int64_t line = 0, j = 0; line < t->lines; line++)
    for (int64_t lane = 0; lane + rows <= STRIP && j < from.columns; lane += rows, j++)
      for (int64_t i = 0; i < rows; i++) t->terms[line][lane + i] = term_of(x[i + j * from.stride], squares);
}

/* Without their signs, reals are in the order of their bits, and NaN is last. */
static int64_t largest_bits(const tile *t) {
  int64_t largest[STRIP] = {0}, result = 0;
  for (int64_t j = 0; j < t->lines; j++) {
#pragma omp simd
    for (int i = 0; i < STRIP; i++) largest[i] = MAX(largest[i], bits_of(t->terms[j][i]) & INT64_MAX);
  }
  for (int i = 0; i < STRIP; i++) result = MAX(result, largest[i]);
  return result;
}

/* The highest digit that a magnitude other than 0 reaches. */
static int digit_of(int64_t bits) {
  const int stored = (int)(bits >> 52);
  return (stored > 0 ? stored + 51 : 63 - __builtin_clzll((uint64_t)bits)) / DIGIT_BITS;
}

static void take_vast_terms(tile *t) {
  for (int64_t j = 0; j < t->lines; j++)
    for (int i = 0; i < STRIP; i++) {
      double *term = &t->terms[j][i];
      const double whole = trunc(ldexp(*term, -exponent_of(VAST_DIGIT)));
      deposit(t->tally, i % t->tally.rows, VAST_DIGIT, (int64_t)whole);
      *term -= ldexp(whole, exponent_of(VAST_DIGIT));
    }
}

static void take_infinities(tile *t) {
  for (int64_t j = 0; j < t->lines; j++)
    for (int i = 0; i < STRIP; i++) {
      double *term = &t->terms[j][i];
      if (isfinite(*term)) continue;
      *entry_of(t->tally, i % t->tally.rows, ABOVE) += !(*term < 0);
      *entry_of(t->tally, i % t->tally.rows, BELOW) += !(*term > 0);
      *term = 0;
    }
}

/* Adding 1.5 x 2^52 of the digit's units rounds a term to those, and leaves their number in the low bits. */
static void take_digit(tile *t, int digit) {
  const int64_t start_bits = (int64_t)(exponent_of(digit) + 52 + 1023) << 52 | INT64_C(1) << 51;
  double start = 0;
  memcpy(&start, &start_bits, sizeof start);
  int64_t sums[STRIP] = {0};
  for (int64_t j = 0; j < t->lines; j++) {
#pragma omp simd
    for (int i = 0; i < STRIP; i++) {
      const double rounded = t->terms[j][i] + start;
      sums[i] += bits_of(rounded) - start_bits;
      t->terms[j][i] -= rounded - start;
    }
  }
  for (int64_t i = STRIP - 1; i >= t->tally.rows; i--) sums[i - t->tally.rows] += sums[i];
  for (int64_t i = 0; i < t->tally.rows; i++) deposit(t->tally, i, digit, sums[i]);
}

static void take_apart(tile *t) {
  for (int64_t largest = largest_bits(t); largest != 0; largest = largest_bits(t)) {
    if (largest >= bits_of(INFINITY))
      take_infinities(t);
    else if (digit_of(largest) >= VAST_DIGIT)
      take_vast_terms(t);
    else
      take_digit(t, digit_of(largest));
  }
}

static void add_rows(block terms, block tally, bool squares) {
  const int64_t width = LINES * MAX(STRIP / terms.rows, 1);
  tile t;
  for (int64_t j = 0; j < terms.columns; j += width)
    for (int64_t i = 0; i < terms.rows; i += STRIP) {
      const block part = block_part(terms, i, MIN(STRIP, terms.rows - i), j, MIN(width, terms.columns - j));
      t.tally = block_part(tally, i, part.rows, 0, tally.columns);
      if (squares)
        fill(&t, part, true);
      else
        fill(&t, part, false);
      take_apart(&t);
    }
}

/* Threads share the strips of rows, which are numbered piece by piece. */
static void add(const kernel *k, int thread, int threads) {
  const block terms = k->in[0], tallies = k->out[0];
  const int pieces = MAX(k->exact.pieces, 1);
  const int64_t strips = (terms.rows + STRIP - 1) / STRIP, columns = tallies.columns / pieces;
  const int64_t end = share_start(strips * pieces, thread + 1, threads);
  for (int64_t strip = share_start(strips * pieces, thread, threads), count = 0; strip < end; strip += count) {
    const int piece = (int)(strip / strips);
    count = MIN(end - strip, strips - strip % strips);
    const int64_t row = strip % strips * STRIP, rows = MIN(count * STRIP, terms.rows - row);
    const int64_t first = share_start(terms.columns, piece, pieces);
    add_rows(block_part(terms, row, rows, first, share_start(terms.columns, piece + 1, pieces) - first),
             block_part(tallies, row, rows, piece * columns, columns), k->exact.operation == EXACT_ADD_SQUARES);
  }
}

/* The digits of a sum times `sign`, each from 0 to below 2^40. Returns whether that product is not negative. */
static bool carry_through(block tally, int64_t row, int sign, int64_t *digits) {
  int64_t carry = 0;
  for (int64_t d = 0; d < tally.columns - DIGITS; d++) {
    carry += sign * *entry_of(tally, row, DIGITS + d);
    digits[d] = carry & DIGIT_MASK;
    carry >>= DIGIT_BITS;
  }
  return carry == 0;
}

static double value_of(block tally, int64_t row) {
  const bool above = *entry_of(tally, row, ABOVE) != 0, below = *entry_of(tally, row, BELOW) != 0;
  if (above || below) return above && below ? NAN : above ? INFINITY : -INFINITY;
  int64_t room[64] = {0}, *digits = room + 2;
  const bool negative = !carry_through(tally, row, 1, digits);
  if (negative) carry_through(tally, row, -1, digits);
  int top = (int)tally.columns - DIGITS - 1;
  while (top > 0 && digits[top] == 0) top--;
  const double leading = (double)digits[top] + ((double)digits[top - 1] + (double)digits[top - 2] * 0x1p-40) * 0x1p-40;
  return ldexp(negative ? -leading : leading, exponent_of(first_digit(tally) + top));
}

static void read_out(const kernel *k, int thread, int threads) {
  const block out = k->out[0];
  const int64_t width = k->in[0].columns / out.columns, end = share_start(block_entries(out), thread + 1, threads);
  for (int64_t at = share_start(block_entries(out), thread, threads); at < end; at++) {
    const int64_t i = at % out.rows, j = at / out.rows;
    real *to = (real *)block_data(out) + i + j * out.stride;
    *to = (real)value_of(block_columns(k->in[0], j * width, width), i) + (k->accumulate ? *to : 0);
  }
}

ALWAYS_INLINE void unfix_column(const kernel *k, int64_t j, const bool wide, const bool adds) {
  const void *whole = block_data(block_columns(k->in[0], j, 1));
  const real *of_rows = block_data(k->in[1]), of_column = ((const real *)block_data(k->in[2]))[j];
  const real unit = (real)(1 / k->exact.unit);
  const int64_t rows = k->out[0].rows;
  real *out = block_data(block_columns(k->out[0], j, 1));
#pragma omp simd
  for (int64_t i = 0; i < rows; i++) {
    const real count = wide ? (real)((const int64_t *)whole)[i] : (real)((const int32_t *)whole)[i];
    out[i] = count * unit * (of_rows[i] * of_column) + (adds ? out[i] : 0);
  }
}

static void unfix(const kernel *k, int thread, int threads) {
  const int64_t columns = k->out[0].columns;
  const bool wide = k->in[0].dtype == SHALE_I64;
  for (int64_t j = share_start(columns, thread, threads); j < share_start(columns, thread + 1, threads); j++) {
    if (wide && k->accumulate)
      unfix_column(k, j, true, true);
    else if (wide)
      unfix_column(k, j, true, false);
    else if (k->accumulate)
      unfix_column(k, j, false, true);
    else
      unfix_column(k, j, false, false);
  }
}

void INSTANCE(cpu_exact)(const device *device, const kernel *kernel, int thread, int threads) {
  switch (kernel->exact.operation) {
  case EXACT_ADD:
  case EXACT_ADD_SQUARES: add(kernel, thread, threads); break;
  case EXACT_READ: read_out(kernel, thread, threads); break;
  case EXACT_UNFIX: unfix(kernel, thread, threads); break;
  }
}
