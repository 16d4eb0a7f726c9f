/* The functions that the linker's --wrap puts in the place of the allocators. */
#include "inject.h"

#include <errno.h>
#include <execinfo.h>
#include <jansson.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>
#include <yaml.h>
#include <zlib.h>

/* A site reaches through the wrapper, the pool and a helper or two, to the code that must handle the failure. */
enum { SITE_FRAMES = 6, PRINTED_FRAMES = 16 };

static _Atomic int64_t allocations, live_blocks;
static int64_t failing_number = -1, site_capacity;
static uint64_t *site_hashes;
static void *failed_frames[PRINTED_FRAMES];
static int failed_depth;
static bool parsing_json;

int64_t inject_allocations(void) { return allocations; }

int64_t inject_live_blocks(void) { return live_blocks; }

void inject_print_site(void) { backtrace_symbols_fd(failed_frames, failed_depth, STDERR_FILENO); }

/* Address randomisation moves whole pages, so the place within one is the same in every process. */
static uint64_t hash_site(void) {
  void *frames[SITE_FRAMES];
  uint64_t hash = 0;
  for (int i = 0, depth = backtrace(frames, SITE_FRAMES); i < depth; i++)
    hash = (hash + (uintptr_t)frames[i] % 4096) * 0x9E3779B97F4A7C15U;
  return hash;
}

static bool is_granted(void) {
  if (parsing_json) return true;
  int64_t number = allocations++;
  if (number < site_capacity) site_hashes[number] = hash_site();
  if (number == failing_number) failed_depth = backtrace(failed_frames, PRINTED_FRAMES);
  return number != failing_number;
}

// NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names
int __real_posix_memalign(void **memory, size_t alignment, size_t bytes);
void __real_free(void *memory);
json_t *__real_json_loadb(const char *text, size_t length, size_t flags, json_error_t *error);
int __real_yaml_parser_initialize(yaml_parser_t *parser);
int __real_yaml_parser_parse(yaml_parser_t *parser, yaml_event_t *event);
int __real_inflateInit2_(z_stream *stream, int window, const char *version, int size);
int __real_deflateInit2_(z_stream *stream, int level, int method, int window, int memory, int strategy,
                         const char *version, int size);

int __wrap_posix_memalign(void **memory, size_t alignment, size_t bytes) {
  int error = is_granted() ? __real_posix_memalign(memory, alignment, bytes) : ENOMEM;
  live_blocks += error == 0;
  return error;
}

void __wrap_free(void *memory) {
  live_blocks -= memory != NULL;
  __real_free(memory);
}

static void *allocate(size_t bytes) {
  void *memory = NULL;
  if (__wrap_posix_memalign(&memory, sizeof(max_align_t), bytes) != 0) errno = ENOMEM;
  return memory;
}

static void *allocate_for_zlib(void *unused, unsigned count, unsigned size) { return allocate((size_t)count * size); }

static void release_for_zlib(void *unused, void *memory) { __wrap_free(memory); }

static z_stream *with_allocator(z_stream *stream) {
  stream->zalloc = allocate_for_zlib;
  stream->zfree = release_for_zlib;
  return stream;
}

int __wrap_inflateInit2_(z_stream *stream, int window, const char *version, int size) {
  return __real_inflateInit2_(with_allocator(stream), window, version, size);
}

int __wrap_deflateInit2_(z_stream *stream, int level, int method, int window, int memory, int strategy,
                         const char *version, int size) {
  return __real_deflateInit2_(with_allocator(stream), level, method, window, memory, strategy, version, size);
}

/* libyaml takes no allocator, so its calls fail as they would without memory. */
int __wrap_yaml_parser_initialize(yaml_parser_t *parser) {
  return is_granted() && __real_yaml_parser_initialize(parser);
}

int __wrap_yaml_parser_parse(yaml_parser_t *parser, yaml_event_t *event) {
  if (is_granted()) return __real_yaml_parser_parse(parser, event);
  parser->error = YAML_MEMORY_ERROR;
  return 0;
}

/* Jansson's scanner aborts if its buffer cannot grow, so a parse counts as one allocation, its first. */
json_t *__wrap_json_loadb(const char *text, size_t length, size_t flags, json_error_t *error) {
  if (!is_granted()) {
    *error = (json_error_t){0};
    errno = ENOMEM;
    return NULL;
  }
  parsing_json = true;
  json_t *value = __real_json_loadb(text, length, flags, error);
  parsing_json = false;
  return value;
}

/* Thousands of trials need not each wait for the disk. */
int __wrap_fsync(int descriptor) { return 0; }
// NOLINTEND(bugprone-reserved-identifier)

void inject_begin(int64_t failing, uint64_t *sites, int64_t capacity) {
  json_set_alloc_funcs(allocate, __wrap_free);
  allocations = 0;
  failing_number = failing;
  site_hashes = sites;
  site_capacity = capacity;
}
