/* The EXACT kernel. A tally is a number in base 2^40, with digits for the whole range of its terms.
 *
 * A tile of terms is taken apart from the top: each is rounded to a whole number of the highest digit that any of them
 * reaches, those are summed as integers, and the remainders go round again. Most data need two or three rounds. */
#include "device/cpu/template.h"

#include <float.h>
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

/* Terms as they are given, in lines of STRIP. */
typedef struct {
  const real *x;
  int64_t lines, stride;
} given;

/* Fewer rows than a line has are folded into `room`. */
static given in_lines(block from, real room[LINES][STRIP]) {
  const real *x = block_data(from);
  if (from.rows == STRIP) return (given){.x = x, .lines = from.columns, .stride = from.stride};

  const int64_t rows = from.rows, folded = STRIP / rows, lines = (from.columns + folded - 1) / folded;
  memset(room, 0, (size_t)lines * sizeof room[0]);
  for (int64_t line = 0, j = 0; line < lines; line++)
    for (int64_t lane = 0; lane + rows <= STRIP && j < from.columns; lane += rows, j++)
      for (int64_t i = 0; i < rows; i++) room[line][lane + i] = x[i + j * from.stride];
  return (given){.x = room[0], .lines = lines, .stride = STRIP};
}

/* The least and the largest exponent, as they are stored, of the terms that are not 0. */
static void find_exponents(given g, int *least, int *largest) {
  real_bits below[STRIP], above[STRIP] = {0}, low = ~(real_bits)0, high = 0;
  memset(below, 0xff, sizeof below);
  for (int64_t j = 0; j < g.lines; j++) {
#pragma omp simd
    for (int i = 0; i < STRIP; i++) {
      real_bits bits = 0;
      memcpy(&bits, g.x + i + j * g.stride, sizeof bits);
      below[i] = MIN(below[i], (bits << 1) - 1);
      above[i] = MAX(above[i], bits << 1);
    }
  }
  for (int i = 0; i < STRIP; i++) {
    low = MIN(low, below[i]);
    high = MAX(high, above[i]);
  }
  *least = (int)(low >> FLT_MANT_DIG);
  *largest = (int)(high >> FLT_MANT_DIG);
}

/* Floats that are not too far apart in size are summed without loss in two doubles. The first starts so large that its
 * last place stays the same, and the second takes what that rounds off. Returns whether it could be done. */
ALWAYS_INLINE bool condense(tile *t, given g, const bool squares) {
  enum {
    BIAS = FLT_MAX_EXP - 1,
    HEADROOM = 9 /* for LINES terms of either sign */,
    SPAN = 2 * (DBL_MANT_DIG - HEADROOM)
  };
  int least = 0, largest = 0;
  find_exponents(g, &least, &largest);
  const int power = squares ? 2 : 1;
  if (largest > 2 * BIAS || power * (largest - least + FLT_MANT_DIG) > SPAN) return false;

  const double start = ldexp(0.75, power * (largest - BIAS + 1) + HEADROOM + 1);
  double high[STRIP], low[STRIP] = {0};
  for (int i = 0; i < STRIP; i++) high[i] = start;
  for (int64_t j = 0; j < g.lines; j++) {
#pragma omp simd
    for (int i = 0; i < STRIP; i++) {
      const double term = term_of(g.x[i + j * g.stride], squares), sum = high[i] + term;
      low[i] += term - (sum - high[i]);
      high[i] = sum;
    }
  }
  t->lines = 2;
  for (int i = 0; i < STRIP; i++) {
    t->terms[0][i] = high[i] - start;
    t->terms[1][i] = low[i];
  }
  return true;
}

ALWAYS_INLINE void fill(tile *t, block from, const bool squares) {
  real room[LINES][STRIP];
  const given g = in_lines(from, room);
  if (REAL_BITS == 32 && g.lines > 2 && condense(t, g, squares)) return;

  t->lines = g.lines;
  for (int64_t j = 0; j < g.lines; j++) {
#pragma omp simd
    for (int i = 0; i < STRIP; i++) t->terms[j][i] = term_of(g.x[i + j * g.stride], squares);
  }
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
