/* Reads what comes above a table: lines to skip, Excel's separator, the first comments, and Tecplot's header. */
#include "io/text/tecplot.h"

#include <strings.h>

/* A first line such as "sep=;" tells Excel the separator. */
static shale_status take_separator_line(table *table) {
  text_line line;
  TRY(lines_next_raw(&table->lines, &line));
  if (!line.begin) return SHALE_OK;
  int64_t length = line.end - line.begin - (line.end > line.begin && line.end[-1] == '\r');
  if (length != 5 || strncasecmp(line.begin, "sep=", 4) != 0 || !line.begin[4] || !strchr(",;\t|:", line.begin[4]))
    lines_seek(&table->lines, line.offset, line.number);
  else if (!table->source->options.separator)
    table->source->options.separator = line.begin[4];
  return SHALE_OK;
}

static shale_status keep_first_comment(table *table) {
  enum { KEPT_BYTES = 80 };
  text_line line;
  TRY(lines_next_raw(&table->lines, &line));
  if (!line.begin) return SHALE_OK;
  lines_seek(&table->lines, line.offset, line.number);
  if (!line_comment(&line)) return SHALE_OK;
  table->first_comment =
      pool_format(table->source->pool, "%.*s", (int)MIN(line.end - line.begin, KEPT_BYTES), line.begin);
  return table->first_comment ? SHALE_OK : SHALE_ERROR_MEMORY;
}

shale_status table_read_preamble(table *table) {
  text_line line = {""};
  for (int64_t i = 0; i < table->source->options.skip && line.begin; i++) TRY(lines_next_raw(&table->lines, &line));
  TRY(take_separator_line(table));
  TRY(keep_first_comment(table));
  table->origin = (table_mark){.offset = table->lines.offset, .line = table->lines.number};
  return tecplot_read_header(table);
}
