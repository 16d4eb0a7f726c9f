/* Finds a word's position in a vocabulary, in constant time. */
#include "io/vocabulary.h"

#include "base/text.h"
#include "io/text/number.h"

static phrase spell_value(double value) {
  phrase result = {""};
  number_print(result.text, SHALE_F64, &value);
  return result;
}

/* Long integers that round alike are different names all the same. */
static bool parse_value(const char *word, double *value) {
  number parsed;
  if (!number_parse(word, word + strlen(word), 0, &parsed) || parsed.ambiguous) return false;
  *value = parsed.real;
  return parsed.whole ? fabs(*value) < 0x1p53 : parsed.mark != 0;
}

shale_status vocabulary_index(pool *pool, vocabulary *words) {
  buffer scratch = {pool};
  for (int64_t i = 0; i < words->count; i++) {
    const char *spelling = spelling_keep(&scratch, words->words[i], words->letters);
    if (!spelling || !names_add(pool, &words->positions, spelling, (void *)&words->words[i])) return SHALE_ERROR_MEMORY;
  }
  for (int64_t i = 0; i < words->count; i++) {
    double value = 0;
    if (!parse_value(words->words[i], &value)) continue;
    const char *shortest = pool_format(pool, "%s", spell_value(value).text);
    if (!shortest || !names_add(pool, &words->positions, shortest, (void *)&words->words[i])) return SHALE_ERROR_MEMORY;
  }
  return SHALE_OK;
}

static int64_t position_of(const vocabulary *words, const char *spelling) {
  const char *const *found = (const char *const *)names_find(&words->positions, spelling);
  return found ? found - words->words : -1;
}

int64_t vocabulary_find_value(const vocabulary *words, double value) {
  return position_of(words, spell_value(value).text);
}

shale_status vocabulary_find(const vocabulary *words, buffer *scratch, const char *word, int64_t *position) {
  const char *spelling = spelling_of(scratch, word, words->letters);
  if (!spelling) return SHALE_ERROR_MEMORY;
  *position = position_of(words, spelling);
  double value = 0;
  if (*position < 0 && parse_value(word, &value)) *position = vocabulary_find_value(words, value);
  return SHALE_OK;
}
