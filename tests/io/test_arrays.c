/* Matrices through every format and layout, damaged arrays, and archives. */
#include "files.h"
#include "io/safetensors.h"

#include <math.h>
#include <stdlib.h>
#include <zlib.h>

static const char *const layouts[] = {"column", "row", "element", "block", "cyclic:3x2", "replicated", "root"};

static void check_equal(pool *pool, const matrix *a, const matrix *b, bool transposed) {
  int64_t rows = matrix_rows(a), columns = matrix_columns(a);
  CHECK(matrix_rows(b) == (transposed ? columns : rows) && matrix_columns(b) == (transposed ? rows : columns));
  const double *x = entries_of(pool, a), *y = entries_of(pool, b);
  for (int64_t j = 0; j < columns; j++)
    for (int64_t i = 0; i < rows; i++) CHECK(x[i + j * rows] == y[transposed ? j + i * columns : i + j * rows]);
}

static const char *any_layout(uint64_t *seed) { return layouts[test_below(seed, COUNT(layouts))]; }

static void round_trip(pool *pool, const matrix *from, const char *name, const char *layout, bool out, bool in) {
  const char *path = test_path(name);
  CHECK_OK(shale_matrix_write(from, path, out ? "transpose: true" : NULL));
  matrix *back = NULL;
  const char *options = pool_format(pool, "layout: '%s', dtype: %s, transpose: %s", layout,
                                    dtype_name(from->local.dtype), in ? "true" : "false");
  CHECK_OK(shale_matrix_read(from->context, path, options, &back));
  check_equal(pool, from, back, in != out);
  shale_matrix_destroy(back);
}

TEST(matrices_survive_every_format_and_layout) {
  static const char *const names[] = {"m.npy", "m.safetensors", "m.csv", "m.tsv.gz", "m.txt", "m.mtx", "m.mtx.gz"};
  uint64_t seed = 3;
  for (int trial = 0; trial < 6 * COUNT(names); trial++) {
    pool pool = {0};
    int kind = trial % COUNT(names), least = kind >= 2 && kind <= 4;
    int64_t rows = least + test_below(&seed, 9), columns = least + test_below(&seed, 9);
    const char *layout = any_layout(&seed);
    matrix *whole = random_matrix(&pool, context, rows + 1, columns + 2, layout, (shale_dtype)test_below(&seed, 4));
    matrix view = matrix_view(whole, 1, rows, 1, columns);
    round_trip(&pool, &view, names[kind], any_layout(&seed), trial & 1, trial & 2);
    pool_release(&pool);
  }
}

TEST(lines_longer_than_a_slab_are_split) {
  pool pool = {0};
  const matrix *tall = random_matrix(&pool, context, SLAB_BYTES / 8 + 5, 2, "column", SHALE_F64);
  round_trip(&pool, tall, "tall.npy", "row", true, false);
  round_trip(&pool, tall, "tall.npy", "column", false, true);
  pool_release(&pool);
}

static const char *save_npy(shale_context *context, const char *header, int padding, const void *data, int64_t bytes) {
  pool pool = {0};
  buffer file = {&pool};
  buffer_add(&file, "\x93NUMPY\1", 8);
  buffer_add(&file, &(uint16_t){(uint16_t)(strlen(header) + padding)}, 2);
  buffer_print(&file, "%s%*s", header, padding, "");
  buffer_add(&file, data, bytes);
  const char *path = save(context, "a.npy", file.data, file.size);
  pool_release(&pool);
  return path;
}

TEST(npy_orders_headers_and_damage) {
  static const double values[] = {1, 2, 3, 4, 5, 6, 7}, by_columns[] = {1, 4, 2, 5, 3, 6};
  static const char plain[] = "{'descr': '<f8', 'fortran_order': False, 'shape': (2, 3), }";
  check_reads(context, save_npy(context, plain, 1024, values, 48), NULL, 2, 3, values);
  const char *path =
      save_npy(context, "{\"shape\":(2L,3L),\"fortran_order\":True,\"descr\":\"<f8\"}", 0, by_columns, 48);
  check_reads(context, path, NULL, 2, 3, values);
  check_reads(context, path, "columns: [2, 0], transpose: true", 2, 2, (double[]){3, 6, 1, 4});
  check_refuses(context, save_npy(context, plain, 0, values, 40), NULL, "needs 6 values of float64, and it holds 5");
  check_refuses(context, save_npy(context, plain, 0, values, 56), NULL, "longer than its header says");
  static const char *const headers[][2] = {
      {"{'descr': '<f8', 'fortran_order': False, 'shape': (1000000, 1000000)}", "truncated"},
      {"{'descr': '<f8', 'fortran_order': False, 'shape': (4294967296, 4294967296)}", "impossible shape"},
      {"{'descr': '|O', 'fortran_order': False, 'shape': (6,)}", "'|O'"},
      {"{'descr': [('a', '<f8')], 'fortran_order': False, 'shape': (6,)}", "named fields"},
      {"{'descr': '<f8', 'shape': (6,)}", "header is damaged"},
  };
  for (int i = 0; i < COUNT(headers); i++)
    check_refuses(context, save_npy(context, headers[i][0], 0, values, 48), NULL, headers[i][1]);
  check_refuses(context, save_text(context, "a.npy", "12"), NULL, "truncated or of another kind");

  path = save_npy(context, plain, 0, (double[]){1, 2, 3, 1e300, 0.5, NAN}, 48);
  check_refuses(context, path, "finite: true", "row 2, column 3 (counting from 1): NaN is not finite");
  check_refuses(context, path, "finite: true, dtype: float32", "row 2, column 1");
  check_refuses(context, path, "dtype: int64, columns: 1", "row 2, column 2 (counting from 1): 0.5 is not a whole");
}

TEST(idx_is_big_endian) {
  static const char file[] = "\0\0\x0b\3\0\0\0\2\0\0\0\1\0\0\0\2\1\0\0\2\xff\xff\0\4";
  check_reads(context, save(context, "idx", file, sizeof file - 1), NULL, 2, 2, (double[]){256, 2, -1, 4});
  check_refuses(context, save(context, "idx", file, sizeof file - 2), NULL, "truncated");
}

static buffer write_model(pool *pool, shale_context *context, const char *layout, archive_item *items) {
  items[0] = (archive_item){"weight", *random_matrix(pool, context, 5, 6, layout, SHALE_F32), false, 3, {5, 2, 3}};
  items[1] = (archive_item){"turned", *random_matrix(pool, context, 7, 4, layout, SHALE_F64), true, 2, {4, 7}};
  items[2] = (archive_item){"steps", *random_matrix(pool, context, 1, 1, layout, SHALE_I64), false, 0};
  items[3] = (archive_item){"empty", *random_matrix(pool, context, 0, 3, layout, SHALE_F32), false, 2, {0, 3}};
  archive_content content = {items, &(archive_note){"job", "{\"a\":\n1}"}, 4, 1, true};
  CHECK_OK(archive_write(context, test_path("model.safetensors"), &content));
  return load(pool, context, test_path("model.safetensors"));
}

TEST(archives_have_the_same_bytes_in_any_layout) {
  pool pool = {0};
  archive_item items[4];
  buffer first = write_model(&pool, context, "root", items);
  for (int i = 0; i < COUNT(layouts); i++) {
    buffer again = write_model(&pool, context, layouts[i], items);
    CHECK(again.size == first.size && memcmp(again.data, first.data, (size_t)first.size) == 0);
    archive *file = NULL;
    CHECK_OK(archive_open(&pool, context, test_path("model.safetensors"), true, &file));
    CHECK(file->tensor_count == 4 && strcmp(archive_metadata(file, "job"), "{\"a\":\n1}") == 0);
    const archive_item *item = &items[i % 4];
    const matrix *back = random_matrix(&pool, context, matrix_columns(&item->values), matrix_rows(&item->values),
                                       layouts[(i + 1) % COUNT(layouts)], SHALE_F64);
    CHECK_OK(archive_read(file, archive_find(file, item->name), back, !item->transposed));
    check_equal(&pool, &item->values, back, true);
  }
  unsigned long stated = strtoul(first.data + CHECKSUM_OFFSET, NULL, 16);
  memset(first.data + CHECKSUM_OFFSET, '0', CHECKSUM_DIGITS);
  CHECK(stated == crc32(0, (const Bytef *)first.data, (uInt)first.size));
  check_refuses(context, test_path("model.safetensors"), NULL, "holds 4 arrays");
  check_refuses(context, test_path("model.safetensors:weigth"), NULL, "did you mean 'weight'");
  pool_release(&pool);
}

TEST(a_flipped_bit_or_a_cut_is_detected) {
  pool pool = {0};
  archive_item items[4];
  buffer content = write_model(&pool, context, "column", items);
  archive *file = NULL;
  for (int64_t at = 0; at < content.size; at += 19) {
    content.data[at] ^= 1;
    CHECK_REFUSED(archive_open(&pool, context, save(context, "bad", content.data, content.size), true, &file), "bad");
    content.data[at] ^= 1;
  }
  CHECK_REFUSED(archive_open(&pool, context, save(context, "bad", content.data, content.size - 1), false, &file),
                "truncated");
  pool_release(&pool);
}
