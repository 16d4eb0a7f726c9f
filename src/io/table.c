/* Text formats, which recognise nothing yet. */
#include "io/table.h"
static bool recognises(const char *head, int64_t size) { return false; }
const format table_format = {"text table", recognises}, market_format = {"Matrix Market", recognises};
int64_t table_line_of(void *table, int64_t row) { return 0; }
shale_status source_vocabulary(source *source, int64_t column, vocabulary *words) {
  *words = (vocabulary){0};
  return SHALE_OK;
}
