/* The matrices that a call brings: checks them, lines them up over the ranks, and cuts them into chunks. */
#include "graph/graph.h"
#include "layers/runner.h"

#include <string.h>

distribution samples_layout(const samples *samples, const comm *comm, tensor_kind kind, int64_t rows) {
  return (distribution){rule_whole(rows), kind == KIND_EDGE ? graph_given_columns(samples->graph, true)
                                                            : rule_ranges(comm, OVER_ALL, samples->starts)};
}

bool samples_have_sparse(const samples *samples, const layer *input) {
  const sparse_features *features = samples->graph ? samples->graph->features : NULL;
  return features && input->kind == KIND_SAMPLE && input->width == features->width;
}

shale_status runner_check(const runner *runner, const matrix *given, const char *role, int index, int64_t rows,
                          tensor_kind kind) {
  const shale_context *context = runner->model->context;
  int64_t columns = samples_layout(&runner->samples, &context->comm, kind, rows).columns.length;
  if (kind == KIND_EDGE && runner->samples.graph && runner->samples.graph->undirected)
    return REFUSE("%s %d has a column for each edge, but an undirected graph's edges have no order", role, index);
  if (!given) return REFUSE("%s %d is NULL", role, index);
  if (given->context != context) return REFUSE("%s %d belongs to another context than the model", role, index);
  if (matrix_rows(given) == rows && matrix_columns(given) == columns) return SHALE_OK;
  return REFUSE("%s %d is %lld x %lld; expected %lld x %lld, a column for each %s", role, index,
                (long long)matrix_rows(given), (long long)matrix_columns(given), (long long)rows, (long long)columns,
                kind == KIND_EDGE       ? "edge"
                : runner->samples.graph ? "node"
                                        : "sample");
}

/* Samples stay where they are if each rank holds a range of whole ones; otherwise they are dealt out evenly. */
static void choose_ranges(const comm *comm, distribution given, int64_t *starts) {
  bool ranges = given.rows.over == OVER_NONE && given.columns.over == OVER_ALL && given.columns.kind != RULE_CYCLIC;
  rule columns = ranges ? given.columns : rule_even(comm, OVER_ALL, given.columns.length);
  starts[0] = 0;
  for (int rank = 0; rank < comm->ranks; rank++) starts[rank + 1] = starts[rank] + rule_count(&columns, rank);
}

static shale_status take(runner *runner, int stream, const matrix *given, const char *role, int index, int64_t rows,
                         tensor_kind kind) {
  TRY(runner_check(runner, given, role, index, rows, kind));
  runner->samples.streams[stream] = *given;
  return SHALE_OK;
}

static shale_status take_all(runner *runner, const shale_graph *graph, shale_matrix *const *inputs,
                             shale_matrix *const *targets, const int64_t *target_rows, const matrix *weights,
                             const matrix *ids) {
  const shale_model *model = runner->model;
  samples *s = &runner->samples;
  memset(s->streams, 0, (size_t)stream_count(model) * sizeof(matrix));
  s->graph = graph;
  choose_ranges(&model->context->comm,
                graph ? (distribution){rule_whole(1), graph_given_columns(graph, false)} : inputs[0]->layout,
                s->starts);

  for (int i = 0; i < model->input_count; i++)
    if (inputs[i] || !samples_have_sparse(s, model->inputs[i]))
      TRY(take(runner, i, inputs[i], "input", i, model->inputs[i]->width, model->inputs[i]->kind));
  for (int i = 0; targets && i < model->output_count; i++)
    TRY(take(runner, stream_of_target(model, i), targets[i], "target", i, target_rows[i], model->outputs[i]->kind));
  if (targets && weights)
    TRY(take(runner, stream_of_weights(model), weights, "sample weights", 0, 1, model->outputs[0]->kind));
  if (ids && !graph) TRY(take(runner, stream_of_ids(model), ids, "sample ids", 0, 1, KIND_SAMPLE));
  return SHALE_OK;
}

shale_status runner_take(runner *runner, const shale_graph *graph, shale_matrix *const *inputs,
                         shale_matrix *const *targets, const int64_t *target_rows, const matrix *weights,
                         const matrix *ids) {
  const shale_model *model = runner->model;
  if (model->uses_graph && !graph) return REFUSE("the model has graph layers, so it needs a graph");
  if (graph && (graph->context != model->context || graph->device != model->device))
    return REFUSE("the graph and the model are on different devices, or belong to different contexts");
  if (!inputs || (!graph && !inputs[0])) return REFUSE("input 0 is NULL");
  if (!graph && inputs[0]->context != model->context)
    return REFUSE("input 0 belongs to another context than the model");

  /* The chunk's room takes the new samples, so that a refusal leaves the old ones to a step that is open. */
  const samples before = runner->samples;
  runner->samples = runner->chunk;
  shale_status status = take_all(runner, graph, inputs, targets, target_rows, weights, ids);
  if (status != SHALE_OK) {
    runner->samples = before;
    return status;
  }
  runner->chunk = before;
  pool_rewind(&runner->call);
  return SHALE_OK;
}

shale_status runner_align(runner *runner) {
  shale_context *context = runner->model->context;
  samples *s = &runner->samples;
  for (int i = 0; !s->graph && i < stream_count(runner->model); i++) {
    matrix *stream = &s->streams[i];
    if (!stream->context) continue;
    device *device = s->streams[0].device;
    distribution layout = samples_layout(s, &context->comm, KIND_SAMPLE, matrix_rows(stream));
    if (stream->device == device && distribution_equal(&context->comm, &stream->layout, &layout)) continue;
    matrix copy = matrix_allocate(&runner->call, context, device, stream->local.dtype, layout);
    TRY(comm_agree(&context->comm, runner->call.status));
    TRY(matrix_move(stream, &copy, 0));
    *stream = copy;
  }
  return SHALE_OK;
}

int64_t runner_chunk_limit(const runner *runner) {
  int64_t widest = 1;
  for (const layer *l = runner->model->first; l; l = l->next) widest = MAX(widest, l->width);
  int64_t entries = runner->model->device->host ? 1 << 20 : 1 << 24;
  return MAX(entries / MAX(widest, 256), 32);
}

bool runner_chunk(runner *runner, int64_t first, int64_t limit) {
  const comm *comm = &runner->model->context->comm;
  const samples *all = &runner->samples;
  samples *chunk = &runner->chunk;
  chunk->graph = all->graph;
  chunk->starts[0] = 0;
  for (int rank = 0; rank < comm->ranks; rank++) {
    int64_t left = MAX(all->starts[rank + 1] - all->starts[rank] - first, 0);
    chunk->starts[rank + 1] = chunk->starts[rank] + (all->graph ? left : MIN(left, limit));
  }
  for (int i = 0; i < stream_count(runner->model); i++)
    chunk->streams[i] =
        all->graph || !all->streams[i].context ? all->streams[i] : runner_chunk_of(runner, all->streams[i], first);
  return all->graph ? first == 0 : chunk->starts[comm->ranks] > 0;
}

matrix runner_chunk_of(const runner *runner, matrix aligned, int64_t first) {
  const comm *comm = &aligned.context->comm;
  int64_t count = runner->chunk.starts[comm->rank + 1] - runner->chunk.starts[comm->rank];
  aligned.layout = samples_layout(&runner->chunk, comm, KIND_SAMPLE, matrix_rows(&aligned));
  aligned.local = block_columns(aligned.local, count > 0 ? first : 0, count);
  return aligned;
}
