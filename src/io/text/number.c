/* Numbers in data files: read exactly and written shortly, in any locale. */
#include "io/text/number.h"

#include "base/error.h"
#include "base/text.h"

#include <fenv.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

typedef unsigned __int128 wide;

/* 10^19 and 5^27 fit in 64 bits; 10^22 is the last power that a double holds. */
enum { DIGIT_LIMIT = 19, EXACT_POWER = 22, WIDE_POWER = 27 };

static const double powers[] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,  1e8,  1e9,  1e10, 1e11,
                                1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22};

static bool is_digit(char c) { return (unsigned char)(c - '0') < 10; }

static uint64_t power_of_five(int64_t exponent) {
  uint64_t power = 1;
  for (uint64_t base = 5; exponent > 0; exponent >>= 1, base *= base) power *= exponent & 1 ? base : 1;
  return power;
}

/* digits * 10^exponent, for |exponent| <= WIDE_POWER, with a single rounding. A quotient has 63 bits or more, so its
 * lowest can stand for the remainder. */
static double compose(uint64_t digits, int64_t exponent) {
  if (digits == 0) return 0;
  if (digits >> 53 == 0 && llabs(exponent) <= EXACT_POWER)
    return exponent < 0 ? (double)digits / powers[-exponent] : (double)digits * powers[exponent];
  uint64_t five = power_of_five(llabs(exponent));
  if (exponent >= 0) return ldexp((double)((wide)digits * five), (int)exponent);
  int shift = 63 + __builtin_clzll(digits) - __builtin_clzll(five);
  wide scaled = (wide)digits << shift;
  uint64_t quotient = (uint64_t)(scaled / five);
  return ldexp((double)(quotient | ((wide)quotient * five != scaled)), (int)exponent - shift);
}

static double compose_slowly(const char *text, const char *end, int64_t exponent) {
  char plain[NUMBER_TEXT_LIMIT + 2 * NUMBER_PRINT_BYTES];
  int used = 0;
  for (; text < end; text++)
    if (is_digit(*text)) plain[used++] = *text;
  plain[used++] = 'e';
  plain[used + number_print(plain + used, SHALE_I64, &exponent)] = '\0';
  /* Names and ids are parsed too, outside any read, and 1e999 must not spring a caller's trap. */
  fenv_t environment;
  feholdexcept(&environment);
  double value = text_to_real(plain, NULL);
  fesetenv(&environment);
  return value;
}

static const char *take_digits(const char *at, const char *end, uint64_t *value) {
  uint64_t sum = *value;
  for (; at < end && is_digit(*at); at++) sum = sum * 10 + (uint64_t)(*at - '0');
  *value = sum;
  return at;
}

/* Fortran leaves out the letter of an exponent that has three digits. */
static bool parse_exponent(const char *at, const char *end, bool has_point, int64_t *exponent) {
  bool letter = (*at | 32) == 'e' || (*at | 32) == 'd';
  if (!letter && !(has_point && end - at == 4 && (*at == '+' || *at == '-'))) return false;
  at += letter;
  bool negative = at < end && *at == '-';
  at += at < end && (*at == '-' || *at == '+');
  uint64_t value = 0;
  if (at == end || end - at > 9 || take_digits(at, end, &value) != end) return false;
  *exponent = negative ? -(int64_t)value : (int64_t)value;
  return true;
}

static int64_t leading_zeros(const char *at, const char *end) {
  int64_t zeros = 0;
  for (; at < end && (*at == '0' || !is_digit(*at)); at++) zeros += *at == '0';
  return zeros;
}

static void set_value(number *result, bool negative, double real) {
  result->real = negative ? -real : real;
  result->whole = real < 0x1p53 && (double)(int64_t)real == real;
  result->integer = result->whole ? (int64_t)result->real : 0;
}

static bool parse_plain(const char *first, const char *end, bool negative, char decimal, number *result) {
  uint64_t digits = 0;
  const char *at = take_digits(first, end, &digits);
  int64_t before = at - first, after = 0, exponent = 0;
  result->mark = (char)(at < end && (*at == '.' || *at == ',') ? *at : 0);
  if (result->mark) {
    at = take_digits(at + 1, end, &digits);
    after = at - first - before - 1;
  }
  if (before + after == 0 || (result->mark == ',' && (after == 0 || before == 0))) return false;
  if (at < end && !parse_exponent(at, end, result->mark == '.', &exponent)) return false;
  result->ambiguous = at == end && after == 3 && before >= 1 && before <= 3 && *first != '0';
  if (result->ambiguous && decimal && decimal != result->mark)
    result->mark = decimal;
  else
    exponent -= after;
  bool fits = before + after <= DIGIT_LIMIT || before + after - leading_zeros(first, at) <= DIGIT_LIMIT;
  set_value(result, negative,
            fits && llabs(exponent) <= WIDE_POWER ? compose(digits, exponent) : compose_slowly(first, at, exponent));
  if (fits && exponent == 0 && digits <= (uint64_t)INT64_MAX + negative) {
    result->whole = true;
    result->integer = (int64_t)(negative ? 0 - digits : digits);
  }
  return true;
}

static size_t prefix(const char *at, const char *end, const char *start) {
  return (size_t)(end - at) >= strlen(start) && memcmp(at, start, strlen(start)) == 0 ? strlen(start) : 0;
}

/* One to three digits, then groups of three that the same sign sets off, then perhaps a fraction. */
static bool parse_grouped(const char *first, const char *end, bool negative, number *result) {
  static const char *const signs[] = {",", ".", " ", "'", "\xc2\xa0", "\xe2\x80\xaf", "\xe2\x80\x99"};
  uint64_t unused = 0;
  const char *at = take_digits(first, end, &unused), *sign = NULL;
  for (int i = 0; i < COUNT(signs); i++)
    if (prefix(at, end, signs[i])) sign = signs[i];
  if (!sign || at == first || at - first > 3 || *first == '0') return false;
  char plain[NUMBER_TEXT_LIMIT], *to = mempcpy(plain, first, (size_t)(at - first));
  for (; prefix(at, end, sign); at += 3) {
    at += strlen(sign);
    if (take_digits(at, end, &unused) - at != 3) return false;
    to = mempcpy(to, at, 3);
  }
  /* Without a decimal comma, "1 234" is more likely two numbers. */
  if (*sign == ' ' && !prefix(at, end, ",")) return false;
  if (at < end && *at != '.' && *at != ',') return false;
  if (!parse_plain(plain, mempcpy(to, at, (size_t)(end - at)), negative, 0, result)) return false;
  if (*sign == ',' || *sign == '.') result->mark = *sign == ',' ? '.' : ',';
  return true;
}

static bool parse_word(const char *text, const char *end, bool negative, number *result) {
  static const struct {
    const char *word;
    double value;
    bool whole;
  } words[] = {{"nan", NAN}, {"inf", INFINITY}, {"infinity", INFINITY}, {"true", 1, true}, {"false", 0, true}};
  for (int i = 0; i < COUNT(words); i++)
    if ((size_t)(end - text) == strlen(words[i].word) && strncasecmp(text, words[i].word, (size_t)(end - text)) == 0) {
      *result = (number){.real = negative ? -words[i].value : words[i].value};
      if (words[i].whole) set_value(result, negative, words[i].value);
      return true;
    }
  return false;
}

bool number_parse(const char *text, const char *end, char decimal, number *result) {
  if (text == end || end - text > NUMBER_TEXT_LIMIT) return false;
  /* Edge lists and labels are nothing but short counts. */
  uint64_t count = 0;
  if (end - text < DIGIT_LIMIT && take_digits(text, end, &count) == end) {
    *result = (number){(double)(int64_t)count, (int64_t)count, true};
    return true;
  }
  size_t minus = is_digit(*text) ? 0 : (*text == '-') + prefix(text, end, "\xe2\x88\x92");
  text += minus + (*text == '+');
  return parse_plain(text, end, minus, decimal, result) || parse_grouped(text, end, minus, result) ||
         parse_word(text, end, minus, result);
}

static int print_unsigned(char *to, uint64_t value) {
  char digits[DIGIT_LIMIT + 1], *end = digits + sizeof digits, *at = end;
  for (; at == end || value > 0; value /= 10) *--at = (char)('0' + value % 10);
  memcpy(to, at, (size_t)(end - at));
  return (int)(end - at);
}

/* digits * 10^exponent, with an exponent only where "%g" would use one. */
static int print_decimal(char *to, uint64_t digits, int exponent) {
  for (; digits % 10 == 0; digits /= 10) exponent++;
  char text[DIGIT_LIMIT + 1], *at = to;
  int count = print_unsigned(text, digits), point = count + exponent;
  bool scientific = point < -3 || point > 16;
  int before = scientific ? 1 : point;
  for (int i = MIN(before - 1, 0); i < MAX(count, before); i++) {
    if (i == before) *at++ = '.';
    *at++ = (char)(i >= 0 && i < count ? text[i] : '0');
  }
  if (!scientific) return (int)(at - to);
  at = stpcpy(at, point < 0 ? "e-" : "e+");
  return (int)(at - to) + print_unsigned(at, (uint64_t)abs(point - 1));
}

/* Any shorter text that reads back is, padded with zeros, the rounding to the first length tried. */
static int print_positive(char *to, double value, bool single) {
  int magnitude = (int)floor(log10(value));
  for (int length = single ? 6 : 15; length <= 17; length++) {
    int exponent = magnitude + 1 - length;
    if (!single && abs(exponent) > WIDE_POWER) break;
    long double scale = abs(exponent) > WIDE_POWER ? powl(10, abs(exponent))
                                                   : ldexpl((long double)power_of_five(abs(exponent)), abs(exponent));
    uint64_t digits = (uint64_t)llrintl(exponent < 0 ? value * scale : value / scale);
    int size = print_decimal(to, digits, exponent);
    number back = {0};
    number_parse(to, to + size, 0, &back);
    if ((single ? (float)back.real : back.real) == value) return size;
  }
  return (int)(stpcpy(to, text_from_real(value).text) - to);
}

int number_print(char *to, shale_dtype dtype, const void *value) {
  *to = '-';
  if (!dtype_is_real(dtype)) {
    int64_t integer = dtype == SHALE_I32 ? *(const int32_t *)value : *(const int64_t *)value;
    return integer < 0 ? 1 + print_unsigned(to + 1, 0 - (uint64_t)integer) : print_unsigned(to, (uint64_t)integer);
  }
  double real = dtype == SHALE_F32 ? *(const float *)value : *(const double *)value;
  char *at = to + (signbit(real) && !isnan(real));
  if (isfinite(real) && real != 0) return (int)(at - to) + print_positive(at, fabs(real), dtype == SHALE_F32);
  return (int)(stpcpy(at, isnan(real) ? "nan" : isinf(real) ? "inf" : "0") - to);
}
