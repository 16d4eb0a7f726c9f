/* The further columns of an edge list, as a source of their own: numbers, and the weights that NetworkX writes. */
#include "io/graph_file.h"
#include "io/text/edge_list.h"

#include <strings.h>

typedef struct {
  table *rows;
  int64_t *columns, count; /* of the list */
  int64_t dictionary;      /* the column of NetworkX's attributes, or -1 */
} edge_values;

/* What a dictionary such as {'weight': 2.5, 'color': 'red'} holds. */
typedef struct {
  cell weight; /* whose `begin` is NULL if there is none */
  bool has_others;
} attributes;

static bool is_dictionary(const cell *c) { return c->end - c->begin >= 2 && *c->begin == '{' && c->end[-1] == '}'; }

/* The next of these characters that is in no string and no brackets, or `end`. */
static const char *find_outside(const char *at, const char *end, char wanted) {
  int64_t depth = 0;
  for (char quote = 0; at < end; at++) {
    if (quote) {
      if (*at == quote) quote = 0;
      if (*at == '\\' && at + 1 < end) at++;
      continue;
    }
    if (*at == wanted && depth == 0) break;
    if (*at == '\'' || *at == '"') quote = *at;
    depth += (*at == '(' || *at == '[' || *at == '{') - (*at == ')' || *at == ']' || *at == '}');
  }
  return at;
}

/* Without the blanks and quotes around it. */
static cell bare(const char *begin, const char *end) {
  while (begin < end && (*begin == ' ' || *begin == '\'' || *begin == '"')) begin++;
  while (end > begin && (end[-1] == ' ' || end[-1] == '\'' || end[-1] == '"')) end--;
  return (cell){.begin = begin, .end = end};
}

/* NumPy 2 prints its numbers as np.float64(2.5). */
static cell unwrap(cell value) {
  const size_t length = (size_t)(value.end - value.begin);
  const char *open = length > 3 && memcmp(value.begin, "np.", 3) == 0 ? memchr(value.begin, '(', length) : NULL;
  return open && value.end[-1] == ')' ? bare(open + 1, value.end - 1) : value;
}

static shale_status read_attributes(const table *rows, int64_t column, attributes *found) {
  const cell *c = &rows->cells[rows->lead + column];
  *found = (attributes){0};
  if (!is_dictionary(c)) return table_refuse(rows, column, "is not a dictionary, as on the first line");
  for (const char *at = c->begin + 1, *end = c->end - 1; at < end;) {
    const char *stop = find_outside(at, end, ','), *colon = find_outside(at, stop, ':');
    const cell key = bare(at, colon);
    if (colon < stop && cell_is(&key, "weight"))
      found->weight = unwrap(bare(colon + 1, stop));
    else
      found->has_others |= !cell_is_empty(&key);
    at = stop + 1;
  }
  return SHALE_OK;
}

/* An edge without a weight has 1, as in NetworkX. */
static shale_status read_weight(const table *rows, int64_t column, number *value) {
  attributes found;
  TRY(read_attributes(rows, column, &found));
  *value = (number){.real = 1, .integer = 1, .whole = true};
  if (!found.weight.begin || number_parse(found.weight.begin, found.weight.end, '.', value)) return SHALE_OK;
  return table_refuse(rows, column, "has a weight that is not a number");
}

static shale_status read_values(source *values, const tile *t) {
  const edge_values *self = values->state;
  for (int64_t i = 0; i < t->rows; i++) {
    TRY(table_go_to(self->rows, t->first_row + i));
    for (int64_t j = 0; j < t->count; j++) {
      const int64_t column = self->columns[tile_column(t, j)];
      number value;
      TRY(column == self->dictionary ? read_weight(self->rows, column, &value)
                                     : table_number(self->rows, column, &value));
      TRY(table_store(self->rows, column, &value, t, tile_at(t, i, j)));
    }
  }
  return SHALE_OK;
}

static const format values_format = {.name = "edge list", .read = read_values};

/* How many edges have a weight, and how many have other attributes. */
typedef struct {
  int64_t weights, others;
} attribute_counts;

static shale_status count_attributes(table *rows, int64_t column, attribute_counts *counts) {
  const share mine = share_of(&rows->source->context->comm, rows->rows);
  for (int64_t row = mine.first; row < mine.first + mine.count; row++) {
    attributes found;
    TRY(table_go_to(rows, row));
    TRY(read_attributes(rows, column, &found));
    counts->weights += found.weight.begin != NULL;
    counts->others += found.has_others;
  }
  return SHALE_OK;
}

/* Any edge may be the first to have a weight. */
static shale_status take_dictionary(edge_values *self) {
  source *list = self->rows->source;
  comm *comm = &list->context->comm;
  attribute_counts counts = {0};
  TRY(comm_agree(comm, count_attributes(self->rows, self->dictionary, &counts)));
  comm_allreduce(comm, OVER_ALL, &counts, 2, SHALE_I64, REDUCE_SUM);
  if (counts.others > 0)
    WARN(comm, "%s: attributes other than 'weight' are passed over; give them in a file of `edge_features`",
         list->name);
  if (counts.weights > 0) self->columns[self->count++] = self->dictionary;
  return SHALE_OK;
}

/* Gephi numbers its edges in a column "Id". */
static bool holds_values(const source *list, int64_t column) {
  const table *rows = list->state;
  if (list->names && strcasecmp(list->names[column], "id") == 0) return false;
  return rows->form.numeric && rows->form.numeric[rows->lead + column];
}

static shale_status choose_columns(edge_values *self, const int64_t ends[2]) {
  source *list = self->rows->source;
  buffer passed = {list->pool};
  self->columns = POOL_NEW(list->pool, int64_t, list->columns);
  if (!self->columns) return SHALE_ERROR_MEMORY;
  for (int64_t j = 0; j < list->columns; j++) {
    if (j == ends[0] || j == ends[1]) continue;
    if (self->dictionary < 0 && is_dictionary(&self->rows->cells[self->rows->lead + j]))
      self->dictionary = j;
    else if (holds_values(list, j))
      self->columns[self->count++] = j;
    else if (list->names)
      buffer_print(&passed, "%s'%s'", passed.size ? ", " : "", list->names[j]);
    else
      buffer_print(&passed, "%s%" PRId64, passed.size ? ", " : "", self->rows->lead + j + 1);
  }
  if (passed.size > 0)
    SOURCE_WARN(list, "%s: columns of words or ids are passed over: %.200s", list->name, buffer_text(&passed));
  return list->pool->status;
}

static shale_status name_values(const edge_values *self, source *values) {
  const source *list = self->rows->source;
  if (!source_names(list)) return SHALE_OK;
  const char **names = POOL_NEW(list->pool, const char *, self->count);
  if (!names) return SHALE_ERROR_MEMORY;
  for (int64_t j = 0; j < self->count; j++) names[j] = source_names(list)[self->columns[j]];
  *(list->names ? &values->names : &values->commented_names) = names;
  return source_index_names(values);
}

shale_status edge_list_open_values(source *list, const int64_t ends[2], source **values) {
  comm *comm = &list->context->comm;
  edge_values self = {.rows = list->state, .dictionary = -1};
  *values = NULL;
  TRY(comm_agree(comm, choose_columns(&self, ends)));
  if (self.dictionary >= 0) TRY(take_dictionary(&self));
  if (self.count == 0) return SHALE_OK;
  *values = source_derive(list, &values_format, list->rows, self.count, pool_copy(list->pool, &self, 1, sizeof self));
  return comm_agree(comm, *values ? name_values(&self, *values) : SHALE_ERROR_MEMORY);
}
