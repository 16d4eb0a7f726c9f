/* What both kinds of graph data do before they load: their keys, the extents of their files, and their memory. */
#include "data/graph_data.h"
#include "data/table.h"

shale_status graph_set_begin(data *data, options *reader, graph_set **result) {
  graph_set *set = *result = POOL_NEW(data->pool, graph_set, 1);
  TRY(comm_agree(&data->context->comm, set ? SHALE_OK : SHALE_ERROR_MEMORY));
  TRY(data_require_single_ports(data, "a graph's data"));
  set->pool = data->pool;
  set->context = data->context;
  set->reads_edge_features = data->reads_edge_features;
  graph_draft_begin(&set->draft, NULL, data->context, reader);
  set->generator = (generator)options_choice(reader, "generate", GENERATE_NOTHING, "mesh|skewed");
  if (!partition_is_file(set->draft.partition)) return SHALE_OK;
  return comm_agree(&data->context->comm, data_path(data, option_find(data->node, "partition"), &set->owners));
}

shale_status graph_set_open_generated(data *data, graph_set *set, options *reader, int64_t *snapshots) {
  const bool mesh = set->generator == GENERATE_MESH;
  set->generation = data_read_generation(data, reader);
  set->degree = options_real(reader, "degree", mesh ? 6 : 13.7, 0, mesh ? MESH_DEGREE_LIMIT : 1e6);
  *snapshots = mesh ? options_integer(reader, "snapshots", 0, 1, 1 << 20) : 0;
  set->has_snapshots = *snapshots > 0;
  set->draft.undirected = options_flag(reader, "undirected", !set->has_snapshots);
  set->draft.nodes = set->generation.size;
  TRY(options_close(reader));
  if (set->has_snapshots && set->draft.undirected)
    return OPTION_REFUSE(data->node, "generated snapshots have edge features, which cannot go with `undirected`");
  if ((double)set->draft.nodes * (1 + set->degree) * (double)(1 + *snapshots) > 0x1p50)
    return OPTION_REFUSE(data->node, "the generated graph would be past the limit of 2^50 nodes and edges");

  json_put(data->pool, data->notes, "undirected", json_boolean(set->draft.undirected));
  data->inputs->width = set->generation.features;
  data->edges->width = set->has_snapshots ? MESH_DIMENSIONS : 0;
  return SHALE_OK;
}

shale_status graph_set_open_keys(data *data, graph_set *set, graph_keys keys, collection_request like) {
  named_file edges, edge_features = {0};
  TRY(data_name_single_file(data, keys.edges, &edges));
  TRY(data_arrange_file(data, keys.features, &like));
  if (keys.edge_features) TRY(data_name_single_file(data, keys.edge_features, &edge_features));
  TRY(graph_set_open(set, edges, &like, edge_features));
  if (data->inputs->width > 0) return SHALE_OK;

  data->inputs->width = set->features.file.source->columns / (set->has_snapshots ? set->draft.nodes : 1);
  data->edges->width = set->edge_columns.source ? set->edge_columns.source->columns : 0;
  if (!set->has_snapshots) table_note_names(data->pool, data->inputs, "feature_names", &set->features.file);
  port_note_variables(data->pool, data->inputs, set->features.file.source);
  if (!set->edge_columns.source) return SHALE_OK;
  data->edges->files[PART_TRAIN] = &set->edge_columns;
  table_note_names(data->pool, data->edges, "edge_feature_names", &set->edge_columns);
  return SHALE_OK;
}

shale_status graph_refuse_mixture(const option *stray) {
  return OPTION_REFUSE(stray, "a graph has either features, targets and split, or snapshots under train, valid and "
                              "test; this mixes the two");
}

shale_status graph_set_adopt(data *data, graph_set *set) {
  if (set->draft.undirected || !json_is_true(json_object_get(data->notes, "undirected"))) return SHALE_OK;
  if (data->edges->width > 0)
    return OPTION_REFUSE(data->node, "the weights are of an undirected graph, which edge features cannot go with; list "
                                     "each edge both ways, and write `undirected: false`");
  set->draft.undirected = true;
  return SHALE_OK;
}

shale_status graph_suit_model(data *data, bool constant_features) {
  if (data->outputs->end.kind == DOMAIN_EDGES)
    return OPTION_REFUSE(data->outputs->end.options,
                         "the model ends in an edge tensor, but the targets are for nodes; end it with a scatter");
  model_set_constant(data->model, DOMAIN_SAMPLES, constant_features);
  model_set_constant(data->model, DOMAIN_EDGES, true);
  return SHALE_OK;
}

/* The halo is left out, since only the edges could tell its size. */
shale_status graph_set_measure(data *data, const graph_set *set, footprint *training, double *bytes) {
  int64_t edges = set->generator == GENERATE_NOTHING ? set->edges.edges : graph_generated_edges(set);
  edges *= set->draft.undirected ? 2 : 1;
  shale_graph *sketch =
      graph_sketch(data->pool, model_facts_of(data->model).context, data->device, set->draft.nodes, edges);
  TRY(comm_agree(&data->context->comm, sketch ? SHALE_OK : SHALE_ERROR_MEMORY));
  const sparse_features sparse = {.width = data->inputs->width};
  sketch->features = set->sparse ? &sparse : NULL;
  TRY(comm_agree(&data->context->comm, trainer_footprint(data->trainer, sketch, set->draft.nodes, training)));

  enum { NODE_BYTES = 64, EDGE_BYTES = 8, TRANSPOSE_BYTES = 12, SPARSE_ENTRY_BYTES = 48 };
  const double for_an_edge = EDGE_BYTES + (set->draft.undirected ? 0 : TRANSPOSE_BYTES) +
                             (double)dtype_size(data->dtype) * (double)data->edges->width;
  const double entries = set->sparse ? (double)set->features.file.source->entries : 0;
  *bytes = ((double)set->draft.nodes * NODE_BYTES + (double)edges * for_an_edge + entries * SPARSE_ENTRY_BYTES) /
           data->ranks;
  return SHALE_OK;
}
