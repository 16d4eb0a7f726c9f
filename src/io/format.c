/* The list of formats, and the choice among them: by content for reading, by name for writing. */
#include "io/format.h"

#include "io/text/table.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

/* The first that recognises a file reads it. */
static const format *const formats[] = {&npy_format,    &npz_format,  &safetensors_format, &idx_format,
                                        &netcdf_format, &hdf5_format, &market_format,      &table_format};

/* What people bring that Shale does not read. */
static const struct {
  const char *magic, *what;
} foreign[] = {
    {"GRIB", "a GRIB file; convert it to NetCDF"},
    {"MATLAB ", "an older MATLAB file; save it with -v7.3, or the array with writematrix"},
    {"PAR1\x15", "a Parquet file; save the table as CSV"},
    {"\xd0\xcf\x11\xe0", "a spreadsheet; save it as CSV"},
    {"\x80\2", "a Python pickle; save it with numpy.save or safetensors"},
    {"\x80\4", "a Python pickle; save it with numpy.save or safetensors"},
    {"\x80\5", "a Python pickle; save it with numpy.save or safetensors"},
    {"BZh9", "compressed with bzip2; unpack it, or use gzip"},
    {"\xfd\x37zXZ", "compressed with xz; unpack it, or use gzip"},
    {"\x28\xb5\x2f\xfd", "compressed with zstd; unpack it, or use gzip"},
    {"version https://git-lfs", "a Git LFS pointer; fetch the data with git lfs pull"},
    {"<!DOCTYPE", "a web page; download the data itself"},
    {"<html", "a web page; download the data itself"},
};

typedef struct {
  char bytes[FORMAT_HEAD_BYTES];
  int64_t size;
} file_head;

static shale_status peek(source *source, input *input, file_head *head) {
  if (!input) return SHALE_ERROR_MEMORY;
  source->input = input;
  *head = (file_head){0};
  return input_read_some(input, 0, head->bytes, FORMAT_HEAD_BYTES, &head->size);
}

static bool starts(const file_head *head, const char *magic) { return memcmp(head->bytes, magic, strlen(magic)) == 0; }

/* By its mark, or else by the zero high bytes of plain characters. */
static bool is_utf16(const file_head *head, bool big_endian) {
  if (starts(head, big_endian ? "\xfe\xff" : "\xff\xfe")) return true;
  for (int64_t i = 0; i < MIN(head->size, 16); i++)
    if (i % 2 == big_endian ? head->bytes[i] < '\t' : head->bytes[i] != 0) return false;
  return head->size >= 4;
}

static bool ends_with(const char *text, size_t length, const char *suffix) {
  return length >= strlen(suffix) && strncasecmp(text + length - strlen(suffix), suffix, strlen(suffix)) == 0;
}

bool path_has_suffix(const char *path, const char *suffix) {
  const size_t length = strlen(path);
  return ends_with(path, ends_with(path, length, ".gz") ? length - 3 : length, suffix);
}

static const format *recognise(const file_head *head) {
  for (int i = 0; i < COUNT(formats); i++)
    if (formats[i]->recognises && formats[i]->recognises(head->bytes, head->size)) return formats[i];
  return NULL;
}

/* The content decides, but a name that says otherwise may mean the wrong file. Any text may be called .txt. */
static void doubt_name(const source *source, bool gzip) {
  static const struct {
    const char *suffix;
    const format *promised, *tolerated;
  } promises[] = {{".npy", &npy_format},
                  {".npz", &npz_format},
                  {".safetensors", &safetensors_format},
                  {".nc", &netcdf_format, &hdf5_format},
                  {".h5", &hdf5_format},
                  {".mtx", &market_format},
                  {".csv", &table_format},
                  {".tsv", &table_format},
                  {".txt", &table_format, &market_format}};
  const char *name = source->input->name;
  const bool named_gzip = ends_with(name, strlen(name), ".gz");
  if (named_gzip && !gzip) SOURCE_WARN(source, "%s: despite its name, the file is not gzipped", name);
  for (int i = 0; i < COUNT(promises); i++) {
    if (!path_has_suffix(name, promises[i].suffix)) continue;
    if (source->format != promises[i].promised && source->format != promises[i].tolerated)
      SOURCE_WARN(source, "%s: despite its name, the file's format is %s, and it is read as that", name,
                  source->format->name);
    else if (gzip && !named_gzip)
      SOURCE_WARN(source, "%s: despite its name, the file is gzipped, and it is read as that", name);
  }
}

/* An HDF5 file may start with 512 bytes of anything, or twice that, and so on, as MATLAB's do. */
static shale_status find_behind_user_block(input *input, const format **found) {
  for (int64_t offset = 512; !input->decoded && offset < input->size; offset *= 2) {
    file_head head = {0};
    TRY(input_read_some(input, offset, head.bytes, FORMAT_HEAD_BYTES, &head.size));
    if (hdf5_format.recognises(head.bytes, head.size)) *found = &hdf5_format;
  }
  return SHALE_OK;
}

shale_status format_recognise(source *source) {
  file_head head;
  TRY(peek(source, source->input, &head));
  const bool gzip = starts(&head, "\x1f\x8b\x08");
  if (gzip) TRY(peek(source, input_from_gzip(source->pool, source->input), &head));
  if (is_utf16(&head, false) || is_utf16(&head, true))
    TRY(peek(source, input_from_utf16(source->pool, source->input, is_utf16(&head, true)), &head));
  const format *found = recognise(&head);
  const char *name = source->input->name;
  bool has_banner = false;
  if (found == &table_format) TRY(market_find_banner(source->input, &has_banner));
  if (has_banner) found = &market_format;
  if (!found || found == &table_format) TRY(find_behind_user_block(source->input, &found));
  if (!found || found == &table_format) {
    for (int i = 0; i < COUNT(foreign); i++)
      if (starts(&head, foreign[i].magic)) return REFUSE("%s: this is %s", name, foreign[i].what);
    /* An array that was cut short must not pass for a line of text. */
    static const char *const binary[] = {".npy", ".npz", ".safetensors", ".nc", ".h5"};
    for (int i = 0; i < COUNT(binary); i++)
      if (ends_with(name, strlen(name), binary[i]))
        return REFUSE("%s: the file %s; expected the start of a %s file", name,
                      head.size ? "is truncated or of another kind" : "is empty", binary[i]);
  }
  if (!found)
    return REFUSE("%s: the file has bytes that text does not, such as NUL, and is not .npy, .npz, safetensors, IDX, "
                  "NetCDF or HDF5",
                  name);
  source->format = found;
  doubt_name(source, gzip);
  return SHALE_OK;
}

shale_status format_for_path(const char *path, const format **result, const char **suffix, bool *gzip) {
  *gzip = ends_with(path, strlen(path), ".gz");
  for (int i = 0; i < COUNT(formats); i++)
    for (const char *const *known = formats[i]->suffixes; *known; known++)
      if (path_has_suffix(path, *known) && (!*gzip || formats[i]->write_text)) {
        *result = formats[i];
        *suffix = *known;
        return SHALE_OK;
      }
  return REFUSE("%s: the name does not say what to write; end it in .npy, .safetensors or .nc, or in .csv, .tsv, .txt, "
                ".dat or .mtx, which .gz may follow",
                path);
}

int64_t shape_count(int axes, const int64_t *shape) {
  int64_t product = 1;
  bool empty = false;
  for (int i = 0; i < axes; i++) {
    if (shape[i] < 0 || __builtin_mul_overflow(product, MAX(shape[i], 1), &product) || product >> 58) return -1;
    empty |= shape[i] == 0;
  }
  return empty ? 0 : product;
}

phrase shape_phrase(int axes, const int64_t *shape) {
  phrase result = {"["};
  size_t used = 1;
  for (int i = 0; i < axes && used < sizeof result.text - 24; i++)
    used += (size_t)snprintf(result.text + used, 23, "%s%" PRId64, i ? ", " : "", shape[i]);
  result.text[used] = ']';
  return result;
}

phrase names_phrase(const char *const *names, int64_t count) {
  phrase result = {"none"};
  size_t used = 0;
  for (int64_t i = 0; i < count; i++) {
    bool full = used + strnlen(names[i], 60) + 8 > sizeof result.text;
    used += (size_t)snprintf(result.text + used, sizeof result.text - used, "%s%.60s", i ? ", " : "",
                             full ? "..." : names[i]);
    if (full) break;
  }
  return result;
}

phrase nearest_phrase(const char *typed, const char *const *names, int64_t count) {
  suggestion near = {.typed = typed};
  for (int64_t i = 0; i < count; i++) suggestion_offer(&near, names[i]);
  return suggestion_phrase(&near);
}
