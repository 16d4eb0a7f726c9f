/* Variables that lie in files of their own, as climate archives keep them. The files with the first variable lead, and
 * are the collection's. Each has a *partner* for every variable that none of them has. */
#include "io/collection.h"

#include "io/format.h"

#include <string.h>

enum { TABLE_LIMIT = 1 << 24 };

/* Which file has which variable. */
typedef struct {
  const collection_request *request;
  const char **paths;
  int files, variables;
  int32_t *has;
} inventory;

static int32_t *entry(const inventory *in, int file, int variable) {
  return &in->has[(int64_t)file * in->variables + variable];
}

/* A file that cannot be read is an error, and does not pass for one without the variable. */
static shale_status look_in(const inventory *in, int file) {
  const char *path = in->paths[file];
  pool scratch = {0};
  const source *opened = NULL;
  shale_status status = SHALE_OK;
  for (int variable = 0; variable < in->variables && status == SHALE_OK; variable++) {
    source *array = NULL;
    status = collection_open_member(&scratch, path, in->request->variables[variable], opened, &array);
    *entry(in, file, variable) = status == SHALE_OK;
    if (status == SHALE_OK) opened = array;
    if (status == SHALE_ERROR_INPUT && array && array->lacks_member) status = SHALE_OK;
  }
  pool_release(&scratch);
  return status;
}

static shale_status take_inventory(comm *comm, const inventory *in) {
  shale_status status = SHALE_OK;
  for (int file = 1 + comm->rank; file < in->files && status == SHALE_OK; file += comm->ranks)
    status = look_in(in, file);
  TRY(comm_agree(comm, status));
  comm_allreduce(comm, OVER_ALL, in->has, (int64_t)in->files * in->variables, SHALE_I32, REDUCE_MAX);
  return SHALE_OK;
}

static int count_holders(const inventory *in, int variable) {
  int count = 0;
  for (int file = 0; file < in->files; file++) count += *entry(in, file, variable);
  return count;
}

/* Whether only files that do not lead have it. */
static bool lies_apart(const inventory *in, int variable) {
  for (int file = 0; file < in->files; file++)
    if (*entry(in, file, 0) && *entry(in, file, variable)) return false;
  return count_holders(in, variable) > 0;
}

static shale_status refuse_count(const collection *facts, const char *file, const char *name, int count,
                                 const char *leading_name) {
  return REFUSE("%s: '%s' is in %d file%s, but '%s' in %d; expected as many, or one with a value for all samples", file,
                name, count, plural(count), leading_name, facts->file_count);
}

/* A variable's files go with the leading ones in turn; a single one goes with all. */
static shale_status pair_up(const inventory *in, int variable, collection *facts) {
  const int holders = count_holders(in, variable);
  for (int place = 0, file = -1; place < facts->file_count; place++) {
    if (place < holders) do
        file++;
      while (!*entry(in, file, variable));
    if (holders != 1 && holders != facts->file_count)
      return refuse_count(facts, in->paths[file], in->request->variables[variable], holders, *in->request->variables);
    facts->partners[(int64_t)place * in->variables + variable] = in->paths[file];
  }
  return SHALE_OK;
}

static shale_status assign_partners(pool *pool, const inventory *in, collection *facts) {
  bool any_apart = false, any_later = false;
  for (int variable = 0; variable < in->variables; variable++) {
    any_apart |= lies_apart(in, variable);
    any_later |= !*entry(in, 0, variable) && count_holders(in, variable) > 0;
  }
  /* Unless another variable is missing from it too, the first file will say this better, with the names that it has. */
  for (int variable = 0; variable < in->variables; variable++) {
    if (count_holders(in, variable) > 0) continue;
    if (!any_later) return SHALE_OK;
    return REFUSE("%s and %d more: no array is named '%s'", *in->paths, in->files - 1,
                  in->request->variables[variable]);
  }
  if (!any_apart) return SHALE_OK;

  facts->file_count = count_holders(in, 0);
  facts->partners = POOL_NEW(pool, const char *, (int64_t)facts->file_count * in->variables);
  if (!facts->partners) return SHALE_ERROR_MEMORY;
  for (int variable = 1; variable < in->variables; variable++)
    if (lies_apart(in, variable)) TRY(pair_up(in, variable, facts));

  for (int file = 0, place = 0; file < in->files; file++)
    if (*entry(in, file, 0)) in->paths[place++] = in->paths[file];
  return SHALE_OK;
}

shale_status collection_find_partners(pool *pool, comm *comm, const collection_request *request, const char **paths,
                                      collection *facts) {
  inventory in = {.request = request, .paths = paths, .files = facts->file_count, .variables = request->variable_count};
  const int64_t entries = (int64_t)in.files * in.variables;
  if (in.files < 2 || in.variables < 2 || entries > TABLE_LIMIT) return SHALE_OK;
  in.has = POOL_NEW(pool, int32_t, entries);
  TRY(comm_agree(comm, in.has ? look_in(&in, 0) : SHALE_ERROR_MEMORY));

  int32_t lacks_any = 0;
  for (int variable = 0; variable < in.variables; variable++) lacks_any |= !*entry(&in, 0, variable);
  comm_allreduce(comm, OVER_ALL, &lacks_any, 1, SHALE_I32, REDUCE_MAX);
  if (!lacks_any) return SHALE_OK;
  TRY(take_inventory(comm, &in));
  return comm_agree(comm, assign_partners(pool, &in, facts));
}

/* ---- Checks ---- */

/* The first of a partner's axes whose coordinate has other values in the leading file, or else -1. */
static shale_status find_odd_axis(pool *scratch, const collection *facts, int64_t place, source **array, int *odd) {
  source *leader = NULL;
  TRY(collection_open_member(scratch, facts->files[place / facts->member_count], facts->members->name, NULL, &leader));
  TRY(collection_open_member(scratch, facts->partners[place], facts->members[place % facts->member_count].name, NULL,
                             array));
  for (*odd = 0; *odd < (*array)->axes; ++*odd) {
    coordinate_span own, other;
    TRY(collection_read_span(scratch, *array, (*array)->dimensions[*odd], &own));
    TRY(collection_read_span(scratch, leader, (*array)->dimensions[*odd], &other));
    if (strcmp(own.units, other.units) == 0 && collection_spans_differ(own, other)) return SHALE_OK;
  }
  *odd = -1;
  return SHALE_OK;
}

static shale_status doubt_coordinates(comm *comm, const collection *facts) {
  const int64_t places = (int64_t)facts->file_count * facts->member_count;
  int64_t first_odd = places;
  shale_status status = SHALE_OK;
  pool scratch = {0};
  source *array = NULL;
  int axis = -1;
  for (int64_t place = comm->rank; place < first_odd && status == SHALE_OK; place += comm->ranks) {
    if (!facts->partners[place]) continue;
    status = find_odd_axis(&scratch, facts, place, &array, &axis);
    if (axis >= 0) first_odd = place;
    pool_release(&scratch);
  }
  TRY(comm_agree(comm, status));
  comm_allreduce(comm, OVER_ALL, &first_odd, 1, SHALE_I64, REDUCE_MIN);
  if (first_odd == places) return SHALE_OK;

  status = find_odd_axis(&scratch, facts, first_odd, &array, &axis);
  if (status == SHALE_OK && axis >= 0)
    WARN(comm, "%s: the coordinate '%s' has other values than in %s; they are matched by their places",
         facts->partners[first_odd], array->dimensions[axis], facts->files[first_odd / facts->member_count]);
  pool_release(&scratch);
  return comm_agree(comm, status);
}

shale_status collection_check_partners(comm *comm, const collection *facts) {
  if (!facts->partners) return SHALE_OK;
  for (int i = 0; facts->file_count > 1 && i < facts->member_count; i++) {
    const char *file = facts->partners[i];
    if (file && file == facts->partners[facts->member_count + i] && !facts->members[i].is_constant)
      return refuse_count(facts, file, facts->members[i].name, 1, facts->members->name);
  }
  return doubt_coordinates(comm, facts);
}
