/* The formats NetCDF and HDF5: a variable as an array, which is read along its chunks. */
#include "io/netcdf/netcdf.h"

#include "base/module.h"
#include "io/portion.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { PIECE_BYTES = 1 << 20, TEXT_BYTES = 256 };

typedef struct {
  const library *library;
  const char *kind;
  void *file, *handle;
  variable_facts facts;
  packing packing;
} variable;

shale_status netcdf_load_module(const char *path, const netcdf_module **module) {
  static const module_names names = {.subject = "NetCDF and HDF5",
                                     .file = "libshale-netcdf.so",
                                     .folder = "io/netcdf/module",
                                     .variable = "SHALE_NETCDF_MODULE",
                                     .symbol = NETCDF_MODULE_SYMBOL};
  const void *table = NULL;
  if (module_load(&names, &table) != SHALE_OK) return REFUSE("%s: %s", path, shale_error_message());
  *module = table;
  return SHALE_OK;
}

shale_status netcdf_resolve(pool *pool, const char *path, const char **resolved) {
  char absolute[PATH_MAX];
  if (!realpath(path, absolute)) return REFUSE("%s: cannot open: %s", path, strerror(errno));
  *resolved = pool_format(pool, "%s", absolute);
  return *resolved ? SHALE_OK : SHALE_ERROR_MEMORY;
}

static void close_file(void *owner, void *file) { ((const variable *)owner)->library->close(file); }
static void close_variable(void *owner, void *handle) { ((const variable *)owner)->library->close_variable(handle); }

static shale_status open_file(source *source) {
  variable *self = source->state = POOL_NEW(source->pool, variable, 1);
  if (!self) return SHALE_ERROR_MEMORY;
  if (source->sibling) {
    const variable *other = source->sibling->state;
    *self = (variable){.library = other->library, .kind = other->kind, .file = other->file};
    return SHALE_OK;
  }

  const char *name = source->input->name, *path = NULL;
  const netcdf_module *module = NULL;
  if (source->input->decoded) return REFUSE("%s: is a gzipped %s file; unpack it first", name, source->format->name);
  TRY(netcdf_load_module(name, &module));
  TRY(netcdf_resolve(source->pool, name, &path));
  self->library = module->library_for(path, source->format == &hdf5_format, &self->kind);
  if (!self->library) return REFUSE("%s: this Shale was built without NetCDF, and reads only HDF5", name);

  complaint why = {""};
  self->file = self->library->open(path, &why);
  if (!self->file) return REFUSE("%s: cannot be read as %s: %s", name, self->kind, why.text);
  return pool_defer(source->pool, close_file, self, self->file) ? SHALE_OK : SHALE_ERROR_MEMORY;
}

typedef struct {
  pool *pool;
  const char **names;
  int count;
} name_list;

static void add_name(void *user, const char *name) {
  name_list *list = user;
  const char **names = pool_make_room(list->pool, list->names, list->count, sizeof *names);
  if (!names) return;
  list->names = names;
  names[list->count++] = pool_format(list->pool, "%s", name);
}

static shale_status list_names(const source *source, name_list *list) {
  const variable *self = source->state;
  complaint why = {""};
  *list = (name_list){.pool = source->pool};
  if (self->library->list(self->file, add_name, list, &why)) return source->pool->status;
  return REFUSE("%s: cannot be read as %s: %s", source->input->name, self->kind, why.text);
}

static bool is_coordinate(const variable_facts *facts, const char *name) {
  return facts->axes == 1 && strcmp(facts->dimensions[0], name) == 0;
}

/* Without a name, a file may have one variable beside the coordinates of its dimensions. */
static shale_status choose_name(source *source) {
  const variable *self = source->state;
  name_list all;
  int64_t count = 0, chosen = 0;
  TRY(list_names(source, &all));
  for (int i = 0; i < all.count; i++) {
    variable_facts facts = {0};
    void *handle = source->member ? NULL : self->library->open_variable(self->file, all.names[i], &facts);
    if (handle) self->library->close_variable(handle);
    if (!is_coordinate(&facts, all.names[i])) all.names[count++] = all.names[i];
  }
  TRY(source_choose_member(source, all.names, count, &chosen));
  source->member = all.names[chosen];
  return SHALE_OK;
}

static phrase filter_phrase(int filter) {
  static const struct {
    int number;
    const char *name;
  } known[] = {{4, "szip"},           {307, "bzip2"}, {32000, "LZF"},       {32001, "Blosc"}, {32004, "LZ4"},
               {32008, "Bitshuffle"}, {32013, "ZFP"}, {32015, "Zstandard"}, {32026, "Blosc2"}};
  phrase result = text_from_real(filter);
  for (int i = 0; i < COUNT(known); i++)
    if (known[i].number == filter) snprintf(result.text, sizeof result.text, "%d (%s)", filter, known[i].name);
  return result;
}

static shale_status check_readable(const char *name, const variable_facts *facts) {
  if (!facts->numeric) return REFUSE("%s: holds text or records; expected numbers", name);
  if (facts->axes > SOURCE_AXIS_LIMIT)
    return REFUSE("%s: has %d dimensions; the limit is %d", name, facts->axes, SOURCE_AXIS_LIMIT);
  if (facts->missing_filter)
    return REFUSE("%s: is compressed with the filter %s, which this HDF5 lacks; install its plugin and set "
                  "HDF5_PLUGIN_PATH, or save the file with deflate",
                  name, filter_phrase(facts->missing_filter).text);
  return SHALE_OK;
}

static const char *read_text(const source *source, const char *attribute) {
  const variable *self = source->state;
  char text[TEXT_BYTES];
  self->library->text(self->handle, attribute, text, sizeof text);
  for (char *c = text; *c; c++)
    if ((unsigned char)*c < ' ') *c = ' ';
  return *text ? pool_format(source->pool, "%s", text) : NULL;
}

static shale_status open_named(source *source) {
  variable *self = source->state;
  variable_facts *facts = &self->facts;
  if (source->member) source->member += strspn(source->member, "/");
  if (source->member) self->handle = self->library->open_variable(self->file, source->member, facts);
  if (!self->handle) TRY(choose_name(source));
  if (!self->handle) self->handle = self->library->open_variable(self->file, source->member, facts);
  if (!self->handle) return REFUSE("%s: cannot be read as %s", source->name, self->kind);
  if (!pool_defer(source->pool, close_variable, self, self->handle)) return SHALE_ERROR_MEMORY;
  TRY(check_readable(source->name, facts));
  TRY(source_set_shape(source, facts->axes, facts->shape));

  self->packing = packing_read(self->library, self->handle, facts);
  source->dtype = !packing_applies(&self->packing) ? element_dtype(facts->type)
                  : self->packing.narrow           ? SHALE_F32
                                                   : SHALE_F64;
  source->chunk_rows = facts->filtered ? facts->chunk[0] : 0;
  source->units = read_text(source, "units");
  for (int axis = 0; axis < facts->axes; axis++)
    if (*facts->dimensions[axis]) source->dimensions[axis] = facts->dimensions[axis];
  source->detail =
      pool_format(source->pool, "%s%s%s%s", element_name(facts->type).text, self->packing.scaled ? ", packed" : "",
                  source->units ? ", in " : "", or_empty(source->units));
  return source->pool->status;
}

static shale_status open_variable(source *source) {
  TRY(open_file(source));
  return open_named(source);
}

/* ---- Reading ---- */

typedef struct {
  const source *source;
  const variable *variable;
  int64_t extents[SOURCE_AXIS_LIMIT]; /* of a piece; pieces start at multiples of these */
  char *staging;
  shale_dtype dtype;
} reading;

/* A piece is whole chunks, so that each is decompressed once. Without a filter, a large one can be taken in parts. */
static int64_t choose_extents(reading *r, const portion *wanted) {
  const variable_facts *facts = &r->variable->facts;
  int64_t bytes = facts->type.size;
  for (int axis = 0; axis < facts->axes; axis++) {
    r->extents[axis] = facts->filtered ? MAX(facts->chunk[axis], 1) : 1;
    bytes *= MIN(r->extents[axis], wanted->count[axis]);
  }

  for (int axis = facts->axes - 1; axis >= 0; axis--) {
    const int64_t others = MAX(bytes / MAX(MIN(r->extents[axis], wanted->count[axis]), 1), 1),
                  room = PIECE_BYTES / others;
    r->extents[axis] =
        room >= wanted->count[axis] ? MAX(facts->shape[axis], 1) : MAX(room / r->extents[axis], 1) * r->extents[axis];
    bytes = others * MIN(r->extents[axis], wanted->count[axis]);
  }
  return bytes;
}

static shale_status convert_run(void *argument, portion_run run) {
  const reading *r = argument;
  const element type = r->variable->facts.type;
  const char *from = r->staging + run.position * type.size;
  const int64_t good = packing_convert(&r->variable->packing, type, from, run.count, r->dtype, run.values, run.step);
  if (good == run.count) return SHALE_OK;
  return REFUSE("%s: a value that is stored as %s %s", r->source->name,
                element_phrase(type, from + good * type.size).text, element_complaint(r->dtype));
}

static shale_status read_piece(reading *r, portion piece) {
  const variable *self = r->variable;
  complaint why = {""};
  if (!self->library->read(self->handle, piece.first, piece.count, r->staging, &why))
    return REFUSE("%s: cannot read from %s on: %s", r->source->name, shape_phrase(self->facts.axes, piece.first).text,
                  why.text);
  memset(piece.first, 0, sizeof piece.first);
  return portion_visit_runs(
      &piece, &(run_walk){.axes = self->facts.axes, .shape = piece.count, .visit = convert_run, .argument = r});
}

static shale_status read_pieces(reading *r, const portion *wanted, int axis) {
  if (axis >= r->variable->facts.axes) return read_piece(r, *wanted);
  for (int64_t done = 0, count = 0; done < wanted->count[axis]; done += count) {
    count = MIN(wanted->count[axis] - done, r->extents[axis] - (wanted->first[axis] + done) % r->extents[axis]);
    const portion part = portion_part(wanted, axis, done, count);
    TRY(read_pieces(r, &part, axis + 1));
  }
  return SHALE_OK;
}

static shale_status read_portion(source *source, const portion *wanted) {
  reading r = {.source = source, .variable = source->state, .dtype = wanted->dtype};
  r.staging = memory_allocate((size_t)choose_extents(&r, wanted));
  const shale_status status = r.staging ? read_pieces(&r, wanted, 0) : SHALE_ERROR_MEMORY;
  memory_release(r.staging);
  return status;
}

/* ---- Listing ---- */

static void print_variable(const source *part, buffer *text) {
  const variable_facts *facts = &((const variable *)part->state)->facts;
  buffer_print(text, "  %s: [", part->name);
  for (int axis = 0; axis < part->axes; axis++)
    buffer_print(text, "%s%s%s%" PRId64, axis ? ", " : "", or_empty(part->dimensions[axis]),
                 part->dimensions[axis] ? " " : "", part->shape[axis]);
  buffer_print(text, "] %s", part->detail);
  if (facts->filtered) buffer_print(text, ", compressed in chunks of %s", shape_phrase(facts->axes, facts->chunk).text);
  const char *meaning = read_text(part, "long_name");
  buffer_print(text, "%s%s\n", meaning ? "; " : "", or_empty(meaning));
}

static shale_status describe(source *whole, buffer *text) {
  name_list all;
  TRY(open_file(whole));
  TRY(list_names(whole, &all));
  for (int i = 0; i < all.count; i++) {
    pool scratch = {0};
    source part = {
        .name = all.names[i], .member = all.names[i], .pool = &scratch, .input = whole->input, .sibling = whole};
    const shale_status status = open_variable(&part);
    if (status == SHALE_OK) print_variable(&part, text);
    if (status == SHALE_ERROR_INPUT) buffer_print(text, "  %s\n", shale_error_message());
    pool_release(&scratch);
    if (status != SHALE_ERROR_INPUT) TRY(status);
  }
  return SHALE_OK;
}

static bool is_classic(const char *head, int64_t size) {
  return memcmp(head, "CDF", 3) == 0 && (head[3] == 1 || head[3] == 2 || head[3] == 5);
}

static bool is_hdf5(const char *head, int64_t size) { return memcmp(head, "\x89HDF", 4) == 0; }

const format netcdf_format = {.name = "NetCDF",
                              .recognises = is_classic,
                              .has_members = true,
                              .open = open_variable,
                              .read = portion_read_tile,
                              .read_portion = read_portion,
                              .describe = describe,
                              .suffixes = {".nc", ".nc4", ".h5", ".hdf5"},
                              .write_frame = netcdf_write_frame};

const format hdf5_format = {.name = "NetCDF-4 or HDF5",
                            .recognises = is_hdf5,
                            .has_members = true,
                            .open = open_variable,
                            .read = portion_read_tile,
                            .read_portion = read_portion,
                            .describe = describe};
