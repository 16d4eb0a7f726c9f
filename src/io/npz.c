/* NumPy's .npz: a zip archive of .npy files, stored or deflated. */
#include "io/array.h"

#include <string.h>

enum { END_BYTES = 22, LOCATOR_BYTES = 20, END64_BYTES = 56, ENTRY_BYTES = 46, LOCAL_BYTES = 30 };
enum { TAIL_BYTES = LOCATOR_BYTES + END_BYTES + 0xffff, DIRECTORY_LIMIT = 64 << 20, STORED = 0, DEFLATED = 8 };

typedef struct {
  uint64_t size, packed_size, offset, method, checksum;
} member;

typedef struct {
  const char **names; /* without ".npy" */
  member *members;
  int64_t count;
} directory;

static bool recognises(const char *head, int64_t size) {
  return memcmp(head, "PK\3\4", 4) == 0 || memcmp(head, "PK\5\6", 4) == 0;
}

static shale_status damaged(const input *zip) {
  return REFUSE("%s: the zip archive is truncated or damaged: its directory does not fit its content", zip->name);
}

static bool lies_within(const input *zip, uint64_t offset, uint64_t bytes) {
  return offset <= (uint64_t)zip->size && bytes <= (uint64_t)zip->size - offset;
}

/* The record that ends an archive may have a comment after it, and the locator of its 64-bit form before it. */
static shale_status locate_directory(pool *pool, input *zip, uint64_t *offset, uint64_t *bytes) {
  TRY(input_measure(zip, -1));
  int64_t size = MIN(zip->size, TAIL_BYTES), end = size - END_BYTES;
  char *tail = pool_reserve(pool, size, 1), record[END64_BYTES];
  if (!tail) return SHALE_ERROR_MEMORY;
  TRY(input_read(zip, zip->size - size, tail, size));
  while (end >= 0 && memcmp(tail + end, "PK\5\6", 4) != 0) end--;
  if (end < 0) return damaged(zip);
  *bytes = little_endian(tail + end + 12, 4);
  *offset = little_endian(tail + end + 16, 4);
  if (end >= LOCATOR_BYTES && memcmp(tail + end - LOCATOR_BYTES, "PK\6\7", 4) == 0) {
    uint64_t at = little_endian(tail + end - LOCATOR_BYTES + 8, 8);
    if (!lies_within(zip, at, END64_BYTES)) return damaged(zip);
    TRY(input_read(zip, (int64_t)at, record, END64_BYTES));
    *bytes = little_endian(record + 40, 8);
    *offset = little_endian(record + 48, 8);
  }
  return lies_within(zip, *offset, *bytes) && *bytes <= DIRECTORY_LIMIT ? SHALE_OK : damaged(zip);
}

/* Fields that overflow 32 bits move to the extra record numbered 1, in this order. */
static void widen_fields(member *m, const char *extra, const char *end) {
  for (; end - extra >= 4; extra += MIN(4 + (int64_t)little_endian(extra + 2, 2), end - extra)) {
    if (little_endian(extra, 2) != 1) continue;
    uint64_t *fields[] = {&m->size, &m->packed_size, &m->offset};
    const char *value = extra + 4;
    for (int i = 0; i < COUNT(fields); i++)
      if (*fields[i] == UINT32_MAX && end - value >= 8) {
        *fields[i] = little_endian(value, 8);
        value += 8;
      }
  }
}

static shale_status refuse_other_zip(const input *zip, const char *entries, size_t bytes) {
  if (memmem(entries, bytes, "data.pkl", 8))
    return REFUSE("%s: this is a PyTorch pickle; save it with safetensors.torch.save_file", zip->name);
  if (memmem(entries, bytes, ".xml", 4)) return REFUSE("%s: this is a spreadsheet; save it as CSV", zip->name);
  return REFUSE("%s: the zip archive holds no .npy arrays; unpack it", zip->name);
}

static shale_status read_directory(pool *pool, input *zip, directory *list) {
  uint64_t offset = 0, bytes = 0;
  TRY(locate_directory(pool, zip, &offset, &bytes));
  char *entries = pool_reserve(pool, (int64_t)bytes, 1);
  *list = (directory){POOL_NEW(pool, const char *, bytes / ENTRY_BYTES), POOL_NEW(pool, member, bytes / ENTRY_BYTES)};
  if (!entries || !list->names || !list->members) return SHALE_ERROR_MEMORY;
  TRY(input_read(zip, (int64_t)offset, entries, (int64_t)bytes));
  for (uint64_t at = 0; at < bytes;) {
    char *entry = entries + at;
    if (bytes - at < ENTRY_BYTES || memcmp(entry, "PK\1\2", 4) != 0) return damaged(zip);
    uint64_t name_bytes = little_endian(entry + 28, 2), extra_bytes = little_endian(entry + 30, 2);
    at += ENTRY_BYTES + name_bytes + extra_bytes + little_endian(entry + 32, 2);
    if (at > bytes) return damaged(zip);
    char *extra = entry + ENTRY_BYTES + name_bytes;
    if (name_bytes < 4 || memcmp(extra - 4, ".npy", 4) != 0) continue;
    extra[-4] = '\0';
    member m = {little_endian(entry + 24, 4), little_endian(entry + 20, 4), little_endian(entry + 42, 4),
                little_endian(entry + 10, 2), little_endian(entry + 16, 4)};
    widen_fields(&m, extra, extra + extra_bytes);
    list->names[list->count] = entry + ENTRY_BYTES;
    list->members[list->count++] = m;
  }
  return list->count > 0 ? SHALE_OK : refuse_other_zip(zip, entries, bytes);
}

/* Sizes come from the directory, and only the lengths of the name and extras from the member's own header. */
static shale_status open_member(source *source, const member *m) {
  input *zip = source->input;
  char local[LOCAL_BYTES];
  if (!lies_within(zip, m->offset, LOCAL_BYTES)) return damaged(zip);
  TRY(input_read(zip, (int64_t)m->offset, local, LOCAL_BYTES));
  uint64_t start = m->offset + LOCAL_BYTES + little_endian(local + 26, 2) + little_endian(local + 28, 2);
  if ((m->method != STORED && m->method != DEFLATED) || local[6] & 1)
    return REFUSE("%s: the array is encrypted, or compressed by a method other than deflate", source->name);
  if (!lies_within(zip, start, m->packed_size) || m->size / DEFLATE_BEST_RATIO > m->packed_size) return damaged(zip);
  source->input = input_part(source->pool, zip, (int64_t)start, (int64_t)m->packed_size);
  if (m->method == DEFLATED)
    source->input = input_from_deflate(source->pool, source->input, (int64_t)m->size, (uint32_t)m->checksum);
  return source->input ? npy_format.open(source) : SHALE_ERROR_MEMORY;
}

static shale_status open_npz(source *source) {
  directory list;
  int64_t chosen = 0;
  TRY(read_directory(source->pool, source->input, &list));
  TRY(source_choose_member(source, list.names, list.count, &chosen));
  return open_member(source, &list.members[chosen]);
}

static shale_status describe(source *whole, buffer *text) {
  directory list;
  TRY(read_directory(whole->pool, whole->input, &list));
  for (int64_t i = 0; i < list.count; i++) {
    pool scratch = {0};
    source part = {.name = list.names[i], .pool = &scratch, .input = whole->input};
    shale_status status = open_member(&part, &list.members[i]);
    if (status == SHALE_OK)
      buffer_print(text, "  %s: %s %s\n", part.name, shape_phrase(part.axes, part.shape).text, part.detail);
    if (status == SHALE_ERROR_INPUT) buffer_print(text, "  %s\n", shale_error_message());
    pool_release(&scratch);
    if (status != SHALE_ERROR_INPUT) TRY(status);
  }
  return SHALE_OK;
}

const format npz_format = {"NumPy archive",     recognises,         .has_members = true,
                           .open = open_npz,    .read = array_read, .read_portion = array_read_portion,
                           .describe = describe};
