/* Loads snapshots and series on meshes, and hands them to the trainer one at a time. */
#include "data/meshes.h"

#include <inttypes.h>
#include <math.h>

static bool has_own_entries(const data *data, part part) { return data->fractions[part] == 0; }

static int64_t state_width(const data *data) {
  const meshes *self = data->state;
  return data->inputs->width / (self->is_series ? self->shape.history : 1);
}

static shale_status adopt(data *data) {
  const meshes *self = data->state;
  for (int i = 0; i < self->set_count; i++) TRY(graph_set_adopt(data, self->sets[i]));
  return SHALE_OK;
}

static shale_status measure(data *data, footprint *training, double *data_bytes) {
  const meshes *self = data->state;
  *training = (footprint){0};
  *data_bytes = 0;
  for (int i = 0; i < self->set_count; i++) {
    footprint own;
    double bytes = 0;
    TRY(graph_set_measure(data, self->sets[i], &own, &bytes));
    if (own.activations >= training->activations) *training = own;
    *data_bytes += bytes;
  }

  const int64_t width = state_width(data) + (self->is_series ? 0 : data->outputs->loss->target_rows);
  for (const mesh_part *part = self->parts; part < self->parts + PARTS; part++)
    for (const mesh_entry *e = part->entries;
         e < part->entries + part->entry_count && has_own_entries(data, part->part); e++)
      *data_bytes += (double)e->features.snapshots * (double)e->set->draft.nodes * (double)width *
                     (double)dtype_size(data->dtype) / data->ranks;
  return SHALE_OK;
}

/* ---- Loading ---- */

static shale_status read_entry(data *data, part part, mesh_entry *e) {
  const meshes *self = data->state;
  const int64_t rows = data->outputs->loss->target_rows;
  const int64_t given =
      e->targets.file.source ? e->targets.file.source->columns / e->set->draft.nodes : state_width(data);
  if (given != rows)
    return OPTION_REFUSE(
        data->node, "the %s targets have %" PRId64 " values for each node, but the model and its loss take %" PRId64,
        part_name(part), given, rows);

  TRY(graph_set_read_values(e->set, &e->features, data->dtype, state_width(data), true));
  if (!self->is_series) TRY(graph_set_read_values(e->set, &e->targets, data->dtype, rows, true));
  if (e->set->generator != GENERATE_NOTHING) graph_generate_snapshots(e->set, part, &e->features, &e->targets);
  return SHALE_OK;
}

/* A mesh that only the test part has shapes nothing in a checkpoint. */
static shale_status load_entry(data *data, part part, mesh_entry *entry, int *meshes_loaded) {
  if (!entry->set->graph) {
    const char *suffix = *meshes_loaded > 0 ? or_empty(pool_format(data->pool, ".%d", *meshes_loaded)) : "";
    TRY(graph_set_load(data, entry->set, part == PART_TEST ? NULL : suffix));
    ++*meshes_loaded;
  }
  return read_entry(data, part, entry);
}

static const node_values *values_of(const mesh_entry *entry, role role) {
  return role == ROLE_TARGETS && entry->targets.snapshots > 0 ? &entry->targets : &entry->features;
}

static matrix item_of(const mesh_part *part, int64_t item, role role) {
  int64_t snapshot = 0;
  const mesh_entry *entry = mesh_part_locate(part, item, &snapshot);
  return graph_set_snapshot(entry->set, values_of(entry, role), snapshot);
}

static shale_status fingerprint(data *data, const mesh_part *part, role role, const char *what) {
  uint64_t sum = 0;
  int64_t columns = 0, rows = 0;
  for (int64_t item = 0; item < part->rows.items; item++) {
    const matrix one = item_of(part, item, role);
    sum += data_hash(&one, columns);
    columns += matrix_columns(&one);
    rows = matrix_rows(&one);
  }
  return data_fingerprint_sum(data, pool_format(data->pool, "%s_%s", part_name(part->part), what), rows, columns, sum);
}

/* A series' input and targets are the same states, so those are in float64 if either wants that. */
static shale_status reread(data *data, const port *port, shale_dtype dtype) {
  meshes *self = data->state;
  for (int i = 0; port->role == ROLE_EDGE_FEATURES && i < self->set_count; i++)
    TRY(graph_set_reread_edges(self->sets[i], dtype));
  if (port->role == ROLE_EDGE_FEATURES) return SHALE_OK;

  self->wide[port->role == ROLE_TARGETS] = dtype == SHALE_F64;
  if (self->is_series && (self->wide[0] || self->wide[1])) dtype = SHALE_F64;
  for (const mesh_part *part = self->parts; part < self->parts + PARTS; part++)
    for (mesh_entry *e = part->entries; e < part->entries + part->entry_count && has_own_entries(data, part->part);
         e++) {
      node_values *own = (node_values *)values_of(e, port->role);
      TRY(graph_set_read_values(e->set, own, dtype, matrix_rows(&own->values), true));
    }
  return SHALE_OK;
}

typedef struct {
  const mesh_part *part;
  role role;
} role_samples;

/* A piece is one snapshot, or one entry's edges. */
static shale_status get_piece(const void *owner, pool *pool, int64_t index, matrix *values, matrix *weights) {
  const role_samples *of = owner;
  *values =
      of->role == ROLE_EDGE_FEATURES ? of->part->entries[index].set->edge_features : item_of(of->part, index, of->role);
  return SHALE_OK;
}

static shale_status normalize(data *data, const port *port) {
  const meshes *self = data->state;
  const mesh_part *training = &self->parts[PART_TRAIN];
  const bool of_edges = port->role == ROLE_EDGE_FEATURES;
  const role_samples own = {.part = training, .role = port->role};
  const node_values *first = values_of(training->entries, port->role);
  const matrix *values = of_edges ? &training->entries->set->edge_features : &first->values;
  const int64_t count = !values->context ? 0 : of_edges ? training->entry_count : training->rows.items;
  return data_normalize(
      data, port,
      (port_samples){
          .pieces =
              {.context = data->context, .count = count, .width = matrix_rows(values), .get = get_piece, .owner = &own},
          .dtype = values->local.dtype,
          .repeats = self->is_series && port == data->inputs ? self->shape.history : 1,
          .file = of_edges ? training->entries->set->edge_columns.source : first->file.source});
}

/* Puts all in the graphs' order, and on the model's device if it fits there. */
static shale_status settle(data *data, pool *scratch) {
  meshes *self = data->state;
  int count = 0, room = self->set_count;
  for (part part = 0; part < PARTS; part++) room += 2 * self->parts[part].entry_count;
  matrix **list = POOL_NEW(scratch, matrix *, room);
  TRY(comm_agree(&data->context->comm, list ? SHALE_OK : SHALE_ERROR_MEMORY));
  for (const mesh_part *part = self->parts; part < self->parts + PARTS; part++)
    for (mesh_entry *e = part->entries; e < part->entries + part->entry_count && has_own_entries(data, part->part);
         e++) {
      list[count++] = &e->features.values;
      list[count++] = &e->targets.values;
      TRY(graph_set_arrange_values(e->set, list + count - 2, 2));
    }
  for (int i = 0; i < self->set_count; i++) {
    list[count++] = &self->sets[i]->edge_features;
    TRY(graph_set_arrange(self->sets[i]));
  }
  if (data->device->host) return SHALE_OK;

  footprint needed;
  TRY(measure(data, &needed, &(double){0}));
  return data_move_to_device(data, list, count, 2 * needed.activations);
}

static shale_status allocate_windows(data *data, mesh_part *part) {
  const meshes *self = data->state;
  const matrix *states = &part->entries->features.values;
  int64_t columns = 0;
  for (const mesh_entry *e = part->entries; e < part->entries + part->entry_count; e++)
    columns = MAX(columns, graph_set_snapshot(e->set, &e->features, 0).local.columns);
  part->input = device_block(states->device, data->pool, states->local.dtype, data->inputs->width, columns);
  part->targets = device_block(states->device, data->pool, states->local.dtype,
                               matrix_rows(states) * self->shape.steps[part->part], columns);
  return comm_agree(&data->context->comm, data->pool->status);
}

static shale_status load(data *data) {
  meshes *self = data->state;
  int meshes_loaded = 0;
  for (mesh_part *part = self->parts; part < self->parts + PARTS; part++)
    for (int i = 0; i < part->entry_count && has_own_entries(data, part->part); i++)
      TRY(load_entry(data, part->part, &part->entries[i], &meshes_loaded));
  for (const mesh_part *part = self->parts; part < self->parts + PART_TEST; part++) {
    if (part->entry_count > 0) TRY(fingerprint(data, part, ROLE_FEATURES, self->is_series ? "series" : "features"));
    if (part->entry_count > 0 && !self->is_series) TRY(fingerprint(data, part, ROLE_TARGETS, "targets"));
  }
  for (const port *p = data->ports; p < data->ports + data->port_count; p++) TRY(normalize(data, p));

  pool scratch = {0};
  const shale_status status = settle(data, &scratch);
  pool_release(&scratch);
  TRY(status);
  for (mesh_part *part = self->parts; part < self->parts + PARTS; part++)
    if (self->is_series && part->entry_count > 0) TRY(allocate_windows(data, part));
  return SHALE_OK;
}

/* ---- For the trainer ---- */

/* As many states from one on as `room` has rows for, joined along the channels. */
static matrix join_states(const mesh_entry *entry, int64_t first, block room) {
  matrix joined = graph_set_snapshot(entry->set, &entry->features, first);
  const int64_t width = matrix_rows(&joined), columns = joined.local.columns;
  if (room.rows == width) return joined;
  for (int64_t level = 0; level < room.rows / width && columns > 0; level++)
    device_launch(joined.device, &COPY_KERNEL(graph_set_snapshot(entry->set, &entry->features, first + level).local,
                                              block_part(room, level * width, width, 0, columns), false));
  joined.layout.rows = rule_whole(room.rows);
  joined.local = block_columns(room, 0, columns);
  return joined;
}

static dataset select_snapshot(const snapshot_list *list, int64_t index) {
  const mesh_part *part = (const mesh_part *)list;
  const meshes *self = part->data->state;
  int64_t at = 0;
  const mesh_entry *e = mesh_part_locate(part, stretch_window_start(&part->rows, part->span, index), &at);
  dataset one = self->is_series
                    ? graph_set_dataset(e->set, part->data->model, join_states(e, at, part->input),
                                        join_states(e, at + self->shape.history, part->targets))
                    : graph_set_dataset(e->set, part->data->model, graph_set_snapshot(e->set, &e->features, at),
                                        graph_set_snapshot(e->set, &e->targets, at));
  one.steps = self->shape.steps[part->part];
  one.snapshots = list;
  return one;
}

static dataset samples_of(data *data, part part) {
  snapshot_list *list = &((meshes *)data->state)->parts[part].snapshots;
  list->select = select_snapshot;
  return select_snapshot(list, 0);
}

static shale_status infer(data *data, double *norm) {
  const snapshot_list *list = samples_of(data, PART_TRAIN).snapshots;
  *norm = 0;
  for (int64_t i = 0; i < list->count; i++) {
    const dataset one = select_snapshot(list, i);
    TRY(graph_infer(data, &one, norm));
  }
  return SHALE_OK;
}

const data_kind mesh_data = {.open = meshes_open,
                             .bind = meshes_bind,
                             .measure = measure,
                             .load = load,
                             .reread = reread,
                             .adopt = adopt,
                             .samples = samples_of,
                             .infer = infer};
