/* Predictions for a graph in files: a row for each node, or an array like that of the snapshots. */
#include "train/graph_data.h"
#include "train/table.h"

#include <inttypes.h>

static shale_status check_widths(const graph_set *set, const prediction *request) {
  const shale_model *model = request->model;
  bool takes_edges = false;
  if (model->input_count > KINDS || model->output_count > 1)
    return REFUSE("the model has several inputs or outputs of a kind, which only a program can give it");
  for (int i = 0; i < model->input_count; i++) {
    const layer *input = model->inputs[i];
    const source *s = input->kind == KIND_EDGE ? set->edge_columns.source : set->features[0].file.source;
    if (!s)
      return REFUSE("the model takes %" PRId64
                    " features for each edge; give them with --edge-features, or as further columns of the edges",
                    input->width);
    int64_t width = s->columns / (set->series && input->kind != KIND_EDGE ? set->draft.nodes : 1);
    if (width != input->width)
      return REFUSE("%s: it has %" PRId64 " features; the model takes %" PRId64, s->name, width, input->width);
    takes_edges = takes_edges || input->kind == KIND_EDGE;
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
  return taken ? table_match_features(set->pool, notes, features->source->columns, taken, features)
               : SHALE_ERROR_MEMORY;
}

static shale_status open_files(graph_set *set, const prediction *request) {
  if (request->id) return REFUSE("a graph's predictions are in the order of its nodes, and carry no `id` column");
  options notes;
  options_open(&notes, request->model->metadata);
  graph_draft_begin(&set->draft, NULL, set->context, &notes);
  TRY(fault_report(&notes.fault));
  TRY(graph_set_open(set, (named_file){request->edges}, (named_file){request->features, request->text},
                     (named_file){request->edge_features}));
  TRY(check_widths(set, request));
  return comm_agree(&set->context->comm, match_columns(set, request->notes));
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

shale_status graph_data_predict(pool *pool, const prediction *request) {
  shale_model *model = request->model;
  const layer *last = model->outputs[0];
  const layer *of_nodes = model_input_of(model, KIND_SAMPLE), *of_edges = model_input_of(model, KIND_EDGE);
  const shale_dtype dtype = layer_outer_dtype(last);
  graph_set set = {pool, model->context, .generator = GENERATE_NOTHING, .reads_edge_features = of_edges != NULL};
  TRY(open_files(&set, request));
  TRY(graph_set_build(&set, model, of_edges ? layer_outer_dtype(of_edges) : model->dtype, NULL));
  source *file = set.features[0].file.source;
  const int64_t snapshots = set.features[0].snapshots;
  int64_t *starts = POOL_NEW(pool, int64_t, set.context->comm.ranks + 1);
  matrix features = {0}, output, *inputs[KINDS];
  TRY(graph_set_allocate(&set, last->kind == KIND_EDGE, dtype, last->width, 1, &output));
  if (!set.sparse) TRY(graph_set_allocate(&set, false, layer_outer_dtype(of_nodes), of_nodes->width, 1, &features));
  graph_set_inputs(&set, model, &features, inputs);
  /* That spares a copy of the features. */
  for (int i = 0; i < model->input_count; i++) model->inputs[i]->constant = !set.series;

  const bool stacked = set.series && !sink_is_table(request->output);
  const sink_options stack = {dtype, 3, {snapshots, matrix_columns(&output), last->width}};
  sink *sink = NULL;
  TRY(stacked ? sink_open(pool, set.context, request->output, &stack, &sink)
              : prediction_open_sink(pool, request, snapshots * matrix_columns(&output), NULL, 0, &sink));
  for (int64_t snapshot = 0; snapshot < snapshots; snapshot++) {
    if (set.series) TRY(graph_set_read_snapshot(file, snapshot, &features));
    if (!set.series && !set.sparse) TRY(source_read(file, 0, &set.features[0].file.chosen, &features, true));
    TRY(shale_model_predict(model, set.graph, inputs, (matrix *[]){&output}));
    TRY(prediction_doubt(request, &output));
    TRY(stacked ? append_as_row(sink, &output, starts) : sink_append(sink, &output, true));
  }
  return sink_finish(sink);
}
