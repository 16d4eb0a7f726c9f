/* The keys of a graph job's data, and the extents of its files. */
#include "data/graph_data.h"
#include "data/table.h"

#include <inttypes.h>
#include <strings.h>

static shale_status open_generated(data *data, graph_set *set, options *reader) {
  const bool mesh = set->generator == GENERATE_MESH;
  set->generation = data_read_generation(data, reader);
  set->degree = options_real(reader, "degree", mesh ? 6 : 13.7, 0, mesh ? MESH_DEGREE_LIMIT : 1e6);
  int64_t snapshots = mesh ? options_integer(reader, "snapshots", 0, 1, 1 << 20) : 0, nodes = set->generation.size;
  set->series = snapshots > 0;
  set->draft.undirected = options_flag(reader, "undirected", !set->series);
  set->draft.nodes = nodes;
  TRY(options_close(reader));
  if (set->series && set->draft.undirected)
    return OPTION_REFUSE(data->node, "generated snapshots have edge features, which cannot go with `undirected`");
  if ((double)nodes * (1 + set->degree) * (double)(1 + snapshots) > 0x1p50)
    return OPTION_REFUSE(data->node, "the generated graph would be past the limit of 2^50 nodes and edges");
  json_put(data->pool, data->notes, "undirected", json_boolean(set->draft.undirected));
  data->inputs->width = set->generation.features;
  data->edges->width = set->series ? MESH_DIMENSIONS : 0;
  for (int part = 0; part < PARTS; part++) {
    int64_t count = !set->series ? part == PART_TRAIN : part == PART_TRAIN ? snapshots : (snapshots + 3) / 4;
    set->features[part].snapshots = set->targets[part].snapshots = count;
    data->samples[part] = set->series ? count * nodes : graph_generated_share(nodes, part);
  }
  return SHALE_OK;
}

static shale_status open_graph(data *data, graph_set *set, const option *features) {
  const option *edge_features = option_find(data->node, "edge_features");
  named_file files[3] = {0};
  TRY(data_name_file(data, option_find(data->node, "edges"), &files[0]));
  TRY(data_name_file(data, features, &files[1]));
  if (edge_features) TRY(data_name_file(data, edge_features, &files[2]));
  TRY(graph_set_open(set, files[0], files[1], files[2]));
  data->inputs->width = set->features[0].file.source->columns / (set->series ? set->draft.nodes : 1);
  data->edges->width = set->edge_columns.source ? set->edge_columns.source->columns : 0;
  table_note_names(data->pool, data->inputs, "feature_names", &set->features[0].file);
  if (!set->edge_columns.source) return SHALE_OK;
  data->edges->files[PART_TRAIN] = &set->edge_columns;
  table_note_names(data->pool, data->edges, "edge_feature_names", &set->edge_columns);
  return SHALE_OK;
}

const char *graph_data_normalization(const data *data) {
  options reader;
  options_open(&reader, data_scaling_of(data, data->inputs));
  return options_text(&reader, "type", reader.map ? "" : "none");
}

static shale_status open_split_graph(data *data, graph_set *set) {
  TRY(open_graph(data, set, option_find(data->node, "features")));
  if (set->series)
    return REFUSE("%s: it has three axes; give snapshots as `train: {features: FILE, targets: FILE}`",
                  set->features[0].file.source->name);
  /* Centring would fill in the zeros. */
  const char *method = graph_data_normalization(data);
  if (!*method || strcasecmp(method, "standard") == 0) set->sparse = false;
  columns *targets = &set->targets[0].file;
  set->targets[0].snapshots = 1;
  TRY(data_open_source(data, option_find(data->node, "targets"), &(source_options){.expected_rows = set->draft.nodes},
                       &targets->source));
  if (targets->source->rows != set->draft.nodes)
    return REFUSE("%s: it has %" PRId64 " rows; expected one for each of the %" PRId64 " nodes in %s",
                  targets->source->name, targets->source->rows, set->draft.nodes, set->features[0].file.source->name);
  graph_doubt_index(targets->source);
  table_note_names(data->pool, data->outputs, "target_names", targets);
  TRY(data_open_targets(data, data->outputs, targets));
  data->inputs->files[PART_TRAIN] = &set->features[0].file;
  data->outputs->files[PART_TRAIN] = targets;
  TRY(graph_split_open(data, set, option_find(data->node, "split")));
  if (data->samples[PART_TRAIN] == 0)
    return REFUSE("%s: no node is for training", (set->split ? set->split : set->split_lists[PART_TRAIN])->name);
  for (part part = 0; part < PARTS; part++)
    if (data->fractions[part] > 0 && data->samples[part] > 0)
      return OPTION_REFUSE(option_find(data->node, part_name(part)),
                           "%s has a fraction, but split has nodes for it too", part_name(part));
  return hold_out_count(data, "nodes", data->samples);
}

static shale_status check_series(const source *s, int64_t snapshots, int64_t nodes, const source *like) {
  if ((s->axes == 2 || s->axes == 3) && !s->sparse && s->rows == snapshots && s->shape[1] == nodes &&
      s->columns == like->columns)
    return SHALE_OK;
  return REFUSE("%s: the shape is %s; expected [snapshots, nodes, features] = [%" PRId64 ", %" PRId64 ", %" PRId64 "]",
                s->name, shape_phrase(s->axes, s->shape).text, snapshots, nodes, MAX(like->columns / nodes, 1));
}

static shale_status open_series(data *data, graph_set *set, part part, const option *node) {
  options reader;
  options_open(&reader, node);
  options_require(&reader, "features");
  options_require(&reader, "targets");
  const option *features = port_value(data->inputs, options_node(&reader, "features"));
  const option *targets = port_value(data->outputs, options_node(&reader, "targets"));
  TRY(options_close(&reader));
  if (!features || !targets) return OPTION_REFUSE(node, "%s names another input or output than train does", node->key);
  source **x = &set->features[part].file.source, **y = &set->targets[part].file.source;
  TRY(part == PART_TRAIN ? open_graph(data, set, features) : data_open_source(data, features, NULL, x));
  if (!set->series)
    return REFUSE("%s: the shape is %s; expected [snapshots, nodes, features]", (*x)->name,
                  shape_phrase((*x)->axes, (*x)->shape).text);
  TRY(data_open_source(data, targets, NULL, y));
  int64_t snapshots = set->features[part].snapshots = set->targets[part].snapshots = (*x)->rows;
  data->samples[part] = snapshots * set->draft.nodes;
  TRY(check_series(*x, snapshots, set->draft.nodes, set->features[0].file.source));
  return check_series(*y, snapshots, set->draft.nodes, set->targets[0].file.source);
}

static shale_status open_all_series(data *data, graph_set *set) {
  for (part part = 0; part < PARTS; part++) {
    const option *node = option_find(data->node, part_name(part));
    if (node && data->fractions[part] == 0) TRY(open_series(data, set, part, node));
  }
  int64_t counts[PARTS];
  for (part part = 0; part < PARTS; part++) counts[part] = set->features[part].snapshots;
  TRY(hold_out_count(data, "snapshots", counts));
  for (part part = 0; part < PARTS; part++) {
    if (data->fractions[part] > 0) {
      set->features[part] = set->features[PART_TRAIN];
      set->targets[part] = set->targets[PART_TRAIN];
    }
    set->features[part].snapshots = set->targets[part].snapshots = counts[part];
    data->samples[part] = counts[part] * set->draft.nodes;
  }
  return SHALE_OK;
}

static shale_status open_files(data *data, graph_set *set, options *reader) {
  static const char *const of_one_snapshot[] = {"features", "targets", "split"};
  const bool series = option_find(data->node, "train");
  const option *stray = NULL;
  options_require(reader, "edges");
  options_node(reader, "edge_features");
  for (int i = 0; i < COUNT(of_one_snapshot); i++) {
    const option *node = options_node(reader, of_one_snapshot[i]);
    if (series && !stray) stray = node;
  }
  for (part part = 0; part < PARTS; part++) {
    const option *node = options_node(reader, part_name(part));
    if (!series && !stray && data->fractions[part] == 0) stray = node;
  }
  if (stray)
    return OPTION_REFUSE(stray, "a graph has either features, targets and split, or snapshots under train, valid and "
                                "test; this mixes the two");
  if (!series) {
    options_require(reader, "features");
    options_require(reader, "targets");
    if (!data_holds_out(data)) options_require(reader, "split");
  }
  TRY(options_close(reader));
  return series ? open_all_series(data, set) : open_split_graph(data, set);
}

shale_status graph_data_open(data *data, options *reader) {
  graph_set *set = data->state = POOL_NEW(data->pool, graph_set, 1);
  TRY(comm_agree(&data->context->comm, set ? SHALE_OK : SHALE_ERROR_MEMORY));
  TRY(data_require_single_ports(data, "a graph's data"));
  set->pool = data->pool;
  set->context = data->context;
  set->reads_edge_features = data->reads_edge_features;
  graph_draft_begin(&set->draft, NULL, data->context, reader);
  set->generator = (generator)options_choice(reader, "generate", GENERATE_NOTHING, "mesh|skewed");
  TRY(option_find(data->node, "generate") ? open_generated(data, set, reader) : open_files(data, set, reader));
  data->steps = set->features[PART_TRAIN].snapshots;
  if (!partition_is_file(set->draft.partition)) return SHALE_OK;
  return data_path(data, option_find(data->node, "partition"), &set->owners);
}

shale_status graph_data_adopt(data *data) {
  graph_set *set = data->state;
  if (set->draft.undirected || !json_is_true(json_object_get(data->notes, "undirected"))) return SHALE_OK;
  if (data->edges->width > 0)
    return OPTION_REFUSE(data->node, "the weights are of an undirected graph, which edge features cannot go with; list "
                                     "each edge both ways, and write `undirected: false`");
  set->draft.undirected = true;
  return SHALE_OK;
}
