/* Opens a collection, and joins its files along the first axis. Only a few of them are open at a time. */
#include "io/collection.h"

#include "graph/route.h"
#include "io/portion.h"

#include <string.h>

enum { OPEN_FILES = 4 };

typedef struct {
  pool pool;
  int file;
  source *source; /* NULL while it is closed */
} open_file;

typedef struct {
  collection_request request;
  const char **paths;
  collection *facts;
  source *first; /* which stays open */
  open_file later[OPEN_FILES];
  int oldest;
} joined;

static void close_files(void *owner, void *unused) {
  for (int i = 0; i < OPEN_FILES; i++) pool_release(&((joined *)owner)->later[i].pool);
}

static shale_status check_alike(const source *first, const source *other) {
  if (other->axes == first->axes &&
      memcmp(other->shape + 1, first->shape + 1, sizeof first->shape - sizeof(int64_t)) == 0)
    return SHALE_OK;
  return REFUSE("%s: has samples of the shape %s, but those of %s have %s", other->name,
                shape_phrase(other->axes - 1, other->shape + 1).text, first->name,
                shape_phrase(first->axes - 1, first->shape + 1).text);
}

static shale_status open_later(joined *self, int file, collection *own, source **result) {
  open_file *place = &self->later[self->oldest];
  self->oldest = (self->oldest + 1) % OPEN_FILES;
  pool_release(&place->pool);
  *place = (open_file){.file = file};
  const char **partners = self->facts->partners;
  if (partners) partners += (int64_t)file * self->facts->member_count;
  TRY(collection_open_file(&place->pool, &self->request, self->paths[file], partners, own, result));
  TRY(check_alike(self->first, *result));
  for (int i = 0; i < own->member_count; i++)
    TRY(collection_check_member(&place->pool, own->array->input->name, own, i, *self->facts->files,
                                &self->facts->members[i]));
  place->source = *result;
  return SHALE_OK;
}

static shale_status find_source(joined *self, int file, source **result) {
  *result = file == 0 ? self->first : NULL;
  for (int i = 0; i < OPEN_FILES; i++)
    if (self->later[i].source && self->later[i].file == file) *result = self->later[i].source;
  if (!*result) TRY(open_later(self, file, &(collection){.file_count = self->facts->file_count}, result));
  if ((*result)->rows == self->facts->starts[file + 1] - self->facts->starts[file]) return SHALE_OK;
  return FAIL(SHALE_ERROR_SYSTEM, "%s: the file has changed since it was first opened", self->paths[file]);
}

static shale_status read_joined(source *view, const portion *wanted) {
  joined *self = view->state;
  const int64_t *starts = self->facts->starts;
  for (int64_t done = 0, count = 0; done < wanted->count[0]; done += count) {
    const int file = range_owner(starts, self->facts->file_count, wanted->first[0] + done);
    source *from = NULL;
    count = MIN(wanted->count[0] - done, starts[file + 1] - wanted->first[0] - done);
    portion part = portion_part(wanted, 0, done, count);
    part.first[0] -= starts[file];
    TRY(find_source(self, file, &from));
    TRY(source_read_portion(from, &part));
  }
  return SHALE_OK;
}

/* What must be known of all the files; each is their maximum. */
enum { ANY_OTHER_DTYPE, ANY_SEQUENTIAL, TRAITS };

/* The ranks share out the files, and leave their rows in `starts`. */
static shale_status measure_share(pool *pool, joined *self, const comm *comm, int64_t *traits,
                                  collection_doubts *doubts) {
  collection *facts = self->facts;
  if (!pool_defer(pool, close_files, self, NULL)) return SHALE_ERROR_MEMORY;
  TRY(collection_doubts_begin(pool, facts, doubts));
  for (int file = comm->rank; file < facts->file_count; file += comm->ranks) {
    collection own = *facts;
    source *opened = self->first;
    if (file > 0) TRY(open_later(self, file, &own, &opened));
    TRY(collection_doubts_add(opened->pool, doubts, file, &own));
    facts->run_lengths[file] = *own.run_lengths;
    facts->starts[file + 1] = opened->rows;
    traits[ANY_OTHER_DTYPE] |= opened->dtype != self->first->dtype;
    traits[ANY_SEQUENTIAL] |= opened->sequential;
  }
  return SHALE_OK;
}

static shale_status join(pool *pool, comm *comm, joined *self, source **result) {
  static const format joined_format = {.name = "array", .read = portion_read_tile, .read_portion = read_joined};
  collection *facts = self->facts;
  const source *first = self->first;
  int64_t traits[TRAITS] = {0}, shape[SOURCE_AXIS_LIMIT];
  collection_doubts doubts = {0};
  TRY(comm_agree(comm, measure_share(pool, self, comm, traits, &doubts)));
  collection_doubts_tell(comm, &self->request, &doubts);
  comm_allreduce(comm, OVER_ALL, traits, TRAITS, SHALE_I64, REDUCE_MAX);
  comm_allreduce(comm, OVER_ALL, facts->run_lengths, facts->file_count, SHALE_I64, REDUCE_MAX);
  comm_allreduce(comm, OVER_ALL, facts->starts, facts->file_count + 1, SHALE_I64, REDUCE_MAX);

  memcpy(shape, first->shape, sizeof shape);
  for (int file = 0; file < facts->file_count; file++) {
    shape[0] = facts->starts[file + 1] += facts->starts[file];
    if (shape_count(MAX(first->axes, 1), shape) < 0)
      return REFUSE("%s: the files claim an impossible size", first->name);
  }
  source *view = *result = source_view(first, &joined_format, MAX(first->axes, 1), shape, self);
  const char *name = pool_format(pool, "%s and %d more", first->name, facts->file_count - 1);
  if (!view || !name) return comm_agree(comm, SHALE_ERROR_MEMORY);

  view->name = name;
  view->member = first->member;
  view->names = first->names;
  view->column_index = first->column_index;
  view->sequential = traits[ANY_SEQUENTIAL];
  if (traits[ANY_OTHER_DTYPE]) view->dtype = SHALE_F64;
  memcpy(view->dimensions, first->dimensions, sizeof view->dimensions);
  return comm_agree(comm, SHALE_OK);
}

/* Every path ends as the first does, whose file is known. */
static shale_status list_files(pool *pool, const joined *self) {
  collection *facts = self->facts;
  const int64_t first_length = *facts->run_lengths;
  const char *member = self->paths[0] + strlen(self->first->input->name);
  facts->files = POOL_NEW(pool, const char *, facts->file_count);
  facts->starts = POOL_NEW(pool, int64_t, facts->file_count + 1);
  facts->run_lengths = POOL_NEW(pool, int64_t, facts->file_count);
  TRY(pool->status);

  facts->run_lengths[0] = first_length;
  facts->starts[1] = self->first->rows;
  for (int file = 0; file < facts->file_count; file++) {
    const char *path = self->paths[file];
    const size_t length = strlen(path) - MIN(strlen(member), strlen(path));
    facts->files[file] = strcmp(path + length, member) == 0 ? pool_format(pool, "%.*s", (int)length, path) : path;
  }
  return pool->status;
}

static shale_status suit_names(pool *pool, collection_request *r, const char *path) {
  source *file = NULL;
  if (!r->variables && !r->member) return SHALE_OK;
  TRY(source_find(pool, NULL, path, &file));
  if (file->member && !r->remembered)
    return REFUSE("%s: names a variable, though `variables` lists them; give the file alone", path);
  if (!r->remembered || (!file->member && (r->member ? format_has_variables(file->format) : file->format->has_members)))
    return SHALE_OK;

  r->variables = NULL;
  r->variable_count = 0;
  r->member = NULL;
  r->knows_sample_axes = false;
  return SHALE_OK;
}

static shale_status open_first(pool *pool, shale_context *context, joined *self) {
  const collection_request *r = &self->request;
  comm *comm = &context->comm;
  TRY(comm_agree(comm, suit_names(pool, &self->request, self->paths[0])));
  if (self->facts->file_count == 1 && !r->variables && !r->member && !r->has_runs && !r->knows_sample_axes) {
    TRY(source_open(pool, context, self->paths[0], &r->text, &self->first));
    return comm_agree(comm, collection_describe_single(self->first, self->facts));
  }

  TRY(collection_find_partners(pool, comm, r, self->paths, self->facts));
  TRY(comm_agree(comm,
                 collection_open_file(pool, r, self->paths[0], self->facts->partners, self->facts, &self->first)));
  source_warn_of_options(comm, self->paths[0], "an array", &r->text);
  return SHALE_OK;
}

static shale_status agree_on_count(comm *comm, const char *path, int count) {
  int32_t extremes[] = {count, -count};
  comm_allreduce(comm, OVER_ALL, extremes, COUNT(extremes), SHALE_I32, REDUCE_MAX);
  return extremes[0] == -extremes[1] ? SHALE_OK : REFUSE("%s: the ranks see different files under this name", path);
}

shale_status collection_open(pool *pool, shale_context *context, const collection_request *request, source **result) {
  comm *comm = &context->comm;
  joined *self = POOL_NEW(pool, joined, 1);
  collection *facts = POOL_NEW(pool, collection, 1);
  TRY(comm_agree(comm, self && facts ? collection_list_paths(pool, comm, request, &self->paths, &facts->file_count)
                                     : SHALE_ERROR_MEMORY));
  TRY(agree_on_count(comm, request->paths[0], facts->file_count));
  self->request = *request;
  self->facts = facts;
  TRY(open_first(pool, context, self));
  TRY(comm_agree(comm, list_files(pool, self)));
  TRY(collection_check_partners(comm, facts));

  *result = self->first;
  if (facts->file_count > 1) TRY(join(pool, comm, self, result));
  (*result)->collection = facts;
  return (*result)->context ? SHALE_OK : source_share(*result, context);
}
