/* What training and prediction share: a graph with its features, from files to matrices. */
#include "data/graph_data.h"
#include "io/field_file.h"

#include <inttypes.h>
#include <math.h>

static shale_status open_features(graph_set *set, const collection_request *file, source **features) {
  const char *typed = file->paths[0], *suffix = strrchr(typed, '.');
  if (!suffix || strcmp(suffix, ".bin") != 0 || file->path_count > 1)
    return collection_open(set->pool, set->context, file, features);

  const char *path = pool_format(set->pool, "%s%s", *typed == '/' ? "" : or_empty(file->folder), typed);
  TRY(comm_agree(&set->context->comm, path ? SHALE_OK : SHALE_ERROR_MEMORY));
  source_warn_of_options(&set->context->comm, path, "raw float32", &file->text);
  if (set->edges.nodes >= 0)
    return source_open_raw(set->pool, set->context, path, SHALE_F32, set->edges.nodes, features);
  return REFUSE("%s: raw float32 rows need edges that state the node count, as a .lux file does", path);
}

int64_t graph_snapshot_nodes(const source *file) {
  return file->shape[file->axes == 3 && source_order(file, ORDER_CHANNELS_LAST) == ORDER_CHANNELS_FIRST ? 2 : 1];
}

/* The values in the file of edges are their features, if the model reads any and nothing stands in the way. */
static void take_edge_values(graph_set *set, bool has_features) {
  edge_file *edges = &set->edges;
  if (!edges->values) return;
  if (has_features)
    edge_file_pass_over_values(edges, "edge features are given too");
  else if (set->draft.undirected)
    edge_file_pass_over_values(edges, "`undirected` adds and merges edges; to use them, list each edge both ways");
  else if (edges->source->mirrored)
    edge_file_pass_over_values(edges, "the matrix is symmetric; to use them, list each edge both ways");
  else if (!set->reads_edge_features)
    edge_file_pass_over_values(edges, "no layer reads edge_input");
  else
    set->edge_columns.source = edges->values;
}

void graph_doubt_index(source *file) {
  enum { ROWS = 256 };
  static const int64_t column = SOURCE_INDEX_COLUMN;
  int64_t index[ROWS], rows = MIN(file->rows, ROWS), rising = 1;
  if (!file->has_index || source_read_local(file, 0, rows, &(selection){&column, 1}, SHALE_I64, index) != SHALE_OK)
    return;
  while (rising < rows && index[rising] > index[rising - 1]) rising++;
  if (rising < rows)
    SOURCE_WARN(file, "%s: the rows are taken for the nodes in order, though their index is not; sort them by it",
                file->name);
}

shale_status graph_set_open(graph_set *set, named_file edges, const collection_request *features,
                            named_file edge_features) {
  if (edge_features.path && set->draft.undirected)
    return REFUSE(
        "%s: edge_features cannot go with `undirected`, which adds and merges edges; list each edge both ways",
        edge_features.path);
  TRY(edge_file_open(set->pool, set->context, edges.path, &edges.text, &set->edges));
  TRY(open_features(set, features, &set->features.file.source));
  source *nodes = set->features.file.source;
  set->has_snapshots |= nodes->axes == 3;
  set->sparse = nodes->sparse;
  set->features.snapshots = set->has_snapshots ? nodes->rows : 1;
  set->draft.nodes = set->has_snapshots ? graph_snapshot_nodes(nodes) : nodes->shape[0];
  if (nodes->rows == 0 || nodes->columns == 0)
    return REFUSE("%s: it holds no features; expected a row for each node", nodes->name);
  graph_doubt_index(nodes);
  take_edge_values(set, edge_features.path);
  if (!edge_features.path) return SHALE_OK;
  if (set->edges.source && set->edges.source->mirrored)
    return REFUSE("%s: edge_features cannot go with a symmetric matrix; list each edge both ways", edges.path);
  TRY(source_open(set->pool, set->context, edge_features.path, &edge_features.text, &set->edge_columns.source));
  if (set->edge_columns.source->rows == set->edges.edges) return SHALE_OK;
  return REFUSE("%s: it has %" PRId64 " rows; expected one for each of the %" PRId64 " edges in %s", edge_features.path,
                set->edge_columns.source->rows, set->edges.edges, edges.path);
}

shale_status graph_set_draft(graph_set *set, pool *work) {
  set->draft.pool = work;
  if (set->generator == GENERATE_NOTHING) return edge_file_read(&set->edges, &set->draft);
  return comm_agree(&set->context->comm, graph_generate_edges(set));
}

shale_status graph_set_allocate(const graph_set *set, bool edges, shale_dtype dtype, int64_t rows, int64_t times,
                                matrix *result) {
  comm *comm = &set->context->comm;
  const rule given = graph_given_columns(set->graph, edges);
  int64_t *starts = POOL_NEW(set->pool, int64_t, comm->ranks + 1);
  for (int rank = 0; starts && rank <= comm->ranks; rank++) starts[rank] = times * given.starts[rank];
  if (starts)
    *result = matrix_allocate(set->pool, set->context, &set->context->cpu, dtype,
                              (distribution){rule_whole(rows), rule_ranges(comm, OVER_ALL, starts)});
  return comm_agree(comm, starts ? set->pool->status : SHALE_ERROR_MEMORY);
}

shale_status graph_set_find_grid(const graph_set *set, bool edges, const grid **result) {
  comm *comm = &set->context->comm;
  const rule given = graph_given_columns(set->graph, edges);
  box *boxes = POOL_NEW(set->pool, box, comm->ranks);
  for (int rank = 0; boxes && rank < comm->ranks; rank++)
    boxes[rank] = (box){.first = {0, 0, given.starts[rank]}, .count = {1, 1, rule_count(&given, rank)}};
  grid made = {.context = set->context,
               .shape = grid_shape_of(1, &given.length),
               .groups = 1,
               .parts = comm->ranks,
               .part = comm->rank,
               .base = {1, 1, given.length},
               .boxes = boxes};
  if (boxes) grid_seal(&made);
  *result = pool_copy(set->pool, &made, 1, sizeof made);
  return comm_agree(comm, set->pool->status);
}

static void destroy_graph(void *owner, void *graph) { shale_graph_destroy(graph); }

static shale_status build(graph_set *set, pool *work, uint64_t *hash) {
  graph_draft *draft = &set->draft;
  TRY(graph_set_draft(set, work));
  for (int64_t e = 0; hash && e < draft->edge_count; e++)
    *hash += id_hash((int64_t)(id_hash(draft->edges[e].source + 1) + (uint64_t)draft->edges[e].target));
  if (set->owners) TRY(graph_read_owners(draft, set->owners));
  TRY(graph_build(draft, &set->graph));
  return comm_agree(&set->context->comm,
                    pool_defer(set->pool, destroy_graph, NULL, set->graph) ? SHALE_OK : SHALE_ERROR_MEMORY);
}

shale_status graph_set_build(graph_set *set, const shale_model *model, shale_dtype dtype, uint64_t *hash) {
  pool work = {0};
  set->draft.device = model_facts_of(model).device;
  shale_status status = build(set, &work, hash);
  pool_release(&work);
  set->draft.pool = NULL;
  TRY(status);
  if (set->has_snapshots) TRY(graph_set_find_grid(set, false, &set->node_grid));
  if (set->sparse) TRY(graph_read_features(set->graph, set->features.file.source));
  if (set->edge_columns.source) {
    TRY(graph_set_allocate(set, true, dtype, set->edge_columns.source->columns, 1, &set->edge_features));
    set->edge_columns.chosen.finite = true;
    return source_read(set->edge_columns.source, 0, &set->edge_columns.chosen, &set->edge_features, true);
  }
  if (set->generator == GENERATE_NOTHING || !set->has_snapshots) return SHALE_OK;
  TRY(graph_set_allocate(set, true, dtype, MESH_DIMENSIONS, 1, &set->edge_features));
  graph_generate_edge_features(set);
  return SHALE_OK;
}

static shale_status read_snapshot(const grid *nodes, source *source, int64_t snapshot, block to) {
  TRY(source_read_box(source, ORDER_CHANNELS_LAST,
                      (box_samples){.grid = nodes, .cells = to, .rows = {.first = snapshot, .count = 1}}));
  int64_t feature = 0;
  const int64_t node = field_find_infinite(&(matrix){.local = to}, NULL, &feature);
  if (node < 0) return SHALE_OK;
  return REFUSE("%s: the value at [%" PRId64 ", %" PRId64 ", %" PRId64 "] is %g; expected a finite number",
                source->name, snapshot, grid_own_box(nodes).first[GRID_AXES - 1] + node, feature,
                block_get(to, feature, node));
}

shale_status graph_set_read_snapshot(const graph_set *set, source *source, int64_t snapshot, block to) {
  return comm_agree(&set->context->comm, read_snapshot(set->node_grid, source, snapshot, to));
}

matrix graph_set_snapshot(const graph_set *set, const node_values *values, int64_t snapshot) {
  matrix result = values->values;
  int64_t count = result.local.columns / values->snapshots;
  result.layout.columns = graph_given_columns(set->graph, false);
  result.local = block_columns(result.local, snapshot * count, count);
  return result;
}

void graph_set_inputs(graph_set *set, const shale_model *model, matrix *features, matrix **inputs) {
  for (int i = 0; i < shale_model_input_count(model); i++)
    inputs[i] = model_input_facts(model, i).kind == DOMAIN_EDGES ? &set->edge_features : set->sparse ? NULL : features;
}

dataset graph_set_dataset(graph_set *set, const shale_model *model, matrix features, matrix targets) {
  set->given_features = features;
  set->given_targets = targets;
  set->targets_handle = &set->given_targets;
  graph_set_inputs(set, model, &set->given_features, set->inputs);
  return (dataset){.graph = set->graph, .inputs = set->inputs, .targets = &set->targets_handle};
}

shale_status graph_infer(const data *data, const dataset *samples, double *norm) {
  const distribution layout = {.rows = rule_whole(data->outputs->end.width),
                               .columns = graph_columns(samples->graph, false)};
  matrix *output = NULL;
  double own = 0;
  shale_status status =
      comm_agree(&data->context->comm, matrix_create(data->context, data->device, data->dtype, layout, &output));
  if (status == SHALE_OK) status = shale_model_predict(data->model, samples->graph, samples->inputs, &output);
  if (status == SHALE_OK) status = shale_matrix_reduce(output, SHALE_NORM_2, &own);
  shale_matrix_destroy(output);
  *norm = hypot(*norm, own);
  return status;
}
