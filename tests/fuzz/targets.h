/* Each parser as a function of arbitrary bytes, for libFuzzer and for the tests that replay what it found. A target
 * aborts if a promise is broken, and otherwise returns what the parser said. */
#ifndef TESTS_FUZZ_TARGETS_H
#define TESTS_FUZZ_TARGETS_H

#include "io/format.h"
#include "io/text/number.h"
#include "io/text/table.h"
#include "ops/program.h"

#include <jansson.h>
#include <stdlib.h>

typedef shale_status fuzz_target(pool *pool, const char *data, size_t size);

static inline void fuzz_require(bool promise) {
  if (!promise) abort();
}

static inline char *fuzz_string(pool *pool, const char *data, size_t size) {
  char *text = POOL_NEW(pool, char, (int64_t)size + 1);
  fuzz_require(text);
  return memcpy(text, data, size);
}

/* Any format, as its content decides. A row reads the same alone as among the others. */
static inline shale_status fuzz_file(pool *pool, const char *data, size_t size) {
  enum { MOST = 64 };
  source *file = NULL;
  TRY(source_open_memory(pool, data, (int64_t)size, NULL, &file));
  if (file->format->describe) {
    source whole = {.name = file->name, .pool = pool, .input = input_from_memory(pool, "memory", data, (int64_t)size)};
    TRY(format_recognise(&whole));
    TRY(file->format->describe(&whole, &(buffer){pool}));
  }
  int64_t found = 0, rows = MIN(file->rows, MOST), columns = MIN(file->columns, MOST);
  if (file->format == &market_format)
    return source_read_entries(file, 0, MIN(file->entries, MOST), true, POOL_NEW(pool, source_entry, 2 * MOST), &found);
  if (rows == 0 || columns == 0) return SHALE_OK;
  if (file->table) TRY(table_go_to(file->state, 0));
  if (file->table) TRY(table_word(file->state, columns - 1, &(const char *){NULL}));
  double all[MOST * MOST], last[MOST];
  TRY(source_read_range(file, 0, rows, 0, columns, SHALE_F64, all));
  TRY(source_read_range(file, rows - 1, 1, 0, columns, SHALE_F64, last));
  fuzz_require(memcmp((char *)last, (char *)(all + (rows - 1) * columns), (size_t)columns * sizeof *last) == 0);
  return source_read_local(file, 0, rows, &(selection){(int64_t[]){columns - 1, 0}, 2}, SHALE_I32, all);
}

/* What both read, the C library reads alike; and a printed number reads back. */
static inline shale_status fuzz_number(pool *pool, const char *data, size_t size) {
  number value, back;
  if (!number_parse(data, data + size, 0, &value)) return REFUSE("not a number");
  char *text = fuzz_string(pool, data, size), *end = NULL, printed[NUMBER_PRINT_BYTES];
  double plain = strtod(text, &end);
  if (isnan(value.real)) return SHALE_OK;
  fuzz_require(end != text + size || plain == value.real);
  fuzz_require(!value.whole || (double)value.integer == value.real);
  fuzz_require(number_parse(printed, printed + number_print(printed, SHALE_F64, &value.real), 0, &back));
  fuzz_require(back.real == value.real);
  float single = (float)value.real;
  fuzz_require(number_parse(printed, printed + number_print(printed, SHALE_F32, &single), 0, &back));
  fuzz_require((float)back.real == single);
  return SHALE_OK;
}

static inline shale_status fuzz_expression(pool *pool, const char *data, size_t size) {
  const program *forward = NULL, *gradient = NULL;
  TRY(program_compile(pool, &(registry){0}, fuzz_string(pool, data, size), 3, &forward));
  TRY(program_differentiate(pool, forward, 7, &gradient));
  return program_check_dtype(forward, SHALE_I32);
}

/* A document; or, before two zero bytes, a document, a path in it and a value to set there. */
static inline shale_status fuzz_options(pool *pool, const char *data, size_t size) {
  const char *text = fuzz_string(pool, data, size), *end = text + size, *path = text + strlen(text) + 1;
  option *root = NULL;
  if (path < end && path + strlen(path) < end) {
    TRY(options_parse(pool, text, &root));
    TRY(options_set(pool, root, path, path + strlen(path) + 1));
  } else {
    TRY(options_parse_document(pool, data, size, "job.yaml", &root));
  }
  json_decref(option_to_json(option_copy(pool, root)));
  options reader;
  options_open(&reader, root);
  source_options_from(&reader);
  options_real(&reader, "lr", 0, 0, 1);
  return options_close(&reader);
}

/* A parser either succeeds or gives a reason. */
static inline shale_status fuzz_run(fuzz_target *target, const char *data, size_t size) {
  pool pool = {0};
  error_set("%s", "");
  shale_status status = target(&pool, data, size);
  pool_release(&pool);
  fuzz_require(status == SHALE_OK || (status == SHALE_ERROR_INPUT && *shale_error_message()));
  return status;
}

#endif
