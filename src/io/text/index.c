/* Finds rows in text by their number: the ranks mark a part of the file each, and share the marks. */
#include "io/text/table.h"

enum { MARK_SPACING = 1 << 18 };

/* Lines and rows count from the start of this rank's part. */
typedef struct {
  buffer marks;
  int64_t lines, rows;
  line_tally tallies[LINE_ROLES];
} survey;

/* Takes the lines that start in [begin, end). */
static shale_status scan(table *self, int64_t begin, int64_t end, survey *found) {
  line_reader *lines = &self->lines;
  text_line line;
  found->marks.size = 0;
  *found = (survey){.marks = found->marks};
  if (begin >= end) return SHALE_OK;
  if (begin > self->start.offset) {
    lines_seek(lines, begin - 1, 0);
    TRY(lines_next_raw(lines, &line));
    begin = lines->offset;
  }
  lines_seek(lines, begin, self->start.line);
  for (int64_t next_mark = begin; lines->offset < end;) {
    TRY(lines_next(lines, &line));
    if (!line.begin) break;
    if (line.offset >= next_mark) {
      buffer_add(&found->marks, &(table_mark){line.offset, line.number, found->rows}, sizeof(table_mark));
      next_mark = line.offset + MARK_SPACING;
    }
    const line_role role = line_judge(&self->form, &line);
    line_tally *tally = &found->tallies[role];
    if (tally->count == 0) *tally = (line_tally){.line = line.number, .row = found->rows};
    tally->count++;
    found->rows += role_is_row(role);
  }
  found->lines = lines->number - self->start.line;
  return found->marks.pool->status;
}

/* A rank that starts in mid-file cannot know its line numbers, nor whether it is inside quotes. So on bad input, or a
 * quoted line break, rank 0 scans all of it, as it does a file that must be decoded from its start. */
static shale_status scan_together(table *self, comm *comm, survey *found) {
  const input *input = self->lines.input;
  int64_t first = self->start.offset;
  if (comm->ranks > 1 && !input->decoded) {
    int64_t share = (input->size - first) / comm->ranks + 1, begin = first + share * comm->rank;
    self->lines.spanned = false;
    shale_status status = scan(self, begin, MIN(begin + share, input->size), found);
    TRY(comm_agree(comm, status == SHALE_ERROR_INPUT ? SHALE_OK : status));
    int32_t again = status != SHALE_OK || self->lines.spanned;
    comm_allreduce(comm, OVER_ALL, &again, 1, SHALE_I32, REDUCE_MAX);
    if (!again) return SHALE_OK;
  }
  return comm_agree(comm, scan(self, first, comm->rank == 0 ? INT64_MAX : first, found));
}

/* Lower ranks have that many `lines` and `rows`. */
static void share_tallies(table *self, comm *comm, const survey *found, int64_t lines, int64_t rows) {
  int64_t counts[LINE_ROLES];
  struct {
    int64_t line, row;
  } firsts[LINE_ROLES];
  for (int role = 0; role < LINE_ROLES; role++) {
    const line_tally *mine = &found->tallies[role];
    counts[role] = mine->count;
    firsts[role].line = mine->count > 0 ? lines + mine->line : INT64_MAX;
    firsts[role].row = mine->count > 0 ? rows + mine->row : INT64_MAX;
  }
  comm_allreduce(comm, OVER_ALL, counts, LINE_ROLES, SHALE_I64, REDUCE_SUM);
  comm_allreduce(comm, OVER_ALL, firsts, 2 * LINE_ROLES, SHALE_I64, REDUCE_MIN);
  for (int role = 0; role < LINE_ROLES; role++)
    self->tallies[role] = (line_tally){.count = counts[role], .line = firsts[role].line, .row = firsts[role].row};
}

static shale_status share_marks(table *self, comm *comm, const survey *found) {
  int64_t count = found->marks.size / (int64_t)sizeof(table_mark), totals[] = {count, found->rows};
  int64_t first = comm_sum_before(comm, count), lines = comm_sum_before(comm, found->lines);
  int64_t rows = comm_sum_before(comm, found->rows);
  comm_allreduce(comm, OVER_ALL, totals, 2, SHALE_I64, REDUCE_SUM);
  share_tallies(self, comm, found, lines, rows);
  self->mark_count = totals[0];
  self->rows = totals[1];
  self->marks = POOL_NEW(self->source->pool, table_mark, self->mark_count);
  TRY(comm_agree(comm, self->marks ? SHALE_OK : SHALE_ERROR_MEMORY));
  const table_mark *mine = (const table_mark *)found->marks.data;
  for (int64_t i = 0; i < count; i++)
    self->marks[first + i] = (table_mark){mine[i].offset, mine[i].line + lines, mine[i].row + rows};
  comm_allreduce(comm, OVER_ALL, self->marks, 3 * self->mark_count, SHALE_I64, REDUCE_SUM);
  return SHALE_OK;
}

shale_status table_index(table *table) {
  survey found = {{table->source->pool}};
  shale_context *context = table->source->context;
  table->row = -1;
  if (context) {
    TRY(scan_together(table, &context->comm, &found));
    return share_marks(table, &context->comm, &found);
  }
  TRY(scan(table, table->start.offset, INT64_MAX, &found));
  table->marks = (table_mark *)found.marks.data;
  table->mark_count = found.marks.size / (int64_t)sizeof(table_mark);
  table->rows = found.rows;
  memcpy(table->tallies, found.tallies, sizeof found.tallies);
  return SHALE_OK;
}

/* Goes to the last mark before a row, unless the reader is nearer. */
static void approach(table *self, int64_t row) {
  int64_t low = 0, high = self->mark_count;
  while (high - low > 1) {
    int64_t middle = (low + high) / 2;
    *(self->marks[middle].row <= row ? &low : &high) = middle;
  }
  const table_mark *mark = &self->marks[low];
  if (self->row >= mark->row && self->row <= row) return;
  lines_seek(&self->lines, mark->offset, mark->line);
  self->row = mark->row;
}

static shale_status find_row(table *self, int64_t row) {
  if (row < 0 || row >= self->rows) return REFUSE("%s: there is no row %" PRId64, self->source->name, row + 1);
  if (row != self->row) approach(self, row);
  int64_t next = self->row;
  self->row = -1;
  for (; next <= row; next++) {
    TRY(lines_next_row(&self->lines, &self->form, &self->line));
    if (!self->line.begin)
      return FAIL(SHALE_ERROR_SYSTEM, "%s: the file changed while it was read", self->source->name);
  }
  self->row = next;
  return SHALE_OK;
}

int64_t table_line_of(table *table, int64_t row) { return find_row(table, row) == SHALE_OK ? table->line.number : 0; }

static shale_status refuse_width(const table *self, int64_t cells) {
  const char *advice = "";
  if (self->source->table && self->row == 1) advice = "; if this is a title, give 'skip: LINES'";
  if (self->source->table && self->lines.separator == ',' && cells > self->form.width)
    advice = "; quote a cell that holds a comma";
  for (int64_t j = 0; j < MIN(cells, self->form.width); j++)
    if (cell_is_repeat(&self->cells[j])) advice = "; " REPEAT_ADVICE;
  return REFUSE("%s:%" PRId64 ": the line has %" PRId64 " value%s; expected %" PRId64 " as on the others%s",
                self->source->name, self->line.number, cells, plural(cells), self->form.width, advice);
}

shale_status table_go_to(table *table, int64_t row) {
  TRY(find_row(table, row));
  cell_cursor cursor = cells_of_row(&table->line, table->form.separator, table->form.width);
  int64_t count = 0;
  while (count < table->form.width && cells_next(&cursor, &table->cells[count])) count++;
  cell extra;
  for (int64_t seen = count + 1; count >= table->form.width && cells_next(&cursor, &extra); seen++)
    if (!cell_is_empty(&extra)) count = seen;
  if (count != table->form.width) return refuse_width(table, count);
  for (int64_t j = 0; j < table->margin; j++)
    if (!cell_is_empty(&table->cells[j]))
      return table_refuse(table, j - table->lead, "is in a column that is empty above; fill that in, or remove it");
  return SHALE_OK;
}
