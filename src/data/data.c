/* What all kinds of data share: their first keys, fingerprints, and the move to a device. */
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

/* A graph's part may be a list, with an entry for each mesh. */
static const option *first_entry(const option *part) { return part && part->kind == OPTION_LIST ? part->first : part; }

bool data_has_series(const data *data) {
  return option_find(first_entry(option_find(data->node, "train")), "series") != NULL;
}

static const data_kind *choose_kind(const option *node) {
  const option *generate = option_find(node, "generate"), *training = option_find(node, "train");
  if (generate && (!generate->text || strcasecmp(generate->text, "table") == 0)) return &table_data;
  if (generate)
    return option_find(node, "snapshots") && strcasecmp(generate->text, "mesh") == 0 ? &mesh_data : &graph_data;

  if (option_find(node, "edges") || option_find(first_entry(training), "edges"))
    return training ? &mesh_data : &graph_data;
  return option_find(training, "series") ? &series_data : &table_data;
}

shale_status data_begin(data *data, const option *inputs, const option *outputs, options *reader) {
  const option *generate = option_find(data->node, "generate");
  data->kind = choose_kind(data->node);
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

void data_read_stream(data *data, options *reader) {
  const bool chosen = strcasecmp(options_text(reader, "stream", "auto"), "auto") != 0;
  data->stream_wish = chosen ? options_flag(reader, "stream", false) : -1;
  data->can_stream = data->stream_wish != 0;
  data->streams = data->stream_wish == 1;
}

shale_status data_allow_streaming(data *data, const source *file) {
  if (source_is_array(file) && !file->sequential) return SHALE_OK;
  data->can_stream = false;
  if (!data->streams) return SHALE_OK;
  return REFUSE("%s: cannot be streamed, since it is %s; save it as .npy in C order, NetCDF or HDF5", file->name,
                source_is_array(file) ? "compressed as a whole or in Fortran order" : "text");
}

void data_advise_on_chunks(const data *data, const source *file, int64_t rows) {
  enum { WASTE_LIMIT = 8 };
  if (data->streams && file->chunk_rows > WASTE_LIMIT * rows)
    WARN(&data->context->comm,
         "%s: is streamed, but compressed %" PRId64 " rows at a time; chunks of one row would be read faster",
         file->name, file->chunk_rows);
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
static uint64_t hash_cells(const matrix *field, int64_t shift) {
  const size_t bytes = (size_t)field->local.rows * dtype_size(field->local.dtype);
  const int64_t length = grid_own_box(field->grid).count[GRID_AXES - 1];
  uint64_t sum = 0;
  for (int64_t first = 0; first < field->local.columns; first += length)
    for (int64_t j = 0, id = field_cell_id(field, first) + shift * grid_cells(field->grid->shape); j < length; j++) {
      const uint64_t pair[] = {hash_bytes(block_data(block_columns(field->local, first + j, 1)), bytes),
                               (uint64_t)(id + j)};
      const uint64_t hash = hash_bytes((const char *)pair, sizeof pair);
      sum += hash ^ hash >> 32;
    }
  return sum;
}

uint64_t data_hash(const matrix *values, int64_t shift) {
  if (values->grid) return hash_cells(values, shift);
  const rule *columns = &values->layout.columns;
  int part = comm_part(&values->context->comm, columns->over);
  size_t bytes = (size_t)values->local.rows * dtype_size(values->local.dtype);
  uint64_t sum = 0; /* which comes out the same in any order, and so on any ranks */
  for (int64_t j = 0; j < values->local.columns; j++)
    sum += philox_draw(0, hash_bytes(block_data(block_columns(values->local, j, 1)), bytes),
                       (uint64_t)(shift + rule_global(columns, part, j)));
  return sum;
}

shale_status data_fingerprint(data *data, const char *name, const matrix *values) {
  const int64_t cells = values->grid ? grid_cells(values->grid->shape) : 1;
  return data_fingerprint_sum(data, name, matrix_rows(values) * cells, matrix_columns(values) / cells,
                              data_hash(values, 0));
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

shale_status data_move_to_device(data *data, matrix *const *matrices, int count, double reserve) {
  comm *comm = &data->context->comm;
  device *device = data->device;
  if (device->host) return SHALE_OK;
  size_t bytes = (size_t)reserve;
  for (int i = 0; i < count; i++) bytes += matrices[i]->context ? local_bytes(matrices[i]) : 0;
  void *trial = device->allocate(device, bytes);
  int64_t fits = trial != NULL;
  comm_allreduce(comm, OVER_ALL, &fits, 1, SHALE_I64, REDUCE_MIN); /* while it is held: ranks may share a GPU */
  if (trial) device->release(device, trial);
  for (int i = 0; fits && i < count; i++) {
    matrix *host = matrices[i];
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
