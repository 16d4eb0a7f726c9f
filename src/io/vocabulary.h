/* Words that stand for 0, 1, 2..., such as the names of classes. */
#ifndef IO_VOCABULARY_H
#define IO_VOCABULARY_H

#include "base/names.h"
#include "io/spelling.h"

/* Only one that has been indexed can be searched. */
typedef struct {
  const char *const *words;
  int64_t count;
  letter_case letters;
  name_table positions; /* from each word's spelling, and from the shortest text of a number, to its place in `words` */
  bool names_values;    /* the numbers in an array are among the words, and are not their positions */
} vocabulary;

shale_status vocabulary_index(pool *pool, vocabulary *words);

/* The position of the first word that is spelt alike, or is the same number; or -1. */
shale_status vocabulary_find(const vocabulary *words, buffer *scratch, const char *word, int64_t *position);
int64_t vocabulary_find_value(const vocabulary *words, double value);

#endif
