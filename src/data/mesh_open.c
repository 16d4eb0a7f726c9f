/* The keys of snapshots and series on meshes, the extents of their files, and what is held out of them. */
#include "data/meshes.h"
#include "graph/route.h"

#include <inttypes.h>

enum { ENTRY_LIMIT = 1 << 16 };

static shale_status check_snapshots(const source *s, int64_t snapshots, int64_t nodes, int64_t width) {
  if ((s->axes == 2 || s->axes == 3) && !s->sparse && s->rows == snapshots && graph_snapshot_nodes(s) == nodes &&
      s->columns == nodes * width)
    return SHALE_OK;
  return REFUSE("%s: the shape is %s; expected [snapshots, nodes, features] = [%" PRId64 ", %" PRId64 ", %" PRId64 "]",
                s->name, shape_phrase(s->axes, s->shape).text, snapshots, nodes, MAX(width, 1));
}

/* An entry with no edges of its own has the data's, which are opened with the first such. */
typedef struct {
  data *data;
  graph_set blank, *common;
} opening;

static shale_status open_mesh(opening *o, const option *node, graph_keys keys, collection_request like,
                              mesh_entry *entry) {
  data *data = o->data;
  meshes *self = data->state;
  const bool is_common = !keys.edges;
  if (is_common && keys.edge_features)
    return OPTION_REFUSE(keys.edge_features, "edge_features belongs beside its edges");
  if (is_common && o->common) {
    entry->set = o->common;
    return data_open_source(data, keys.features, &like, &entry->features.file.source);
  }

  if (is_common) keys.edges = option_find(data->node, "edges");
  if (is_common) keys.edge_features = option_find(data->node, "edge_features");
  if (!keys.edges) return OPTION_REFUSE(node, "the key 'edges' is missing, here and under data");
  if (self->set_count > 0 && o->blank.owners)
    return OPTION_REFUSE(
        node, "a partition file serves one mesh, and this is another; expected partition: balanced or metis");
  graph_set *set = entry->set = self->sets[self->set_count++] = pool_copy(data->pool, &o->blank, 1, sizeof o->blank);
  TRY(comm_agree(&data->context->comm, set ? SHALE_OK : SHALE_ERROR_MEMORY));
  if (is_common) o->common = set;
  set->has_snapshots = self->is_series;
  TRY(graph_set_open_keys(data, set, keys, like));
  entry->features.file = set->features.file;

  const source *file = entry->features.file.source;
  if (!set->has_snapshots)
    return REFUSE("%s: the shape is %s; expected [snapshots, nodes, features]", file->name,
                  shape_phrase(file->axes, file->shape).text);
  const int64_t width = set->edge_columns.source ? set->edge_columns.source->columns : 0;
  if (width == data->edges->width) return SHALE_OK;
  return OPTION_REFUSE(keys.edges, "this mesh has %" PRId64 " features for each edge, but the first has %" PRId64,
                       width, data->edges->width);
}

static shale_status open_targets(data *data, const option *node, const collection_request *like, mesh_entry *entry) {
  const mesh_entry *first = ((const meshes *)data->state)->parts[PART_TRAIN].entries;
  TRY(data_open_source(data, node, like, &entry->targets.file.source));
  const source *file = entry->targets.file.source;
  entry->targets.snapshots = entry->features.snapshots;
  if (entry == first) port_note_variables(data->pool, data->outputs, file);
  if (entry != first) TRY(variables_check(data->pool, data->outputs->notes, ROLE_TARGETS, file, false));
  return check_snapshots(file, entry->targets.snapshots, entry->set->draft.nodes,
                         first->targets.file.source->columns / first->set->draft.nodes);
}

static shale_status open_entry(opening *o, mesh_part *part, const option *node, mesh_entry *entry) {
  data *data = o->data;
  meshes *self = data->state;
  collection_request like = {.grid_axes = 1, .channels_last = true};
  options reader;
  options_open(&reader, node);
  const char *key = self->is_series ? "series" : "features";
  options_require(&reader, key);
  if (!self->is_series) options_require(&reader, "targets");
  const graph_keys keys = {.edges = options_node(&reader, "edges"),
                           .features = port_value(data->inputs, options_node(&reader, key)),
                           .edge_features = options_node(&reader, "edge_features")};
  const option *targets = self->is_series ? NULL : port_value(data->outputs, options_node(&reader, "targets"));
  const run_layout runs = self->is_series ? series_read_runs(&reader) : RUNS_NONE;
  TRY(options_close(&reader));
  if (!keys.features || (!targets && !self->is_series))
    return OPTION_REFUSE(node, "%s names another input or output than train does", part_name(part->part));
  if (entry != part->entries && option_find(node, "rollout"))
    return OPTION_REFUSE(node, "rollout is for all of a part; give it in the first entry");

  like.has_runs = runs == RUNS_ON_AXIS;
  like.is_one_run = self->is_series && runs == RUNS_NONE;
  TRY(open_mesh(o, node, keys, like, entry));
  const source *file = entry->features.file.source;
  if (entry != self->parts[PART_TRAIN].entries)
    TRY(variables_check(data->pool, data->inputs->notes, ROLE_FEATURES, file, false));
  entry->features.snapshots = file->rows;
  TRY(check_snapshots(file, file->rows, entry->set->draft.nodes, data->inputs->width));
  if (!self->is_series) {
    stretch_add(data->pool, &part->rows, entry->first_row, file->rows);
    return open_targets(data, targets, &like, entry);
  }

  if (!file->collection) return REFUSE("%s: raw values cannot hold a series", file->name);
  TRY(series_check_runs(node, file));
  series_list_runs(data->pool, file, runs == RUNS_BY_FILE, entry->first_row, &part->rows);
  if (entry == self->parts[PART_TRAIN].entries) series_note(data, &self->shape, file, runs);
  return SHALE_OK;
}

static int count_entries(const option *node) { return !node ? 0 : node->kind == OPTION_LIST ? node->count : 1; }

static shale_status allocate_entries(data *data, mesh_part *part, int count) {
  part->entry_count = count;
  part->entries = POOL_NEW(data->pool, mesh_entry, count);
  part->first_rows = POOL_NEW(data->pool, int64_t, count + 1);
  return comm_agree(&data->context->comm, data->pool->status);
}

static shale_status open_part(opening *o, mesh_part *part, const option *node) {
  const int count = count_entries(node);
  if (count == 0 || count > ENTRY_LIMIT)
    return OPTION_REFUSE(node, "%s lists %d meshes; expected 1 to %d", node->key, count, ENTRY_LIMIT);
  TRY(allocate_entries(o->data, part, count));
  const option *item = node->kind == OPTION_LIST ? node->first : node;
  for (int i = 0; i < count; i++, item = item->next) {
    part->entries[i].first_row = part->first_rows[i];
    TRY(open_entry(o, part, item, &part->entries[i]));
    part->first_rows[i + 1] = part->first_rows[i] + part->entries[i].features.snapshots;
  }
  return comm_agree(&o->data->context->comm, o->data->pool->status);
}

static shale_status open_files(opening *o, options *reader) {
  static const char *const of_one_snapshot[] = {"features", "targets", "split"};
  data *data = o->data;
  meshes *self = data->state;
  for (int i = 0; i < COUNT(of_one_snapshot); i++)
    if (option_find(data->node, of_one_snapshot[i]))
      return graph_refuse_mixture(option_find(data->node, of_one_snapshot[i]));
  const option *nodes[PARTS];
  for (part part = 0; part < PARTS; part++) nodes[part] = options_node(reader, part_name(part));
  options_node(reader, "edges");
  options_node(reader, "edge_features");
  self->is_series = data_has_series(data);
  if (self->is_series) self->shape = series_read_shape(data, reader);
  TRY(options_close(reader));

  for (part part = 0; part < PARTS; part++) {
    if (nodes[part] && data->fractions[part] == 0) TRY(open_part(o, &self->parts[part], nodes[part]));
    data->samples[part] = nodes[part] != NULL;
  }
  if (self->is_series) data->inputs->width *= self->shape.history;
  if (variables_in(data->notes, ROLE_FEATURES, &(bool){false}) ||
      variables_in(data->notes, ROLE_TARGETS, &(bool){false}))
    json_put(data->pool, data->notes, "snapshots", json_true());
  return SHALE_OK;
}

static shale_status open_generated(data *data, graph_set *set, options *reader) {
  meshes *self = data->state;
  int64_t snapshots = 0;
  TRY(graph_set_open_generated(data, set, reader, &snapshots));
  self->sets[self->set_count++] = set;
  for (mesh_part *part = self->parts; part < self->parts + PARTS; part++) {
    const int64_t count = part->part == PART_TRAIN ? snapshots : (snapshots + 3) / 4;
    TRY(allocate_entries(data, part, 1));
    *part->entries = (mesh_entry){.set = set, .features = {.snapshots = count}, .targets = {.snapshots = count}};
    part->first_rows[1] = data->samples[part->part] = count;
    stretch_add(data->pool, &part->rows, 0, count);
  }
  return comm_agree(&data->context->comm, data->pool->status);
}

/* The counts of samples wait for the seed, which chooses what is held out. */
shale_status meshes_open(data *data, options *reader) {
  int entries = 1;
  for (part part = 0; part < PARTS; part++) entries += count_entries(option_find(data->node, part_name(part)));
  meshes *self = data->state = POOL_NEW(data->pool, meshes, 1);
  if (self) self->sets = POOL_NEW(data->pool, graph_set *, entries);
  TRY(comm_agree(&data->context->comm, self ? data->pool->status : SHALE_ERROR_MEMORY));
  for (part part = 0; part < PARTS; part++) self->parts[part] = (mesh_part){.data = data, .part = part, .span = 1};

  graph_set *first = NULL;
  TRY(graph_set_begin(data, reader, &first));
  if (option_find(data->node, "generate")) return open_generated(data, first, reader);
  return open_files(&(opening){.data = data, .blank = *first}, reader);
}

const mesh_entry *mesh_part_locate(const mesh_part *part, int64_t item, int64_t *snapshot) {
  const stretch *s = stretch_of_item(&part->rows, item);
  const int64_t row = s->first_row + item - s->first_item;
  const mesh_entry *entry = &part->entries[range_owner(part->first_rows, part->entry_count, row)];
  *snapshot = row - entry->first_row;
  return entry;
}

static shale_status hold_out_snapshots(data *data, stretch_list rows[PARTS]) {
  int64_t counts[PARTS] = {rows[PART_TRAIN].items};
  const int64_t all = counts[PART_TRAIN];
  uint8_t *fates = POOL_NEW(data->pool, uint8_t, all);
  TRY(comm_agree(&data->context->comm, fates ? hold_out_count(data, "snapshots", counts) : SHALE_ERROR_MEMORY));
  TRY(hold_out_choose(data, counts, (held_items){.fates = fates, .count = all, .replicated = true}));
  rows[PART_TRAIN] = (stretch_list){0};
  stretch_add_by_fate(data->pool, rows, fates, all);
  return comm_agree(&data->context->comm, data->pool->status);
}

static shale_status share_rows(data *data) {
  meshes *self = data->state;
  const char *names[PARTS] = {0};
  stretch_list rows[PARTS];
  for (part part = 0; part < PARTS; part++) {
    const mesh_part *own = &self->parts[part];
    rows[part] = own->rows;
    if (self->is_series && own->entry_count > 0) names[part] = own->entries->features.file.source->name;
  }
  if (self->is_series) {
    TRY(series_suit_model(data, &self->shape, data->inputs->width / self->shape.history, names[PART_TRAIN]));
    TRY(series_share_runs(data, &self->shape, names, rows));
  } else if (data_holds_out(data) && self->sets[0]->generator == GENERATE_NOTHING) {
    TRY(hold_out_snapshots(data, rows));
  }

  for (part part = 0; part < PARTS; part++) {
    mesh_part *own = &self->parts[part];
    if (data->fractions[part] > 0) *own = self->parts[PART_TRAIN];
    own->part = part;
    own->rows = rows[part];
    own->span = self->is_series ? series_span(&self->shape, part) : 1;
  }
  return SHALE_OK;
}

shale_status meshes_bind(data *data) {
  meshes *self = data->state;
  TRY(graph_suit_model(data, false));
  TRY(share_rows(data));
  for (mesh_part *part = self->parts; part < self->parts + PARTS; part++) {
    part->snapshots.count = stretch_count_windows(&part->rows, part->span);
    part->snapshots.nodes = 0;
    for (int64_t i = 0; i < part->snapshots.count; i++)
      part->snapshots.nodes +=
          mesh_part_locate(part, stretch_window_start(&part->rows, part->span, i), &(int64_t){0})->set->draft.nodes;
    data->samples[part->part] = part->snapshots.nodes;
    if (part->entry_count > 0 && part->snapshots.count == 0)
      return REFUSE("%s: has no snapshots", part->entries->features.file.source->name);
  }
  data->steps = self->parts[PART_TRAIN].snapshots.count;
  return SHALE_OK;
}
