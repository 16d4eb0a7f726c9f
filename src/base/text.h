/* Numbers and names in text, the same in any locale. */
#ifndef BASE_TEXT_H
#define BASE_TEXT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* strtod with a decimal point. */
double text_to_real(const char *text, char **end);

/* Whether all of `text` is one decimal integer. */
bool text_to_integer(const char *text, int64_t *value);

/* A short string to pass by value, as in printf("%s", text_from_real(x).text). */
typedef struct {
  char text[128];
} phrase;

/* The shortest text that reads back as `value`. */
phrase text_from_real(double value);

/* With at most so many digits. */
phrase text_from_rounded(double value, int digits);

/* Such as "1.5 GB". */
phrase text_from_bytes(double bytes);

static inline const char *plural(int64_t count) { return count == 1 ? "" : "s"; }

/* Finds the known word nearest to a misspelt one. Start as {.typed = word}, and offer each candidate. */
typedef struct {
  const char *typed, *best;
  int distance;
} suggestion;

void suggestion_offer(suggestion *suggestion, const char *known);

/* "; did you mean 'best'?", or "" if nothing came close. */
phrase suggestion_phrase(const suggestion *suggestion);

#endif
