/* The number parser and printer, against the C library's. */
#include "files.h"
#include "io/text/number.h"

#include <stdio.h>
#include <stdlib.h>

static number parse(const char *text) {
  number value = {0};
  if (!number_parse(text, text + strlen(text), 0, &value)) test_fail(__FILE__, __LINE__, "'%s' is refused", text);
  return value;
}

static void check_like_strtod(const char *text) {
  double got = parse(text).real, want = strtod(text, NULL);
  if (got != want || signbit(got) != signbit(want)) test_fail(__FILE__, __LINE__, "%s is read as %.17g", text, got);
}

TEST(numbers_are_correctly_rounded) {
  static const char *const hard[] = {"9007199254740993",
                                     "9007199254740993.0001",
                                     "4503599627370497.5",
                                     "-0",
                                     "1e23",
                                     "4.9e-324",
                                     "2.2250738585072011e-308",
                                     "1e400",
                                     "0e999",
                                     "18446744073709551616",
                                     "0.00000000000000000000000123456789012345678",
                                     "9999999999999999999e27"};
  for (int i = 0; i < COUNT(hard); i++) check_like_strtod(hard[i]);
  uint64_t seed = (uint64_t)context->comm.rank;
  for (int i = 0; i < 20000; i++) {
    char text[64];
    int digits = 1 + (int)test_below(&seed, 22);
    for (int k = 0; k < digits; k++) text[k] = (char)('0' + test_below(&seed, 10));
    snprintf(text + digits, 32, "%se%d", i % 2 ? ".5" : "", (int)test_below(&seed, 80) - 40);
    check_like_strtod(text);
  }
}

TEST(numbers_have_many_spellings) {
  static const char *const same[] = {"1234.5",  "+1234,5", "0.12345D+04", "12345d-1",     "1,234.5",
                                     "1.234,5", "1 234,5", "1'234.5",     "1\u00a0234,5", "0.12345+004"};
  for (int i = 0; i < COUNT(same); i++) CHECK(parse(same[i]).real == 1234.5);
  CHECK(parse("\u22122").real == -2 && parse("TRUE").real == 1 && parse("-Inf").real == -INFINITY);
  CHECK(parse("9223372036854775807").integer == INT64_MAX && parse("-9223372036854775808").integer == INT64_MIN);
  CHECK(!parse("9223372036854775808").whole && !parse("2.5").whole && parse("3.000e+00").integer == 3);
  CHECK(parse("0.5-100").real == 0.5e-100 && parse("0.25+101").real == 0.25e101 && parse("1.-100").real == 1e-100);
  CHECK(parse("1,234").ambiguous && !parse("0,234").ambiguous && !parse("1234,567").ambiguous);
  static const char *const wrong[] = {"",    "-",     ".",  "1,",    "1e",      "1e+",      "--1",  "0x10",   "1.2.3",
                                      "1 2", "1 234", "5%", "12:30", "2024-01", "1,23,456", "nano", "15-100", "1.5-10"};
  number value;
  for (int i = 0; i < COUNT(wrong); i++) CHECK(!number_parse(wrong[i], wrong[i] + strlen(wrong[i]), 0, &value));
}

static phrase print(shale_dtype dtype, const void *value) {
  phrase result = {""};
  CHECK(number_print(result.text, dtype, value) < NUMBER_PRINT_BYTES);
  return result;
}

static int significant_digits(const char *text) {
  int count = 0, zeros = 0;
  for (; *text && *text != 'e'; text++) {
    if (*text > '0') count += (count > 0 ? zeros : 0) + 1;
    if (*text >= '0') zeros = *text == '0' ? zeros + 1 : 0;
  }
  return count;
}

TEST(printed_numbers_read_back_and_are_short) {
  uint64_t seed = 5 + (uint64_t)context->comm.rank;
  for (int i = 0; i < 5000; i++) {
    double real = ldexp(test_uniform(&seed) - 0.5, (int)test_below(&seed, i % 4 ? 60 : 200) - (i % 4 ? 30 : 100));
    float single = (float)real;
    phrase wide = print(SHALE_F64, &real), narrow = print(SHALE_F32, &single), shorter;
    CHECK(strtod(wide.text, NULL) == real && (float)strtod(narrow.text, NULL) == single);
    CHECK(snprintf(shorter.text, sizeof shorter.text, "%.*g", significant_digits(narrow.text) - 1, single) < 32);
    CHECK(significant_digits(narrow.text) == 1 || strtof(shorter.text, NULL) != single);
  }
  static const char *const texts[] = {"0.1", "-0", "1200", "0.0001", "1e-5", "1.5e+20", "nan", "-inf", "123.456"};
  for (int i = 0; i < COUNT(texts); i++) {
    CHECK(strcmp(print(SHALE_F64, &(double){strtod(texts[i], NULL)}).text, texts[i]) == 0);
    CHECK(strcmp(print(SHALE_F32, &(float){strtof(texts[i], NULL)}).text, texts[i]) == 0);
  }
  CHECK(strcmp(print(SHALE_I64, &(int64_t){INT64_MIN}).text, "-9223372036854775808") == 0);
}
