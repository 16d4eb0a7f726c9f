/* Numbers and names in text, the same in any locale. */
#include "base/text.h"

#include "base/error.h"

#include <errno.h>
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The C locale is built in, so asking for it neither allocates nor fails. */
static locale_t enter_c_locale(void) { return uselocale(newlocale(LC_ALL_MASK, "C", (locale_t)0)); }

static void leave_c_locale(locale_t before) { freelocale(uselocale(before)); }

double text_to_real(const char *text, char **end) {
  locale_t before = enter_c_locale();
  double value = strtod(text, end);
  leave_c_locale(before);
  return value;
}

bool text_to_integer(const char *text, int64_t *value) {
  char *end = NULL;
  errno = 0;
  *value = strtoll(text, &end, 10);
  return errno == 0 && end != text && *end == '\0';
}

phrase text_from_real(double value) {
  phrase result;
  locale_t before = enter_c_locale();
  for (int digits = 15; digits <= 17; digits++) {
    snprintf(result.text, sizeof result.text, "%.*g", digits, value);
    if (strtod(result.text, NULL) == value) break;
  }
  leave_c_locale(before);
  return result;
}

phrase text_from_rounded(double value, int digits) {
  phrase result;
  locale_t before = enter_c_locale();
  snprintf(result.text, sizeof result.text, "%.*g", digits, value);
  leave_c_locale(before);
  return result;
}

phrase text_from_bytes(double bytes) {
  static const char *const units[] = {"bytes", "kB", "MB", "GB", "TB", "PB", "EB"};
  int unit = 0;
  for (; bytes >= 999.5 && unit + 1 < COUNT(units); unit++) bytes /= 1000;
  phrase result;
  locale_t before = enter_c_locale();
  snprintf(result.text, sizeof result.text, "%.3g %s", bytes, units[unit]);
  leave_c_locale(before);
  return result;
}

enum { LONGEST_WORD = 64 };

/* Levenshtein's distance, blind to letter case. */
static int edit_distance(const char *a, const char *b) {
  int row[LONGEST_WORD + 1], length = (int)strnlen(b, LONGEST_WORD);
  for (int j = 0; j <= length; j++) row[j] = j;
  for (int i = 0; i < LONGEST_WORD && a[i]; i++) {
    int diagonal = row[0]++;
    for (int j = 1; j <= length; j++) {
      int replace = diagonal + ((a[i] | 32) != (b[j - 1] | 32)), shift = MIN(row[j], row[j - 1]) + 1;
      diagonal = row[j];
      row[j] = MIN(replace, shift);
    }
  }
  return row[length];
}

void suggestion_offer(suggestion *suggestion, const char *known) {
  int distance = edit_distance(suggestion->typed, known);
  if (distance > 1 + (int)strlen(known) / 3 || (suggestion->best && distance >= suggestion->distance)) return;
  suggestion->best = known;
  suggestion->distance = distance;
}

phrase suggestion_phrase(const suggestion *suggestion) {
  phrase result = {""};
  if (suggestion->best) snprintf(result.text, sizeof result.text, "; did you mean '%.100s'?", suggestion->best);
  return result;
}
