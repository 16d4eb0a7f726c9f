/* The files of a collection: patterns, and doubts about what they find. */
#include "io/collection.h"

#include "io/buffer.h"

#include <ctype.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { FILE_LIMIT = 1 << 20, GAP_LIMIT = 9 };

static const char wildcards[] = "*?[";

typedef struct {
  pool *pool;
  comm *comm;
  const char **paths;
  int count;
} path_list;

static shale_status add_path(path_list *list, const char *file, const char *member) {
  if (list->count == FILE_LIMIT) return REFUSE("%s: there are more files than the limit of %d", file, FILE_LIMIT);
  const char **paths = pool_make_room(list->pool, list->paths, list->count, sizeof *paths);
  if (!paths) return SHALE_ERROR_MEMORY;
  list->paths = paths;
  paths[list->count++] = pool_format(list->pool, "%s%s", file, member);
  return list->pool->status;
}

static int compare_paths(const void *a, const void *b) { return strcmp(*(char *const *)a, *(char *const *)b); }

/* By how much two names' numbers differ, if nothing else does; otherwise 0. */
static long long step_between(const char *a, const char *b) {
  size_t start = 0;
  while (a[start] && a[start] == b[start]) start++;
  while (start > 0 && isdigit((unsigned char)a[start - 1])) start--;
  if (!isdigit((unsigned char)a[start]) || !isdigit((unsigned char)b[start])) return 0;
  char *a_rest = NULL, *b_rest = NULL;
  const long long first = strtoll(a + start, &a_rest, 10), second = strtoll(b + start, &b_rest, 10);
  return strcmp(a_rest, b_rest) == 0 ? second - first : 0;
}

/* Dates skip many numbers at a month's end, so only a small gap among steps of 1 is remarked on. */
static void doubt_numbers(comm *comm, char *const *paths, size_t count) {
  size_t ones = 0, gap = 0;
  for (size_t i = 1; i < count; i++) {
    const long long step = step_between(paths[i - 1], paths[i]);
    if (step < 0) {
      WARN(comm,
           "%s comes before %s, since names are sorted by their letters; pad the numbers with zeros, or list the "
           "files",
           paths[i - 1], paths[i]);
      return;
    }
    ones += step == 1;
    if (step > 1 && step <= GAP_LIMIT && gap == 0) gap = i;
  }
  if (gap > 0 && 2 * ones >= count - 1)
    WARN(comm, "a file seems to be missing between %s and %s", paths[gap - 1], paths[gap]);
}

static shale_status add_matches(path_list *list, glob_t *found, const char *member) {
  qsort(found->gl_pathv, found->gl_pathc, sizeof *found->gl_pathv, compare_paths);
  doubt_numbers(list->comm, found->gl_pathv, found->gl_pathc);
  for (size_t i = 0; i < found->gl_pathc; i++) TRY(add_path(list, found->gl_pathv[i], member));
  return SHALE_OK;
}

/* As for a plain path, the longest start that stands for any file does. A file's own name is no pattern. */
static shale_status expand(path_list *list, const char *folder, const char *typed) {
  char *whole = pool_format(list->pool, "%s%s", folder, typed);
  buffer pattern = {list->pool};
  for (const char *c = folder; *c; c++)
    buffer_print(&pattern, "%s%c", strchr(wildcards, *c) || *c == '\\' ? "\\" : "", *c);
  const int64_t skipped = pattern.size;
  buffer_print(&pattern, "%s", typed);
  TRY(list->pool->status);
  if (!strpbrk(typed, wildcards) || strstr(typed, "://")) return add_path(list, whole, "");

  for (const char *end = typed + strlen(typed); end; end = memrchr(typed, ':', (size_t)(end - typed))) {
    whole[strlen(folder) + (size_t)(end - typed)] = pattern.data[skipped + (end - typed)] = '\0';
    if (access(whole, F_OK) == 0) return add_path(list, whole, end);
    glob_t found = {0};
    const int outcome = glob(pattern.data, GLOB_NOSORT, NULL, &found);
    const shale_status status = outcome == 0 ? add_matches(list, &found, end) : SHALE_OK;
    globfree(&found);
    if (outcome == GLOB_NOSPACE) return FAIL(SHALE_ERROR_MEMORY, "out of memory to list %s", typed);
    if (outcome == 0) return status;
  }
  return REFUSE("%s%s: no file matches this pattern", folder, typed);
}

shale_status collection_list_paths(pool *pool, comm *comm, const collection_request *request, const char ***paths,
                                   int *count) {
  path_list list = {.pool = pool, .comm = comm};
  for (int i = 0; i < request->path_count; i++) {
    const char *typed = request->paths[i];
    TRY(expand(&list, *typed == '/' || strstr(typed, "://") ? "" : or_empty(request->folder), typed));
  }
  *paths = list.paths;
  *count = list.count;
  return SHALE_OK;
}
