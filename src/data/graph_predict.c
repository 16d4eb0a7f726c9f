/* Predictions for a graph in files: a row for each node, or an array like that of the snapshots. */
#include "data/graph_data.h"
#include "data/prediction.h"
#include "data/table.h"

#include <inttypes.h>

static shale_status check_widths(const graph_set *set, const prediction *request) {
  bool takes_edges = false;
  for (int i = 0; i < request->input_count; i++) {
    const end_facts *input = &request->inputs[i].end;
    const source *s = input->kind == DOMAIN_EDGES ? set->edge_columns.source : set->features[0].file.source;
    if (!s)
      return REFUSE("the model takes %" PRId64
                    " features for each edge; give them with --edge-features, or as further columns of the edges",
                    input->width);
    int64_t width = s->columns / (set->series && input->kind != DOMAIN_EDGES ? set->draft.nodes : 1);
    if (width != input->width)
      return REFUSE("%s: it has %" PRId64 " features; the model takes %" PRId64, s->name, width, input->width);
    takes_edges = takes_edges || input->kind == DOMAIN_EDGES;
  }
  if (set->edge_columns.source && !takes_edges)
    return REFUSE("%s: the model takes no edge features", set->edge_columns.source->name);
  return SHALE_OK;
}

static shale_status match_columns(graph_set *set, const json_t *notes) {
  columns *features = &set->features[0].file;
  features->chosen.finite = true;
  if (set->edge_columns.source)
    TRY(table_match_names(set->pool, notes, "edge_feature_names", "feature", 2, &set->edge_columns));
  if (!source_names(features->source)) return SHALE_OK;
  const bool *taken = POOL_NEW(set->pool, bool, features->source->columns);
  return taken ? table_match_features(set->pool, notes, features->source->columns, taken, false, features)
               : SHALE_ERROR_MEMORY;
}

static shale_status open_files(graph_set *set, const prediction *request, const end_file *nodes) {
  if (request->id) return REFUSE("a graph's predictions are in the order of its nodes, and carry no `id` column");
  options notes;
  options_open(&notes, nodes->keys);
  graph_draft_begin(&set->draft, NULL, set->context, &notes);
  TRY(fault_report(&notes.fault));
  named_file features = {.path = nodes->path, .text = request->text};
  features.text.known_names = table_words_of(set->pool, json_object_get(nodes->notes, "feature_names"));
  TRY(comm_agree(&set->context->comm, set->pool->status));
  TRY(graph_set_open(set, (named_file){.path = request->edges}, features,
                     (named_file){.path = request->edge_features}));
  TRY(check_widths(set, request));
  return comm_agree(&set->context->comm, match_columns(set, nodes->notes));
}

/* A snapshot's predictions as one row of the file. */
static shale_status append_as_row(sink *sink, const matrix *output, int64_t *starts) {
  const comm *comm = &output->context->comm;
  for (int rank = 0; rank <= comm->ranks; rank++)
    starts[rank] = output->layout.columns.starts[rank] * matrix_rows(output);
  matrix flat = *output;
  flat.layout = (distribution){rule_ranges(comm, OVER_ALL, starts), rule_whole(1)};
  flat.local = block_reshape(output->local, block_entries(output->local), 1);
  return sink_append(sink, &flat, true);
}

shale_status graph_predict(pool *pool, const prediction *request) {
  shale_model *model = request->model;
  const end_facts of_edges = model_input_on(model, DOMAIN_EDGES);
  if (request->input_count != 1 + (of_edges.layer != NULL) || request->output_count > 1)
    return REFUSE("the model has %d inputs and %d outputs; to predict on a graph from files it must have an input for "
                  "the nodes, at most one for the edges, and one output",
                  request->input_count, request->output_count);
  const end_file *nodes = &request->inputs[request->inputs->end.kind == DOMAIN_EDGES], *last = request->outputs;
  const shale_dtype dtype = end_dtype(last->end.layer);
  graph_set set = {.pool = pool,
                   .context = request->context,
                   .generator = GENERATE_NOTHING,
                   .reads_edge_features = of_edges.layer != NULL};
  TRY(open_files(&set, request, nodes));
  TRY(graph_set_build(&set, model, of_edges.layer ? end_dtype(of_edges.layer) : dtype, NULL));

  source *file = set.features[0].file.source;
  const int64_t snapshots = set.features[0].snapshots;
  int64_t *starts = POOL_NEW(pool, int64_t, set.context->comm.ranks + 1);
  matrix features = {0}, output, *inputs[DOMAIN_KINDS];
  TRY(graph_set_allocate(&set, last->end.kind == DOMAIN_EDGES, dtype, last->end.width, 1, &output));
  if (!set.sparse) TRY(graph_set_allocate(&set, false, end_dtype(nodes->end.layer), nodes->end.width, 1, &features));
  graph_set_inputs(&set, model, &features, inputs);
  /* That spares a copy of the features. */
  for (domain_kind kind = 0; kind < DOMAIN_KINDS; kind++) model_set_constant(model, kind, !set.series);

  const bool stacked = set.series && !sink_is_table(last->path);
  const sink_options stack = {
      .dtype = dtype, .axes = 3, .shape = {snapshots, matrix_columns(&output), last->end.width}};
  sink *sink = NULL;
  TRY(stacked ? sink_open(pool, set.context, last->path, &stack, &sink)
              : prediction_open_sink(pool, request, last, snapshots * matrix_columns(&output), (grid_shape){0},
                                     (columns){0}, &sink));
  for (int64_t snapshot = 0; snapshot < snapshots; snapshot++) {
    if (set.series) TRY(graph_set_read_snapshot(file, snapshot, &features));
    if (!set.series && !set.sparse) TRY(source_read(file, 0, &set.features[0].file.chosen, &features, true));
    TRY(shale_model_predict(model, set.graph, inputs, (matrix *[]){&output}));
    TRY(prediction_finish(last, &output));
    TRY(stacked ? append_as_row(sink, &output, starts) : sink_append(sink, &output, true));
  }
  return sink_finish(sink);
}
