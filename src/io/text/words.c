/* Columns of words: class names, the parts of a split, and ids. */
#include "io/text/table.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { VOCABULARY_LIMIT = 1 << 16, VOCABULARY_BYTES = 16 << 20 };

shale_status table_look_up(table *table, int64_t column, const vocabulary *words, int64_t *position) {
  const char *word = NULL;
  TRY(table_word(table, column, &word));
  TRY(vocabulary_find(words, &table->spelling, word, position));
  if (*position >= 0) return SHALE_OK;
  char complaint[3 * sizeof(phrase)];
  snprintf(complaint, sizeof complaint, "is not one of %s%s", names_phrase(words->words, words->count).text,
           nearest_phrase(word, words->words, words->count).text);
  return table_refuse(table, column, complaint);
}

typedef struct {
  source *source;
  int64_t column, first_row, end_row; /* this rank's share */
  const char **words;                 /* with room for as many as there can be */
  name_table places;                  /* from a word's spelling to its place in `words` */
  int64_t count, bytes;
  buffer scratch;
} collection;

/* A word keeps the form that the file gives it, unless it comes in several: then it is in NFC, whichever came first. */
static shale_status collect(collection *set, const char *word) {
  pool *pool = set->source->pool;
  const char *spelling = spelling_of(&set->scratch, word, CASE_KEPT);
  if (!spelling) return SHALE_ERROR_MEMORY;
  const char **place = (const char **)names_find(&set->places, spelling);
  if (place) {
    if (strcmp(*place, word) != 0 && strcmp(*place, spelling) != 0) *place = pool_format(pool, "%s", spelling);
    return *place ? SHALE_OK : SHALE_ERROR_MEMORY;
  }

  set->bytes += (int64_t)strlen(spelling) + 1;
  if (set->count == VOCABULARY_LIMIT || set->bytes > VOCABULARY_BYTES)
    return REFUSE("%s: the labels have more than %d different names, or %d MiB of them; number the classes from 0",
                  set->source->name, VOCABULARY_LIMIT, VOCABULARY_BYTES >> 20);
  place = &set->words[set->count++];
  *place = pool_format(pool, "%s", word);
  const char *key = *place ? spelling_keep(&set->scratch, *place, CASE_KEPT) : NULL;
  return key && names_add(pool, &set->places, key, (void *)place) ? SHALE_OK : SHALE_ERROR_MEMORY;
}

static shale_status count_numbers(const collection *set, int64_t *numbers) {
  table *self = set->source->state;
  const cell *c = &self->cells[self->lead + set->column];
  number unused;
  for (int64_t row = set->first_row; row < set->end_row; row++) {
    TRY(table_go_to(self, row));
    *numbers += number_parse(c->begin, c->end, 0, &unused);
  }
  return SHALE_OK;
}

static shale_status collect_share(collection *set, buffer *packed) {
  set->words = (const char **)pool_reserve(packed->pool, MIN(set->source->rows, VOCABULARY_LIMIT), sizeof *set->words);
  if (!set->words) return SHALE_ERROR_MEMORY;
  for (int64_t row = set->first_row; row < set->end_row; row++) {
    const char *word = NULL;
    TRY(table_go_to(set->source->state, row));
    TRY(table_word(set->source->state, set->column, &word));
    TRY(collect(set, word));
  }
  for (int64_t i = 0; i < set->count; i++) buffer_add(packed, set->words[i], (int64_t)strlen(set->words[i]) + 1);
  return packed->pool->status;
}

/* Each rank in turn tells the others its words. */
static shale_status merge_shares(collection *set, comm *comm, buffer *mine) {
  int64_t largest = mine->size;
  comm_allreduce(comm, OVER_ALL, &largest, 1, SHALE_I64, REDUCE_MAX);
  char *words = pool_reserve(mine->pool, largest, 1);
  TRY(comm_agree(comm, words ? SHALE_OK : SHALE_ERROR_MEMORY));
  shale_status status = SHALE_OK;
  for (int root = 0; root < comm->ranks; root++) {
    int64_t bytes = mine->size;
    if (root == comm->rank) memcpy(words, buffer_text(mine), (size_t)bytes);
    comm_broadcast(comm, root, &bytes, sizeof bytes);
    comm_broadcast(comm, root, words, bytes);
    for (int64_t at = 0; at < bytes && status == SHALE_OK; at += (int64_t)strlen(words + at) + 1)
      status = collect(set, words + at);
  }
  return comm_agree(comm, status);
}

static int compare_words(const void *a, const void *b) {
  return strcmp(*(const char *const *)a, *(const char *const *)b);
}

shale_status source_vocabulary(source *source, int64_t column, vocabulary *words) {
  *words = (vocabulary){0};
  if (!source->table) return SHALE_OK;
  TRY(source_check_range(source, 0, source->rows, &(selection){&column, 1}));
  comm *comm = &source->context->comm;
  int64_t share = source->rows / comm->ranks + 1, numbers = 0;
  collection set = {.source = source,
                    .column = column,
                    .first_row = share * comm->rank,
                    .end_row = MIN(share * (comm->rank + 1), source->rows),
                    .scratch = {source->pool}};
  TRY(comm_agree(comm, count_numbers(&set, &numbers)));
  comm_allreduce(comm, OVER_ALL, &numbers, 1, SHALE_I64, REDUCE_SUM);
  /* A few words among numbers are mistakes, which reading the column as numbers will point at. */
  if (2 * numbers >= source->rows) return SHALE_OK;
  buffer mine = {source->pool};
  TRY(comm_agree(comm, collect_share(&set, &mine)));
  TRY(merge_shares(&set, comm, &mine));
  qsort((void *)set.words, (size_t)set.count, sizeof *set.words, compare_words);
  *words = (vocabulary){.words = set.words, .count = set.count};
  return comm_agree(comm, vocabulary_index(source->pool, words));
}
