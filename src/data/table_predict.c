/* Runs a model on the rows of tables, a bounded number at a time. */
#include "data/prediction.h"
#include "data/table.h"

#include <inttypes.h>

enum { CHUNK_BYTES = 8 << 20 }; /* of inputs and outputs, on a rank */

/* The id column is the one asked for, or training's if the table has it, or an index that pandas or R wrote. */
static shale_status find_id(pool *pool, const prediction *request, const source *file, bool *taken, selection *id) {
  static const int64_t index_column = SOURCE_INDEX_COLUMN;
  const end_file *first = request->inputs;
  if (request->id) return table_mark_columns(pool, file, &(option){.text = request->id}, taken, id);
  if (file->has_index) *id = (selection){.columns = &index_column, .count = 1};
  if (file->columns > first->end.width) (void)table_mark_columns(pool, file, option_find(first->keys, "id"), taken, id);
  return pool->status;
}

static int64_t count_free(const source *file, const bool *taken) {
  int64_t count = 0;
  for (int64_t j = 0; j < file->columns; j++) count += !taken[j];
  return count;
}

/* Whether a job's `columns` apply to a file without a header, which may instead hold just the features. */
static bool names_places(const source *file, const option *listed) {
  for (const option *item = listed->first; item; item = item->next)
    if (!item->text || source_find_column(file, item->text, &(int64_t){0}) != SHALE_OK) return false;
  return true;
}

static shale_status choose_listed(pool *pool, const option *listed, int64_t width, columns *features) {
  features->chosen.finite = true;
  TRY(table_mark_columns(pool, features->source, listed, NULL, &features->chosen));
  if (features->chosen.count == width) return SHALE_OK;
  return REFUSE("the job lists %" PRId64 " columns; the model expects %" PRId64, features->chosen.count, width);
}

/* Only the first input's file has an id column. */
static shale_status choose_columns(pool *pool, const prediction *request, const end_file *input, columns *features,
                                   selection *id) {
  const source *file = features->source;
  const int64_t width = input->end.width;
  bool *taken = POOL_NEW(pool, bool, file->columns);
  if (!taken) return SHALE_ERROR_MEMORY;
  if (input == request->inputs) TRY(find_id(pool, request, file, taken, id));
  /* A model that came from a job file has only the job's word for which columns serve. */
  const option *listed = option_find(input->keys, "columns");
  if (listed && (file->names || file->columns != width || input->shares_file || names_places(file, listed)))
    return choose_listed(pool, listed, width, features);
  static const char *const others[] = {"target", "ignore", "weights"};
  for (int i = 0; i < COUNT(others) && count_free(file, taken) > width; i++)
    (void)table_mark_columns(pool, file, option_find(input->keys, others[i]), taken, NULL);
  TRY(pool->status);
  return table_match_features(pool, input->notes, width, taken, input->shares_file, features);
}

/* What a prediction keeps. The model's *ends* are its inputs and then its outputs. */
typedef struct {
  const prediction *request;
  int ends;
  columns *files, ids; /* one for each input; and, unless its source is NULL, the column to carry along */
  sink **sinks;        /* by output, or NULL */
  matrix *chunks, **handles;
  int64_t rows, chunk;
} work;

static const end_file *end_at(const prediction *request, int i) {
  return i < request->input_count ? &request->inputs[i] : &request->outputs[i - request->input_count];
}

static shale_status open_inputs(pool *pool, work *w) {
  const prediction *request = w->request;
  comm *comm = &request->context->comm;
  for (int i = 0; i < request->input_count; i++) {
    const end_file *input = &request->inputs[i];
    source_options text = request->text;
    text.known_names = table_words_of(pool, json_object_get(input->notes, "feature_names"));
    TRY(comm_agree(comm, pool->status));
    TRY(source_open(pool, request->context, input->path, &text, &w->files[i].source));
    const source *file = w->files[i].source, *first = w->files[0].source;
    if (file->rows != first->rows)
      return REFUSE("%s: has %" PRId64 " rows; expected %" PRId64 ", one for each sample in %s", file->name, file->rows,
                    first->rows, first->name);
    if (file->rows > 0) TRY(comm_agree(comm, choose_columns(pool, request, input, &w->files[i], &w->ids.chosen)));
  }
  source *first = w->files[0].source;
  w->rows = first->rows;
  if (w->ids.chosen.count == 1 && first->table) w->ids.source = first;
  for (const end_file *output = request->outputs; output < request->outputs + request->output_count; output++)
    if (request->id && output->path && !(first->table && sink_is_table(output->path)))
      return REFUSE("%s: an id column goes only from a text table to a text table, such as .csv",
                    first->table ? output->path : first->name);
  return SHALE_OK;
}

static shale_status allocate_chunks(pool *pool, work *w) {
  shale_context *context = w->request->context;
  int64_t sample_bytes = 0;
  for (int i = 0; i < w->ends; i++) {
    const end_facts *end = &end_at(w->request, i)->end;
    sample_bytes += end->width * (int64_t)dtype_size(end_dtype(end->layer));
  }
  w->chunk = MIN(w->rows, MAX(1, CHUNK_BYTES / MAX(sample_bytes, 1)) * context->comm.ranks);
  for (int i = 0; i < w->ends; i++) {
    const end_facts *end = &end_at(w->request, i)->end;
    w->chunks[i] = table_allocate(pool, context, end_dtype(end->layer), end->width, w->chunk);
    w->handles[i] = &w->chunks[i];
  }
  return comm_agree(&context->comm, pool->status);
}

/* Leaves the first `count` samples' worth of a chunk's memory, spread evenly. */
static void shorten(matrix *chunk, int64_t count) {
  const comm *comm = &chunk->context->comm;
  chunk->layout.columns = rule_even(comm, OVER_ALL, count);
  chunk->local.columns = rule_count(&chunk->layout.columns, comm->rank);
}

static shale_status predict_chunk(const work *w, int64_t first) {
  const prediction *request = w->request;
  matrix **outputs = w->handles + request->input_count;
  for (int i = 0; i < w->ends; i++) shorten(&w->chunks[i], MIN(w->chunk, w->rows - first));
  for (int i = 0; i < request->input_count; i++)
    TRY(source_read(w->files[i].source, first, &w->files[i].chosen, &w->chunks[i], true));
  TRY(shale_model_predict(request->model, NULL, w->handles, outputs));
  for (int i = 0; i < request->output_count; i++) {
    if (!w->sinks[i]) continue;
    TRY(prediction_finish(&request->outputs[i], outputs[i]));
    TRY(sink_append(w->sinks[i], outputs[i], true));
  }
  return SHALE_OK;
}

shale_status table_predict(pool *pool, const prediction *request) {
  const int ends = request->input_count + request->output_count;
  work w = {.request = request,
            .ends = ends,
            .files = POOL_NEW(pool, columns, request->input_count),
            .sinks = POOL_NEW(pool, sink *, request->output_count),
            .chunks = POOL_NEW(pool, matrix, ends),
            .handles = POOL_NEW(pool, matrix *, ends)};
  TRY(comm_agree(&request->context->comm, w.files && w.sinks && w.chunks && w.handles ? SHALE_OK : SHALE_ERROR_MEMORY));
  TRY(open_inputs(pool, &w));
  TRY(allocate_chunks(pool, &w));
  for (int i = 0; i < request->output_count; i++)
    if (request->outputs[i].path)
      TRY(prediction_open_sink(pool, request, &request->outputs[i], w.rows, w.ids, &w.sinks[i]));

  for (int64_t first = 0; first < w.rows; first += w.chunk) TRY(predict_chunk(&w, first));
  for (int i = 0; i < request->output_count; i++)
    if (w.sinks[i]) TRY(sink_finish(w.sinks[i]));
  return SHALE_OK;
}
