/* Columns of words: class names, the parts of a split, and ids. */
#include "io/text/table.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

enum { VOCABULARY_LIMIT = 1 << 16, VOCABULARY_BYTES = 16 << 20 };

/* Where a word is or belongs in a sorted list. */
static int64_t sorted_position(const char *const *words, int64_t count, const char *word, bool *found) {
  int64_t low = 0, high = count;
  while (low < high) {
    int64_t middle = (low + high) / 2;
    if (strcmp(words[middle], word) < 0)
      low = middle + 1;
    else
      high = middle;
  }
  *found = low < count && strcmp(words[low], word) == 0;
  return low;
}

shale_status table_look_up(table *table, int64_t column, const vocabulary *words, int64_t *position) {
  const char *word = NULL;
  TRY(table_word(table, column, &word));
  bool found = false;
  *position = sorted_position(words->words, words->count, word, &found);
  for (int64_t i = 0; !found && i < words->count; i++) {
    found = (words->any_case ? strcasecmp : strcmp)(words->words[i], word) == 0;
    *position = i;
  }
  if (found) return SHALE_OK;
  suggestion near = {.typed = word};
  for (int64_t i = 0; i < words->count; i++) suggestion_offer(&near, words->words[i]);
  char complaint[3 * sizeof(phrase)];
  snprintf(complaint, sizeof complaint, "is not one of %s%s", names_phrase(words->words, words->count).text,
           suggestion_phrase(&near).text);
  return table_refuse(table, column, complaint);
}

typedef struct {
  source *source;
  int64_t column, first_row, end_row; /* this rank's share */
  buffer words;                       /* sorted pointers */
  int64_t count, bytes;
} collection;

static shale_status collect(collection *set, const char *word) {
  bool found = false;
  int64_t at = sorted_position((const char *const *)set->words.data, set->count, word, &found);
  if (found) return SHALE_OK;
  set->bytes += (int64_t)strlen(word) + 1;
  if (set->count == VOCABULARY_LIMIT || set->bytes > VOCABULARY_BYTES)
    return REFUSE("%s: the labels have more than %d different names, or %d MiB of them; number the classes from 0",
                  set->source->name, VOCABULARY_LIMIT, VOCABULARY_BYTES >> 20);
  const char *kept = pool_format(set->source->pool, "%s", word);
  if (!kept || !buffer_room(&set->words, sizeof kept)) return SHALE_ERROR_MEMORY;
  const char **words = (const char **)set->words.data;
  memmove((void *)(words + at + 1), (const void *)(words + at), (size_t)(set->count++ - at) * sizeof kept);
  words[at] = kept;
  set->words.size += sizeof kept;
  return SHALE_OK;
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
  for (int64_t row = set->first_row; row < set->end_row; row++) {
    const char *word = NULL;
    TRY(table_go_to(set->source->state, row));
    TRY(table_word(set->source->state, set->column, &word));
    TRY(collect(set, word));
  }
  const char *const *words = (const char *const *)set->words.data;
  for (int64_t i = 0; i < set->count; i++) buffer_add(packed, words[i], (int64_t)strlen(words[i]) + 1);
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

shale_status source_vocabulary(source *source, int64_t column, vocabulary *words) {
  *words = (vocabulary){0};
  if (!source->table) return SHALE_OK;
  TRY(source_check_range(source, 0, source->rows, &(selection){&column, 1}));
  comm *comm = &source->context->comm;
  int64_t share = source->rows / comm->ranks + 1, numbers = 0;
  collection set = {source, column, share * comm->rank, MIN(share * (comm->rank + 1), source->rows), {source->pool}};
  TRY(comm_agree(comm, count_numbers(&set, &numbers)));
  comm_allreduce(comm, OVER_ALL, &numbers, 1, SHALE_I64, REDUCE_SUM);
  /* A few words among numbers are mistakes, which reading the column as numbers will point at. */
  if (2 * numbers >= source->rows) return SHALE_OK;
  buffer mine = {source->pool};
  TRY(comm_agree(comm, collect_share(&set, &mine)));
  TRY(merge_shares(&set, comm, &mine));
  *words = (vocabulary){(const char *const *)set.words.data, set.count};
  return SHALE_OK;
}
