/* A dense matrix from a file that lists entries in any order. */
#ifndef IO_ENTRIES_H
#define IO_ENTRIES_H

#include "io/format.h"

/* As source_read_entries, for values that must suit `dtype`. */
typedef shale_status entry_reader(const source *source, int64_t first, int64_t count, shale_dtype dtype, bool finite,
                                  source_entry *to, int64_t *found);

/* Does what source_read does. Entries at one place are added in the file's order. Collective. */
shale_status entries_assemble(source *source, entry_reader *read, int64_t first_row, const selection *chosen,
                              const matrix *to, bool transposed);

#endif
