/* Predictions for a graph in files: a row for each node, or an array like that of the snapshots. */
#include "data/graph_data.h"
#include "data/prediction.h"
#include "data/table.h"

#include <inttypes.h>

static shale_status check_widths(const graph_set *set, const prediction *request, int history) {
  bool takes_edges = false;
  for (int i = 0; i < request->input_count; i++) {
    const end_facts *input = &request->inputs[i].end;
    const source *s = input->kind == DOMAIN_EDGES ? set->edge_columns.source : set->features.file.source;
    if (!s)
      return REFUSE("the model takes %" PRId64
                    " features for each edge; give them with --edge-features, or as further columns of the edges",
                    input->width);
    int64_t width = s->columns / (set->has_snapshots && input->kind != DOMAIN_EDGES ? set->draft.nodes : 1);
    if (width * (input->kind == DOMAIN_EDGES ? 1 : history) != input->width)
      return REFUSE("%s: it has %" PRId64 " features; the model takes %" PRId64, s->name, width, input->width);
    takes_edges = takes_edges || input->kind == DOMAIN_EDGES;
  }
  if (set->edge_columns.source && !takes_edges)
    return REFUSE("%s: the model takes no edge features", set->edge_columns.source->name);
  return SHALE_OK;
}

static shale_status match_columns(graph_set *set, const json_t *notes) {
  columns *features = &set->features.file;
  features->chosen.finite = true;
  if (set->edge_columns.source)
    TRY(table_match_names(set->pool, notes, "edge_feature_names", "feature", 2, &set->edge_columns));
  if (!source_names(features->source)) return SHALE_OK;
  const bool *taken = POOL_NEW(set->pool, bool, features->source->columns);
  return taken ? table_match_features(set->pool, notes, features->source->columns, taken, false, features)
               : SHALE_ERROR_MEMORY;
}

/* What a prediction keeps. */
typedef struct {
  const prediction *request;
  const end_file *nodes;
  graph_set set;
  input_windows windows;
  matrix features, output, *inputs[DOMAIN_KINDS];
  const grid *output_grid; /* if the file has an axis of snapshots or of steps */
  sink *sink;
} work;

/* A model that was trained on a series also takes one, in place of its windows. */
static shale_status name_features(pool *pool, work *w, collection_request *file) {
  const prediction *request = w->request;
  source *trial = NULL;
  TRY(prediction_name_input(pool, request, w->nodes, file));
  if (json_object_get(w->nodes->notes, "snapshots")) {
    file->flat = false;
    file->grid_axes = 1;
    file->channels_last = true;
  }
  w->windows.history = 1;
  if (prediction_history(request) == 0) return SHALE_OK;

  TRY(collection_open(pool, request->context, file, &trial));
  const bool listed = trial->collection->listed;
  const bool is_input = trial->axes <= 3 && trial->shape[MAX(trial->axes - 1, 0)] == w->nodes->end.width;
  w->set.has_snapshots = w->windows.is_series = listed || (!is_input && trial->axes > prediction_state_axes(request));
  file->has_runs = w->windows.is_series && !listed && prediction_has_runs(request, trial);
  if (w->windows.is_series) w->windows.history = prediction_history(request);
  return SHALE_OK;
}

static shale_status open_files(pool *pool, work *w) {
  const prediction *request = w->request;
  graph_set *set = &w->set;
  if (request->id) return REFUSE("a graph's predictions are in the order of its nodes, and carry no `id` column");
  options notes;
  collection_request features;
  options_open(&notes, w->nodes->keys);
  graph_draft_begin(&set->draft, NULL, set->context, &notes);
  TRY(fault_report(&notes.fault));
  TRY(name_features(pool, w, &features));
  TRY(graph_set_open(set, (named_file){.path = request->edges}, &features,
                     (named_file){.path = request->edge_features}));
  TRY(prediction_check_input(pool, request, w->nodes, set->features.file.source));
  TRY(check_widths(set, request, w->windows.history));
  TRY(comm_agree(&set->context->comm, match_columns(set, w->nodes->notes)));

  if (set->has_snapshots) return prediction_list_windows(pool, request, set->features.file.source, &w->windows);
  stretch_add(pool, &w->windows.runs, 0, 1);
  return comm_agree(&set->context->comm, pool->status);
}

/* A table has a row for each node, at one snapshot and step after another. */
static shale_status open_sink(pool *pool, work *w) {
  const prediction *request = w->request;
  const graph_set *set = &w->set;
  const end_file *output = request->outputs;
  const int64_t samples = stretch_count_windows(&w->windows.runs, w->windows.history), steps = MAX(request->steps, 1);
  sink_contents contents = {.rows = samples * steps * matrix_columns(&w->output)};
  const bool on_nodes = output->end.kind != DOMAIN_EDGES;
  if (!set->has_snapshots && request->steps == 0 && on_nodes) contents.origin = set->features.file.source;
  if ((!set->has_snapshots && request->steps == 0) || sink_is_table(output->path))
    return prediction_open_sink(pool, request, output, &contents, &w->sink);

  TRY(graph_set_find_grid(set, !on_nodes, &w->output_grid));
  contents = (sink_contents){.rows = steps, .grid = w->output_grid->shape, .order = ORDER_CHANNELS_LAST};
  if (set->has_snapshots) {
    contents.rows = samples;
    contents.steps = request->steps;
    contents.origin = set->features.file.source;
    contents.origin_grid = set->node_grid->shape;
    contents.origin_order = ORDER_CHANNELS_LAST;
    contents.skipped = w->windows.history - 1;
  }
  return prediction_open_sink(pool, request, output, &contents, &w->sink);
}

static shale_status write_output(const work *w) {
  matrix cells = w->output;
  TRY(prediction_finish(w->request->outputs, &cells));
  if (!w->output_grid) return sink_append(w->sink, &cells, true);
  if (matrix_columns(&cells) > 0) {
    cells.grid = w->output_grid;
    return sink_append_field(w->sink, &cells, ORDER_CHANNELS_LAST);
  }

  const matrix no_edges = matrix_describe(cells.context, cells.device, cells.local.dtype,
                                          (distribution){.rows = rule_whole(0), .columns = rule_whole(1)});
  return sink_append(w->sink, &no_edges, true);
}

static shale_status predict_sample(work *w, int64_t first_row) {
  const graph_set *set = &w->set;
  source *file = set->features.file.source;
  const block features = w->features.local;
  const int64_t width = features.rows / w->windows.history;
  for (int level = 0; set->has_snapshots && level < w->windows.history; level++)
    TRY(graph_set_read_snapshot(set, file, first_row + level,
                                block_part(features, level * width, width, 0, features.columns)));
  if (!set->has_snapshots && !set->sparse) TRY(source_read(file, 0, &set->features.file.chosen, &w->features, true));

  for (int step = 0; step < MAX(w->request->steps, 1); step++) {
    if (step > 0) prediction_feed_back(w->request, &w->output, &w->features);
    TRY(shale_model_predict(w->request->model, set->graph, w->inputs, (matrix *[]){&w->output}));
    TRY(write_output(w));
  }
  return SHALE_OK;
}

shale_status graph_predict(pool *pool, const prediction *request) {
  shale_model *model = request->model;
  const end_facts of_edges = model_input_on(model, DOMAIN_EDGES), *last = &request->outputs->end;
  if (request->input_count != 1 + (of_edges.layer != NULL) || request->output_count > 1)
    return REFUSE("the model has %d inputs and %d outputs; to predict on a graph from files it must have an input for "
                  "the nodes, at most one for the edges, and one output",
                  request->input_count, request->output_count);
  work w = {.request = request,
            .nodes = &request->inputs[request->inputs->end.kind == DOMAIN_EDGES],
            .set = {.pool = pool,
                    .context = request->context,
                    .generator = GENERATE_NOTHING,
                    .reads_edge_features = of_edges.layer != NULL}};
  graph_set *set = &w.set;
  TRY(prediction_check_steps(request, w.nodes));
  TRY(open_files(pool, &w));
  set->sparse &= request->steps == 0;
  TRY(graph_set_build(set, model, end_dtype(of_edges.layer ? of_edges.layer : last->layer), NULL));

  TRY(graph_set_allocate(set, last->kind == DOMAIN_EDGES, end_dtype(last->layer), last->width, 1, &w.output));
  if (!set->sparse)
    TRY(graph_set_allocate(set, false, end_dtype(w.nodes->end.layer), w.nodes->end.width, 1, &w.features));
  graph_set_inputs(set, model, &w.features, w.inputs);
  /* That spares a copy of the features. */
  for (domain_kind kind = 0; kind < DOMAIN_KINDS; kind++)
    model_set_constant(model, kind, !set->has_snapshots && request->steps == 0);

  TRY(open_sink(pool, &w));
  const stretch_list *runs = &w.windows.runs;
  for (const stretch *run = runs->stretches; run < runs->stretches + runs->count; run++)
    for (int64_t first = 0; first <= run->count - w.windows.history; first++)
      TRY(predict_sample(&w, run->first_row + first));
  return sink_finish(w.sink);
}
