/* Inputs that can be read anywhere: files, memory, and parts of other inputs. */
#include "io/input.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct {
  input input;
  int descriptor;    /* of a file */
  const char *bytes; /* in memory */
  input *whole;      /* of a part, which starts at `offset` */
  int64_t offset;
} plain_input;

static shale_status read_file(input *self, int64_t offset, char *to, int64_t bytes, int64_t *got) {
  while (*got < bytes) {
    ssize_t count = pread(((plain_input *)self)->descriptor, to + *got, (size_t)(bytes - *got), offset + *got);
    if (count == 0) return FAIL(SHALE_ERROR_SYSTEM, "%s: the file shrank while it was read", self->name);
    if (count < 0 && errno != EINTR)
      return FAIL(SHALE_ERROR_SYSTEM, "%s: cannot read: %s", self->name, strerror(errno));
    *got += MAX(count, 0);
  }
  return SHALE_OK;
}

static shale_status read_memory(input *self, int64_t offset, char *to, int64_t bytes, int64_t *got) {
  memcpy(to, ((plain_input *)self)->bytes + offset, (size_t)bytes);
  *got = bytes;
  return SHALE_OK;
}

static shale_status read_part(input *self, int64_t offset, char *to, int64_t bytes, int64_t *got) {
  const plain_input *part = (plain_input *)self;
  return input_read_some(part->whole, part->offset + offset, to, bytes, got);
}

static input *keep(pool *pool, plain_input plain) { return pool_copy(pool, &plain, 1, sizeof plain); }

static void close_file(void *owner, void *file) { close(((plain_input *)file)->descriptor); }

shale_status input_open(pool *pool, const char *path, input **result) {
  const char *name = pool_format(pool, "%s", path);
  plain_input *file = POOL_NEW(pool, plain_input, 1);
  if (!name || !file) return SHALE_ERROR_MEMORY;
  /* Without O_NONBLOCK, a pipe that nobody writes would hang here instead of being refused. */
  file->descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file->descriptor < 0 && strstr(path, "://"))
    return REFUSE("%s: this is a URL, and Shale reads only local files; download it first", path);
  if (file->descriptor < 0) return REFUSE("%s: cannot open: %s", path, strerror(errno));
  if (!pool_defer(pool, close_file, NULL, file)) return SHALE_ERROR_MEMORY;
  struct stat about;
  if (fstat(file->descriptor, &about) != 0) return REFUSE("%s: cannot open: %s", path, strerror(errno));
  if (S_ISDIR(about.st_mode)) return REFUSE("%s: this is a folder; expected a file", path);
  if (!S_ISREG(about.st_mode)) return REFUSE("%s: ranks cannot share a pipe or device; save it to a file first", path);
  file->input = (input){.name = name, .size = about.st_size, .read = read_file};
  *result = &file->input;
  return SHALE_OK;
}

input *input_from_memory(pool *pool, const char *name, const void *bytes, int64_t size) {
  return keep(pool, (plain_input){{.name = name, .size = size, .read = read_memory}, .bytes = bytes});
}

input *input_part(pool *pool, input *whole, int64_t offset, int64_t size) {
  input part = {.name = whole->name, .size = size, .decoded = whole->decoded, .read = read_part};
  return keep(pool, (plain_input){part, .whole = whole, .offset = offset});
}

shale_status input_read_some(input *input, int64_t offset, void *to, int64_t bytes, int64_t *got) {
  *got = 0;
  if (input->size >= 0) bytes = MIN(bytes, input->size - offset);
  return bytes > 0 ? input->read(input, offset, to, bytes, got) : SHALE_OK;
}

shale_status input_read(input *input, int64_t offset, void *to, int64_t bytes) {
  int64_t got = 0;
  TRY(input_read_some(input, offset, to, bytes, &got));
  if (got == bytes) return SHALE_OK;
  return REFUSE("%s: the file is truncated: expected at least %" PRId64 " bytes", input->name, offset + bytes);
}

shale_status input_measure(input *input, int64_t expected) {
  if (input->size < 0 && input->vouches && input->vouches(input, expected)) input->size = expected;
  char byte = 0;
  int64_t got = 0;
  return input->size < 0 ? input_read_some(input, INT64_MAX - 1, &byte, 1, &got) : SHALE_OK;
}
