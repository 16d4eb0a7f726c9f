/* The matrices that a call brings: checks them, lines them up over the ranks, and cuts them into chunks. */
#include "model/runner.h"

#include <string.h>

domain_kind stream_kind(const shale_model *model, int stream) {
  if (stream < model_end_count(model)) return model_end(model, stream)->kind;
  return stream == stream_of_weights(model) ? model->outputs[0]->kind : DOMAIN_SAMPLES;
}

static void set_samples(batch *batch, const comm *comm) {
  batch->domains[DOMAIN_SAMPLES] = domain_of_samples(rule_ranges(comm, OVER_ALL, batch->starts));
  batch->domains[DOMAIN_EDGES] = (domain){0};
}

void batch_set_domains(batch *batch, const comm *comm, const shale_graph *graph, rule split) {
  if (graph) {
    batch->domains[DOMAIN_SAMPLES] = domain_of_nodes(graph);
    batch->domains[DOMAIN_EDGES] = domain_of_edges(graph);
    split = batch->domains[DOMAIN_SAMPLES].given;
  }
  batch->starts[0] = 0;
  for (int rank = 0; rank < comm->ranks; rank++)
    batch->starts[rank + 1] = batch->starts[rank] + rule_count(&split, rank);
  if (!graph) set_samples(batch, comm);
}

bool batch_has_sparse(const batch *batch, const layer *input) {
  const sparse_features *features = batch->domains[input->kind].sparse;
  return features && input->width == features->width;
}

bool batch_is_constant(const batch *batch, const shale_model *model, int stream) {
  return !batch_is_divisible(batch) && stream < model->input_count && model->inputs[stream]->constant;
}

shale_status runner_check(const runner *runner, const matrix *given, const char *role, int index, int64_t rows,
                          domain_kind kind) {
  const domain *domain = &runner->all.domains[kind];
  if (domain->unordered)
    return REFUSE("%s %d has a column for each edge, but an undirected graph's edges have no order", role, index);
  if (!given) return REFUSE("%s %d is NULL", role, index);
  if (given->context != runner->model->context)
    return REFUSE("%s %d belongs to another context than the model", role, index);
  if (matrix_rows(given) == rows && matrix_columns(given) == domain->given.length) return SHALE_OK;
  return REFUSE("%s %d is %lld x %lld; expected %lld x %lld, a column for each %s", role, index,
                (long long)matrix_rows(given), (long long)matrix_columns(given), (long long)rows,
                (long long)domain->given.length, domain->type->noun);
}

/* Samples stay where they are if each rank holds a range of whole ones; otherwise they are dealt out evenly. */
static rule choose_split(const comm *comm, distribution given) {
  const bool ranges =
      given.rows.over == OVER_NONE && given.columns.over == OVER_ALL && given.columns.kind != RULE_CYCLIC;
  return ranges ? given.columns : rule_even(comm, OVER_ALL, given.columns.length);
}

static shale_status take(runner *runner, int stream, const matrix *given, const char *role, int index, int64_t rows) {
  TRY(runner_check(runner, given, role, index, rows, stream_kind(runner->model, stream)));
  runner->all.streams[stream] = *given;
  return SHALE_OK;
}

static shale_status take_all(runner *runner, const dataset *given, const int64_t *target_rows) {
  const shale_model *model = runner->model;
  const comm *comm = &model->context->comm;
  batch *all = &runner->all;
  memset(all->streams, 0, (size_t)stream_count(model) * sizeof(matrix));
  batch_set_domains(all, comm, given->graph,
                    given->graph ? rule_whole(0) : choose_split(comm, given->inputs[0]->layout));

  for (int i = 0; i < model->input_count; i++)
    if (given->inputs[i] || !batch_has_sparse(all, model->inputs[i]))
      TRY(take(runner, i, given->inputs[i], "input", i, model->inputs[i]->width));
  for (int i = 0; given->targets && i < model->output_count; i++)
    TRY(take(runner, stream_of_target(model, i), given->targets[i], "target", i, target_rows[i]));
  if (given->targets && given->weights)
    TRY(take(runner, stream_of_weights(model), given->weights, "sample weights", 0, 1));
  if (given->ids && batch_is_divisible(all)) TRY(take(runner, stream_of_ids(model), given->ids, "sample ids", 0, 1));
  return SHALE_OK;
}

shale_status runner_take(runner *runner, const dataset *given, const int64_t *target_rows) {
  const shale_model *model = runner->model;
  const shale_graph *graph = given->graph;
  if (model->uses_graph && !graph) return REFUSE("the model has graph layers, so it needs a graph");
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
  runner->snapshots = MAX(given->snapshots, 1);
  runner->snapshot = 0;
  pool_rewind(&runner->call);
  return SHALE_OK;
}

shale_status runner_align(runner *runner) {
  shale_context *context = runner->model->context;
  batch *all = &runner->all;
  if (!batch_is_divisible(all)) return SHALE_OK;
  for (int i = 0; i < stream_count(runner->model); i++) {
    matrix *stream = &all->streams[i];
    if (!stream->context) continue;
    device *device = all->streams[0].device;
    distribution layout = batch_layout(all, DOMAIN_SAMPLES, matrix_rows(stream));
    if (stream->device == device && distribution_equal(&context->comm, &stream->layout, &layout)) continue;
    matrix copy = matrix_allocate(&runner->call, context, device, stream->local.dtype, layout);
    TRY(comm_agree(&context->comm, runner->call.status));
    TRY(matrix_move(stream, &copy, 0));
    *stream = copy;
  }
  return SHALE_OK;
}

void runner_select_snapshot(runner *runner, int64_t snapshot) {
  for (int i = 0; i < model_end_count(runner->model); i++) {
    block *local = &runner->all.streams[i].local;
    if (!batch_is_constant(&runner->all, runner->model, i))
      *local = block_columns(*local, (snapshot - runner->snapshot) * local->columns, local->columns);
  }
  runner->snapshot = snapshot;
}

chunking runner_usual_chunking(const runner *runner) {
  int64_t widest = 1;
  for (const layer *l = runner->model->first; l; l = l->next) widest = MAX(widest, l->width);
  int64_t entries = runner->model->device->host ? 1 << 20 : 1 << 24;
  return (chunking){.each_rank = MAX(entries / MAX(widest, 256), 32)};
}

int64_t runner_count_chunks(const runner *runner, chunking chunking) {
  const batch *all = &runner->all;
  if (!batch_is_divisible(all)) return 1;
  const int64_t count = chunking.each_rank ? rule_largest_count(&all->domains[DOMAIN_SAMPLES].given) : batch_size(all);
  return count == 0 ? 0 : (count - 1) / MAX(chunking.each_rank + chunking.all_ranks, 1) + 1;
}

/* Where a chunk starts: after `each` of every rank's columns, and after one more on the first `further` ranks that have
 * one. So a chunk of a given size takes them from the ranks in turn. */
typedef struct {
  int64_t each, further;
} cut;

static int64_t columns_below(const batch *all, int ranks, int64_t each) {
  int64_t count = 0;
  for (int rank = 0; rank < ranks; rank++) count += MIN(all->starts[rank + 1] - all->starts[rank], each);
  return count;
}

static cut find_cut(const batch *all, int ranks, chunking chunking, int64_t index) {
  if (chunking.each_rank) return (cut){.each = index * chunking.each_rank};
  const int64_t before = MIN(index * chunking.all_ranks, batch_size(all));
  int64_t low = 0, high = before;
  while (low < high) {
    const int64_t middle = high - (high - low) / 2;
    if (columns_below(all, ranks, middle) <= before)
      low = middle;
    else
      high = middle - 1;
  }
  return (cut){.each = low, .further = before - columns_below(all, ranks, low)};
}

/* The cut's place among the columns of the next rank. */
static int64_t next_place(cut *cut, int64_t columns) {
  if (columns <= cut->each || cut->further == 0) return MIN(columns, cut->each);
  cut->further--;
  return cut->each + 1;
}

void runner_select_chunk(runner *runner, chunking chunking, int64_t index) {
  const comm *comm = &runner->model->context->comm;
  const batch *all = &runner->all;
  batch *chunk = &runner->chunk;
  if (batch_is_divisible(all)) {
    cut start = find_cut(all, comm->ranks, chunking, index), end = find_cut(all, comm->ranks, chunking, index + 1);
    for (int rank = 0; rank < comm->ranks; rank++) {
      const int64_t columns = all->starts[rank + 1] - all->starts[rank], first = next_place(&start, columns);
      chunk->starts[rank + 1] = chunk->starts[rank] + next_place(&end, columns) - first;
      if (rank == comm->rank) runner->chunk_first = first;
    }
    set_samples(chunk, comm);
  } else {
    memcpy(chunk->domains, all->domains, sizeof all->domains);
    memcpy(chunk->starts, all->starts, (size_t)(comm->ranks + 1) * sizeof(int64_t));
  }
  for (int i = 0; i < stream_count(runner->model); i++)
    chunk->streams[i] = all->streams[i].context ? runner_chunk_of(runner, all->streams[i]) : all->streams[i];
}

matrix runner_chunk_of(const runner *runner, matrix aligned) {
  if (!batch_is_divisible(&runner->all)) return aligned;
  const int rank = aligned.context->comm.rank;
  const int64_t count = runner->chunk.starts[rank + 1] - runner->chunk.starts[rank];
  aligned.layout = batch_layout(&runner->chunk, DOMAIN_SAMPLES, matrix_rows(&aligned));
  aligned.local = block_columns(aligned.local, count > 0 ? runner->chunk_first : 0, count);
  return aligned;
}
