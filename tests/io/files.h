/* What the tests of files share. */
#ifndef TESTS_IO_FILES_H
#define TESTS_IO_FILES_H

#include "io/format.h"
#include "support/test.h"

#include <shale/io.h>
#include <string.h>

/* Saves bytes under a name in the tests' folder, and returns the path. */
const char *save(shale_context *context, const char *name, const void *data, int64_t bytes);
const char *save_text(shale_context *context, const char *name, const char *text);

/* A file's content, in the pool. */
buffer load(pool *pool, shale_context *context, const char *path);

/* A matrix of seeded values, the same in any layout, that the pool destroys. */
matrix *random_matrix(pool *pool, shale_context *context, int64_t rows, int64_t columns, const char *layout,
                      shale_dtype dtype);

/* All entries on every rank, column after column. */
double *entries_of(pool *pool, const matrix *from);

/* Checks that a file reads as these values, which are listed row after row. */
void check_reads(shale_context *context, const char *path, const char *options, int64_t rows, int64_t columns,
                 const double *values);

void check_refuses(shale_context *context, const char *path, const char *options, const char *words);

#endif
