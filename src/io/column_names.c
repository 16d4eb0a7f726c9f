/* Finds a source's columns by name, each in constant time. */
#include "io/format.h"
#include "io/spelling.h"

#include <string.h>

typedef struct named_column {
  const char *composed;
  struct named_column *next; /* whose name is the same in any letter case */
} named_column;

struct column_index {
  name_table by_folded_name;
  named_column *columns;
  buffer scratch;
};

shale_status source_index_names(source *source) {
  const char *const *names = source_names(source);
  if (!names) return SHALE_OK;
  pool *pool = source->pool;
  struct column_index *index = source->column_index = POOL_NEW(pool, struct column_index, 1);
  if (!index) return SHALE_ERROR_MEMORY;
  *index = (struct column_index){.columns = POOL_NEW(pool, named_column, source->columns), .scratch = {pool}};
  if (!index->columns) return SHALE_ERROR_MEMORY;

  for (int64_t j = 0; j < source->columns; j++) {
    named_column *column = &index->columns[j];
    column->composed = spelling_keep(&index->scratch, names[j], CASE_KEPT);
    const char *folded = spelling_keep(&index->scratch, names[j], CASE_FOLDED);
    named_column *first = folded ? names_add(pool, &index->by_folded_name, folded, column) : NULL;
    if (!first || !column->composed) return SHALE_ERROR_MEMORY;
    if (first == column) continue;
    column->next = first->next;
    first->next = column;
  }
  return SHALE_OK;
}

typedef enum { SAME_BYTES, SAME_LETTERS, SAME_BUT_FOR_CASE, UNLIKE } likeness;

shale_status source_match_name(const source *source, const char *name, int64_t *column, int64_t *matches) {
  const char *const *names = source_names(source);
  *matches = 0;
  if (!names) return SHALE_OK;
  struct column_index *index = source->column_index;
  const char *folded = spelling_of(&index->scratch, name, CASE_FOLDED);
  const named_column *candidate = folded ? names_find(&index->by_folded_name, folded) : NULL;
  const char *composed = spelling_of(&index->scratch, name, CASE_KEPT);
  if (!folded || !composed) return SHALE_ERROR_MEMORY;

  for (likeness best = UNLIKE; candidate; candidate = candidate->next) {
    const int64_t j = candidate - index->columns;
    likeness found = SAME_BUT_FOR_CASE;
    if (strcmp(candidate->composed, composed) == 0) found = strcmp(names[j], name) == 0 ? SAME_BYTES : SAME_LETTERS;
    if (found > best) continue;
    *matches = found == best ? *matches + 1 : 1;
    *column = j;
    best = found;
  }
  return SHALE_OK;
}

shale_status source_find_column(const source *source, const char *name, int64_t *column) {
  const char *const *names = source_names(source);
  int64_t count = source->columns, matches = 0;
  TRY(source_match_name(source, name, column, &matches));
  if (matches == 1) return SHALE_OK;
  if (matches > 1)
    return REFUSE("%s: %" PRId64 " columns are named '%s'; rename them, or give a number", source->name, matches, name);
  if (source->has_index && strcmp(name, "index") == 0) {
    *column = SOURCE_INDEX_COLUMN;
    return SHALE_OK;
  }
  if (text_to_integer(name, column)) {
    if (*column < 0) *column += count;
    if (*column >= 0 && *column < count) return SHALE_OK;
    return REFUSE("%s: there is no column %s; its %" PRId64 " columns count from 0", source->name, name, count);
  }
  if (!names)
    return REFUSE("%s: no column is named '%s', as there is no header; give its number from 0", source->name, name);
  return REFUSE("%s: no column is named '%s' (it has %s)%s", source->name, name, names_phrase(names, count).text,
                nearest_phrase(name, names, count).text);
}
