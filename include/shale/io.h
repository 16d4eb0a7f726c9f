/* Matrices in files. All ranks share the work, and none holds more than its part. docs/formats.md has the details. */
#ifndef SHALE_IO_H
#define SHALE_IO_H

#include <shale/matrix.h>

/* Reads a .npy, .npz, safetensors, NetCDF, HDF5, IDX or Matrix Market file, or a text table, into a new matrix that
 * the caller destroys. The content decides the format; "FILE:NAME" picks one array of several. A 1-D array is one
 * column, and an N-D array has a row for each index of its first axis. Options:
 *   layout, device             as for shale_matrix_create
 *   dtype: T                   default: the narrowest that holds the file's type; float64 for text
 *   transpose: true            a row of the file becomes a column, which is how a model takes its samples
 *   columns: [a, b]            only these, by header name or by number from 0
 *   finite: true               refuse NaN and infinities
 *   separator: C|tab|space, decimal: point|comma, header: true|false, skip: LINES
 *                              for a text table, in place of what is detected
 * Collective. */
SHALE_API shale_status shale_matrix_read(shale_context *context, const char *path, const char *options,
                                         shale_matrix **matrix);

/* Writes a matrix in the format that the path ends in: .npy, .safetensors, .nc, .mtx, .csv, .tsv, .txt or .dat; the
 * text formats also with .gz. The file appears whole or not at all. Options: transpose: true            a column of the
 * matrix becomes a row of the file names: [a, b]              a table's column names verbatim: true             no
 * apostrophe before a name such as =x, which a spreadsheet would run as a formula name: NAME                 of the
 * array in a safetensors or NetCDF file (default: matrix) Collective. */
SHALE_API shale_status shale_matrix_write(const shale_matrix *matrix, const char *path, const char *options);

/* Says in lines of text what a data or model file holds; the options are those of a text table. The text is the same
 * on all ranks, and the caller frees it with shale_text_destroy. Collective. */
SHALE_API shale_status shale_file_describe(shale_context *context, const char *path, const char *options, char **text);

/* NULL is allowed. Local. */
SHALE_API void shale_text_destroy(char *text);

#endif
