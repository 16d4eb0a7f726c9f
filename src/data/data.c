/* What all kinds of data share: paths, fingerprints, and the move to a device. */
#include "data/data.h"

#include <inttypes.h>
#include <string.h>
#include <strings.h>

void data_note_keys(data *data, const char *const *keys, int count) {
  for (int i = 0; i < count; i++) {
    const option *node = option_find(data->node, keys[i]);
    if (!node) node = option_find(option_find(data->node, "train"), keys[i]);
    for (port *input = data->inputs; input < data->inputs + data->input_count; input++)
      if (port_value(input, node)) json_put(data->pool, input->notes, keys[i], option_to_json(port_value(input, node)));
  }
}

shale_status data_begin(data *data, const option *inputs, const option *outputs, options *reader) {
  const option *generate = option_find(data->node, "generate");
  bool graph =
      generate ? generate->text && strcasecmp(generate->text, "table") != 0 : option_find(data->node, "edges") != NULL;
  data->kind = graph ? &graph_data : &table_data;
  data->notes = json_own(data->pool, json_object());
  data->fingerprint = json_own(data->pool, json_object());
  TRY(data_find_ports(data, inputs, outputs));
  data_note_keys(data, (const char *[]){"undirected", "first_node", "id"}, 3);

  options_open(reader, data->node);
  if (generate) options_choice(reader, "generate", 0, "table|mesh|skewed");
  if (reader->bad_choice) return options_close(reader);
  TRY(data_check_scalings(data, reader));
  TRY(hold_out_read(data));
  const option *classes = options_node(reader, "classes");
  if (classes && !generate) TRY(data_list_classes(data, classes));
  return data->pool->status;
}

shale_status data_path(const data *data, const option *node, const char **path) {
  if (node->kind != OPTION_SCALAR)
    return OPTION_REFUSE(node, "%s is a %s; expected a file's path", node->key ? node->key : "an item",
                         node->kind == OPTION_LIST ? "list" : "mapping");
  *path = pool_format(data->pool, "%s%s", node->text[0] == '/' ? "" : data->folder, node->text);
  return *path ? SHALE_OK : SHALE_ERROR_MEMORY;
}

shale_status data_name_file(const data *data, const option *node, named_file *file) {
  *file = (named_file){0};
  if (node->kind == OPTION_MAP) {
    options reader;
    options_open(&reader, node);
    options_require(&reader, "file");
    file->text = source_options_from(&reader);
    TRY(options_close(&reader));
    node = option_find(node, "file");
  }
  return comm_agree(&data->context->comm, data_path(data, node, &file->path));
}

shale_status data_open_source(data *data, const option *node, const source_options *text, source **result) {
  named_file file;
  TRY(data_name_file(data, node, &file));
  if (text) { /* where the file's own are silent */
    if (!file.text.separator) file.text.separator = text->separator;
    if (!file.text.decimal) file.text.decimal = text->decimal;
    if (!file.text.header) file.text.header = text->header;
    if (!file.text.skip) file.text.skip = text->skip;
    file.text.expected_rows = text->expected_rows;
    file.text.known_names = text->known_names;
  }
  return source_open(data->pool, data->context, file.path, &file.text, result);
}

generation data_read_generation(const data *data, options *reader) {
  options_node(reader, "generate");
  options_require(reader, "size");
  generation result = {.size = options_integer(reader, "size", 1, 1, INT64_C(1) << 40),
                       .features = options_integer(reader, "features", 32, 1, 1 << 20),
                       .classes = options_integer(reader, "classes", 10, 1, 1 << 20)};
  if (options_flag(reader, "per_rank", false)) result.size *= data->ranks;
  return result;
}

/* Quick rather than secret: it tells apart the data of honest jobs. */
static uint64_t hash_bytes(const char *bytes, size_t count) {
  uint64_t hash = 0;
  for (size_t at = 0; at < count; at += sizeof hash) {
    uint64_t word = 0;
    if (count - at >= sizeof word)
      memcpy(&word, bytes + at, sizeof word);
    else
      memcpy(&word, bytes + at, count - at);
    hash = ((hash << 29 | hash >> 35) ^ word) * UINT64_C(0x9E3779B97F4A7C15);
  }
  return hash;
}

/* A field has a column for each cell, for which a Philox draw would take longer than reading it. */
static uint64_t hash_cells(const matrix *field) {
  const size_t bytes = (size_t)field->local.rows * dtype_size(field->local.dtype);
  const int64_t length = grid_own_box(field->grid).count[GRID_AXES - 1];
  uint64_t sum = 0;
  for (int64_t first = 0; first < field->local.columns; first += length)
    for (int64_t j = 0, id = field_cell_id(field, first); j < length; j++) {
      const uint64_t pair[] = {hash_bytes(block_data(block_columns(field->local, first + j, 1)), bytes),
                               (uint64_t)(id + j)};
      const uint64_t hash = hash_bytes((const char *)pair, sizeof pair);
      sum += hash ^ hash >> 32;
    }
  return sum;
}

shale_status data_fingerprint(data *data, const char *name, const matrix *values, const int64_t *ids) {
  if (values->grid)
    return data_fingerprint_sum(data, name, matrix_rows(values) * grid_cells(values->grid->shape),
                                field_samples(values), hash_cells(values));

  const rule *columns = &values->layout.columns;
  int part = comm_part(&data->context->comm, columns->over);
  size_t bytes = (size_t)values->local.rows * dtype_size(values->local.dtype);
  uint64_t sum = 0; /* which comes out the same in any order, and so on any ranks */
  for (int64_t j = 0; j < values->local.columns; j++)
    sum += philox_draw(0, hash_bytes(block_data(block_columns(values->local, j, 1)), bytes),
                       (uint64_t)(ids ? ids[j] : rule_global(columns, part, j)));
  return data_fingerprint_sum(data, name, matrix_rows(values), matrix_columns(values), sum);
}

shale_status data_fingerprint_sum(data *data, const char *name, int64_t rows, int64_t columns, uint64_t sum) {
  comm *comm = &data->context->comm;
  int64_t halves[] = {(int64_t)(sum >> 32), (int64_t)(sum & UINT32_MAX)}; /* so that no signed sum overflows */
  comm_allreduce(comm, OVER_ALL, halves, COUNT(halves), SHALE_I64, REDUCE_SUM);
  TRY(comm_agree(comm, data->pool->status)); /* which gave the name */
  json_t *entry = json_put(data->pool, data->fingerprint, name, json_object());
  json_put(data->pool, entry, "rows", json_integer(columns)); /* as in a file */
  json_put(data->pool, entry, "columns", json_integer(rows));
  json_put(data->pool, entry, "checksum",
           json_sprintf("%016" PRIx64, ((uint64_t)halves[0] << 32) + (uint64_t)halves[1]));
  return comm_agree(comm, data->pool->status);
}

static size_t local_bytes(const matrix *m) { return (size_t)block_entries(m->local) * dtype_size(m->local.dtype); }

shale_status data_move_to_device(data *data, matrix *matrices, int count, double reserve) {
  comm *comm = &data->context->comm;
  device *device = data->device;
  if (device->host) return SHALE_OK;
  size_t bytes = (size_t)reserve;
  for (int i = 0; i < count; i++) bytes += matrices[i].context ? local_bytes(&matrices[i]) : 0;
  void *trial = device->allocate(device, bytes);
  int64_t fits = trial != NULL;
  comm_allreduce(comm, OVER_ALL, &fits, 1, SHALE_I64, REDUCE_MIN); /* while it is held: ranks may share a GPU */
  if (trial) device->release(device, trial);
  for (matrix *host = matrices; fits && host < matrices + count; host++) {
    if (!host->context) continue;
    matrix moved = matrix_allocate(data->pool, data->context, device, host->local.dtype, host->layout);
    moved.grid = host->grid;
    TRY(comm_agree(comm, data->pool->status));
    TRY(matrix_move(host, &moved, 0));
    pool_drop(data->pool, block_data(host->local));
    *host = moved;
  }
  return SHALE_OK;
}
