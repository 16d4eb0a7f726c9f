/* The matrices that a call brings: checks them, and lines them up over the ranks. */
#include "model/runner.h"

#include <string.h>

domain_kind stream_kind(const shale_model *model, int stream) {
  if (stream < model_end_count(model)) return model_end(model, stream)->kind;
  return stream == stream_of_weights(model) ? model->outputs[0]->kind : DOMAIN_SAMPLES;
}

void batch_set_domains(batch *batch, const shale_graph *graph, rule split) {
  if (graph) {
    batch->domains[DOMAIN_SAMPLES] = domain_of_nodes(graph);
    batch->domains[DOMAIN_EDGES] = domain_of_edges(graph);
    (void)rule_on_leaders(&batch->grid, &batch->domains[DOMAIN_SAMPLES].given, batch->starts);
  } else {
    batch->domains[DOMAIN_SAMPLES] = domain_of_samples(rule_on_leaders(&batch->grid, &split, batch->starts));
    batch->domains[DOMAIN_EDGES] = (domain){0};
  }
}

matrix batch_describe_end(const batch *batch, pool *pool, const layer *end, device *device, shale_dtype dtype,
                          int64_t rows) {
  if (!layer_is_field(end))
    return matrix_describe(batch->grid.context, device, dtype, batch_layout(batch, end->kind, rows));
  const grid own = grid_resized(&batch->grid, batch->shapes[end->position]);
  return field_describe(pool, &own, device, dtype, rows, &batch->domains[DOMAIN_SAMPLES].given);
}

bool batch_has_sparse(const batch *batch, const layer *input) {
  const sparse_features *features = batch->domains[input->kind].sparse;
  return features && input->width == features->width;
}

bool batch_is_constant(const batch *batch, const shale_model *model, int stream) {
  return !batch_is_divisible(batch) && stream < model->input_count && model->inputs[stream]->constant;
}

/* What a matrix is to be, and what messages call it. */
typedef struct {
  const char *role;
  int index;
  int64_t rows;
  domain_kind kind;
  grid_shape grid; /* {0} unless it stands for a field */
} expectation;

static shale_status check_field(const batch *all, const matrix *given, expectation e) {
  if (e.grid.axes == 0)
    return REFUSE("%s %d is a field; expected a plain matrix, with a column for each sample", e.role, e.index);
  if (!grids_are_alike(given->grid, &all->grid))
    return REFUSE("%s %d lies on other boxes than the call's first field; make its grid with shale_grid_resize", e.role,
                  e.index);
  if (matrix_rows(given) == e.rows && grid_shapes_equal(given->grid->shape, e.grid) &&
      field_samples(given) == batch_size(all))
    return SHALE_OK;
  return REFUSE("%s %d has %lld samples of %lld channels on %s cells; expected %lld of %lld on %s", e.role, e.index,
                (long long)field_samples(given), (long long)matrix_rows(given), grid_phrase(given->grid->shape).text,
                (long long)batch_size(all), (long long)e.rows, grid_phrase(e.grid).text);
}

static shale_status check(const runner *runner, const matrix *given, expectation e) {
  const domain *domain = &runner->all.domains[e.kind];
  if (domain->unordered)
    return REFUSE("%s %d has a column for each edge, but an undirected graph's edges have no order", e.role, e.index);
  if (!given) return REFUSE("%s %d is NULL", e.role, e.index);
  if (given->context != runner->model->context)
    return REFUSE("%s %d belongs to another context than the model", e.role, e.index);
  if (given->grid && runner->model->has_fields) return check_field(&runner->all, given, e);

  const double rows = (double)e.rows * (e.grid.axes > 0 ? (double)grid_cells(e.grid) : 1);
  if ((double)matrix_rows(given) == rows && matrix_columns(given) == domain->given.length) return SHALE_OK;
  return REFUSE("%s %d is %lld x %lld; expected %.0f x %lld, a column for each %s%s", e.role, e.index,
                (long long)matrix_rows(given), (long long)matrix_columns(given), rows, (long long)domain->given.length,
                domain->type->noun, e.grid.axes > 0 ? ", or a field" : "");
}

shale_status runner_check(const runner *runner, const matrix *given, const char *role, int index, int64_t rows,
                          const layer *end) {
  const grid_shape shape = layer_is_field(end) ? runner->all.shapes[end->position] : (grid_shape){0};
  return check(runner, given,
               (expectation){.role = role, .index = index, .rows = rows, .kind = end->kind, .grid = shape});
}

/* Samples stay where they are if each rank holds a range of whole ones; otherwise they are dealt out evenly. */
static rule choose_split(const grid *g, distribution given) {
  const bool ranges =
      given.rows.over == OVER_NONE && given.columns.over == OVER_ALL && given.columns.kind != RULE_CYCLIC;
  return ranges && g->parts == 1 ? given.columns : rule_by_group(g, given.columns.length);
}

/* The first field among a call's matrices, or NULL. A model without fields takes one as the matrix that it is. */
static const matrix *find_field(const shale_model *model, const dataset *given) {
  for (int i = 0; model->has_fields && i < model_end_count(model); i++) {
    shale_matrix *const *results = given->targets ? given->targets : given->outputs;
    const matrix *m = i < model->input_count ? given->inputs[i] : results ? results[i - model->input_count] : NULL;
    if (m && m->grid && m->context == model->context) return m;
  }
  return NULL;
}

/* A call's fields say where its samples lie, and on what grids. */
static shale_status place_samples(batch *all, const shale_model *model, const dataset *given) {
  const matrix *field = find_field(model, given);
  all->grid = field ? grid_resized(field->grid, (grid_shape){0}) : grid_resized(&model->grid, (grid_shape){0});
  if (field) {
    all->domains[DOMAIN_SAMPLES] = domain_of_samples(field_sample_rule(field, all->starts));
    all->domains[DOMAIN_EDGES] = (domain){0};
  } else {
    batch_set_domains(all, given->graph,
                      given->graph ? rule_whole(0) : choose_split(&all->grid, given->inputs[0]->layout));
  }
  if (!model->has_fields) return SHALE_OK;

  for (int i = 0; i < model->input_count; i++) {
    const layer *input = model->inputs[i];
    const grid *own = given->inputs[i] ? given->inputs[i]->grid : NULL;
    all->shapes[input->position] = own && own->shape.axes == input->grid.axes ? own->shape : input->grid;
  }
  return model_find_grids(model, all->shapes);
}

static shale_status take_end(runner *runner, int stream, const matrix *given, int64_t rows) {
  const shale_model *model = runner->model;
  const int output = stream - model->input_count;
  TRY(runner_check(runner, given, output < 0 ? "input" : "target", output < 0 ? stream : output, rows,
                   model_end(model, stream)));
  runner->all.streams[stream] = *given; // NOLINT(clang-analyzer-core.NullDereference): the check refuses NULL
  if (!model->has_fields) runner->all.streams[stream].grid = NULL;
  return SHALE_OK;
}

static shale_status take_row(runner *runner, int stream, const matrix *given, const char *role, grid_shape shape) {
  const int outputs = runner->model->output_count;
  const int64_t rows = stream == stream_of_weights(runner->model) && matrix_rows(given) == outputs ? outputs : 1;
  TRY(check(runner, given,
            (expectation){.role = role, .rows = rows, .kind = stream_kind(runner->model, stream), .grid = shape}));
  runner->all.streams[stream] = *given;
  if (shape.axes == 0) runner->all.streams[stream].grid = NULL;
  return SHALE_OK;
}

static shale_status take_mask(runner *runner, const matrix *mask) {
  const shale_model *model = runner->model;
  if (!mask->grid) return REFUSE("the mask is %s; expected a field of one channel", matrix_phrase(mask).text);
  for (int i = 0; i < model_end_count(model); i++) {
    const layer *end = model_end(model, i);
    if (layer_is_field(end) && grid_shapes_equal(runner->all.shapes[end->position], mask->grid->shape))
      return take_row(runner, stream_of_mask(model), mask, "mask", mask->grid->shape);
  }
  return REFUSE("the mask is on %s cells, and none of the model's inputs and outputs is",
                grid_phrase(mask->grid->shape).text);
}

static shale_status take_all(runner *runner, const dataset *given, const int64_t *target_rows) {
  const shale_model *model = runner->model;
  batch *all = &runner->all;
  memset(all->streams, 0, (size_t)stream_count(model) * sizeof(matrix));
  TRY(place_samples(all, model, given));

  for (int i = 0; i < model->input_count; i++)
    if (given->inputs[i] || !batch_has_sparse(all, model->inputs[i]))
      TRY(take_end(runner, i, given->inputs[i], model->inputs[i]->width));
  for (int i = 0; given->targets && i < model->output_count; i++)
    TRY(take_end(runner, stream_of_target(model, i), given->targets[i], target_rows[i]));
  if (given->targets && given->weights)
    TRY(take_row(runner, stream_of_weights(model), given->weights, "sample weights", (grid_shape){0}));
  if (given->ids && batch_is_divisible(all))
    TRY(take_row(runner, stream_of_ids(model), given->ids, "sample ids", (grid_shape){0}));
  const matrix *mask = given->mask ? given->mask : model->mask,
               *lengths = given->lengths ? given->lengths : model->lengths;
  if (lengths) TRY(model_check_sequences(model, all->shapes));
  if (lengths) TRY(take_row(runner, stream_of_lengths(model), lengths, "lengths", (grid_shape){0}));
  return mask ? take_mask(runner, mask) : SHALE_OK;
}

weighing runner_weighing(const runner *runner, int output) {
  const matrix *streams = runner->all.streams;
  return (weighing){.samples = matrix_or_null(&streams[stream_of_weights(runner->model)]),
                    .output = output,
                    .mask = matrix_or_null(&streams[stream_of_mask(runner->model)]),
                    .lengths = matrix_or_null(&streams[stream_of_lengths(runner->model)])};
}

static shale_status check_values(runner *runner) {
  const shale_model *model = runner->model;
  weighing by = runner_weighing(runner, -1);
  by.samples = NULL;
  if (by.lengths)
    TRY(check_lengths(&runner->call, by.lengths, model_sequence_cells(model, runner->all.shapes), "lengths", 0));

  for (int i = 0; i < model->input_count; i++) {
    const matrix *ids = &runner->all.streams[i];
    matrix weights;
    if (model->inputs[i]->id_count == 0) continue;
    TRY(weigh_columns(&runner->call, ids, by, &weights));
    TRY(check_ids(&runner->call, ids, matrix_or_null(&weights), model->inputs[i]->id_count, model->inputs[i]->name, 0));
  }
  return SHALE_OK;
}

shale_status runner_take_snapshot(runner *runner, const dataset *given, const int64_t *target_rows) {
  const shale_model *model = runner->model;
  const shale_graph *graph = given->graph;
  if (model->uses_graph && !graph) return REFUSE("the model has graph layers, so it needs a graph");
  if (graph && model->has_fields) return REFUSE("the model has fields, so it takes no graph");
  if (graph && (graph->context != model->context || graph->device != model->device))
    return REFUSE("the graph and the model are on different devices, or belong to different contexts");
  if (!given->inputs || (!graph && !given->inputs[0])) return REFUSE("input 0 is NULL");
  if (!graph && given->inputs[0]->context != model->context)
    return REFUSE("input 0 belongs to another context than the model");

  /* The chunk's room takes the new samples, so that a refusal leaves the old ones to a step that is open. */
  const batch before = runner->all;
  runner->all = runner->chunk;
  shale_status status = take_all(runner, given, target_rows);
  if (status != SHALE_OK) {
    runner->all = before;
    return status;
  }
  runner->chunk = before;
  runner->supply = given->supply;
  return SHALE_OK;
}

shale_status runner_take(runner *runner, const dataset *given, const int64_t *target_rows) {
  TRY(runner_take_snapshot(runner, given, target_rows));
  pool_rewind(&runner->call);
  if (!runner->model->has_fields || given->supply) return SHALE_OK;
  TRY(runner_align(runner));
  return check_values(runner);
}

static shale_status align_stream(runner *runner, int index) {
  const shale_model *model = runner->model;
  const batch *all = &runner->all;
  matrix *stream = &all->streams[index], copy = *stream;
  const layer *end = index < model_end_count(model) ? model_end(model, index) : NULL;
  const bool unfolds = end && layer_is_field(end) && !stream->grid;
  device *device = all->streams[0].device;
  const shale_dtype dtype = stream->local.dtype;

  if (unfolds)
    copy = batch_describe_end(all, &runner->call, end, device, dtype,
                              matrix_rows(stream) / grid_cells(all->shapes[end->position]));
  else if (!stream->grid)
    copy = matrix_describe(model->context, device, dtype, batch_layout(all, DOMAIN_SAMPLES, matrix_rows(stream)));
  if (!unfolds && stream->device == device && distribution_equal(&model->context->comm, &stream->layout, &copy.layout))
    return SHALE_OK;

  copy.device = device;
  copy = matrix_with_memory(&runner->call, copy);
  TRY(comm_agree(&model->context->comm, runner->call.status));
  TRY(unfolds ? field_move(&runner->call, stream, &copy, end->order) : matrix_move(stream, &copy, 0));
  *stream = copy;
  return SHALE_OK;
}

shale_status runner_align(runner *runner) {
  for (int i = 0; batch_is_divisible(&runner->all) && i < stream_count(runner->model); i++)
    if (runner->all.streams[i].context) TRY(align_stream(runner, i));
  return SHALE_OK;
}
