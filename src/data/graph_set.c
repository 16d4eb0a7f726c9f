/* What training and prediction share: a graph with its features, from files to matrices. */
#include "data/graph_data.h"

#include <inttypes.h>
#include <math.h>

static shale_status open_features(graph_set *set, const named_file *file, source **features) {
  const char *suffix = strrchr(file->path, '.');
  if (!suffix || strcmp(suffix, ".bin") != 0)
    return source_open(set->pool, set->context, file->path, &file->text, features);
  source_warn_of_options(&set->context->comm, file->path, "raw float32", &file->text);
  if (set->edges.nodes >= 0)
    return source_open_raw(set->pool, set->context, file->path, SHALE_F32, set->edges.nodes, features);
  return REFUSE("%s: raw float32 rows need edges that state the node count, as a .lux file does", file->path);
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

shale_status graph_set_open(graph_set *set, named_file edges, named_file features, named_file edge_features) {
  if (edge_features.path && set->draft.undirected)
    return REFUSE(
        "%s: edge_features cannot go with `undirected`, which adds and merges edges; list each edge both ways",
        edge_features.path);
  TRY(edge_file_open(set->pool, set->context, edges.path, &edges.text, &set->edges));
  TRY(open_features(set, &features, &set->features[0].file.source));
  const source *nodes = set->features[0].file.source;
  set->series = nodes->axes == 3;
  set->sparse = nodes->sparse;
  set->features[0].snapshots = set->series ? nodes->rows : 1;
  set->draft.nodes = nodes->shape[set->series];
  if (nodes->rows == 0 || nodes->columns == 0)
    return REFUSE("%s: it holds no features; expected a row for each node", features.path);
  graph_doubt_index(set->features[0].file.source);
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
  if (set->sparse) TRY(graph_read_features(set->graph, set->features[0].file.source));
  if (set->edge_columns.source) {
    TRY(graph_set_allocate(set, true, dtype, set->edge_columns.source->columns, 1, &set->edge_features));
    set->edge_columns.chosen.finite = true;
    return source_read(set->edge_columns.source, 0, &set->edge_columns.chosen, &set->edge_features, true);
  }
  if (set->generator == GENERATE_NOTHING || !set->series) return SHALE_OK;
  TRY(graph_set_allocate(set, true, dtype, MESH_DIMENSIONS, 1, &set->edge_features));
  graph_generate_edge_features(set);
  return SHALE_OK;
}

static shale_status read_snapshot(source *source, int64_t snapshot, block to, int64_t first) {
  TRY(source_read_range(source, snapshot, 1, first * to.rows, block_entries(to), to.dtype, block_data(to)));
  for (int64_t j = 0; j < to.columns; j++)
    for (int64_t i = 0; i < to.rows; i++)
      if (!isfinite(block_get(to, i, j)))
        return REFUSE("%s: the value at [%" PRId64 ", %" PRId64 ", %" PRId64 "] is %g; expected a finite number",
                      source->name, snapshot, first + j, i, block_get(to, i, j));
  return SHALE_OK;
}

shale_status graph_set_read_snapshot(source *source, int64_t snapshot, const matrix *to) {
  comm *comm = &to->context->comm;
  return comm_agree(comm, read_snapshot(source, snapshot, to->local, to->layout.columns.starts[comm->rank]));
}

matrix field_snapshot(const graph_set *set, const field *field, int64_t snapshot) {
  matrix result = field->values;
  int64_t count = result.local.columns / field->snapshots;
  result.layout.columns = graph_given_columns(set->graph, false);
  result.local = block_columns(result.local, snapshot * count, count);
  return result;
}

void graph_set_inputs(graph_set *set, const shale_model *model, matrix *features, matrix **inputs) {
  for (int i = 0; i < shale_model_input_count(model); i++)
    inputs[i] = model_input_facts(model, i).kind == DOMAIN_EDGES ? &set->edge_features : set->sparse ? NULL : features;
}
