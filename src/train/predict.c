/* Runs a saved model on a file, a bounded number of rows at a time. */
#include "io/file.h"
#include "io/graph_file.h"
#include "train/job.h"
#include "train/table.h"

#include <inttypes.h>
#include <math.h>

enum { CHUNK_BYTES = 8 << 20 }; /* of inputs and outputs, on a rank */

/* The words of a list in the model's metadata, if there are `count` of them. */
static const char **stored_words(pool *pool, const shale_model *model, const char *key, int64_t count) {
  const option *list = option_find(model->metadata, key);
  const char **words =
      list && list->kind == OPTION_LIST && list->count == count ? POOL_NEW(pool, const char *, count) : NULL;
  const option *item = words ? list->first : NULL;
  for (int64_t i = 0; item; i++, item = item->next) words[i] = item->text ? item->text : "";
  return words;
}

shale_status prediction_open_sink(pool *pool, const prediction *request, int64_t rows, source *ids, int64_t id_column,
                                  sink **result) {
  const shale_model *model = request->model;
  int64_t width = model->outputs[0]->width;
  vocabulary classes = {stored_words(pool, model, "classes", MAX(width, 2)), MAX(width, 2)};
  sink_options wanted = {layer_outer_dtype(model->outputs[0]), 2, {rows, width}, .ids = ids, .id_column = id_column,
                         .verbatim = request->verbatim};
  if (classes.words) wanted.classes = pool_copy(pool, &classes, 1, sizeof classes);
  if (!request->edges) wanted.names = stored_words(pool, model, "target_names", width);
  if (classes.words && width > 1) wanted.names = classes.words;
  const sink_options *kept = pool_copy(pool, &wanted, 1, sizeof wanted);
  TRY(comm_agree(&model->context->comm, pool->status));
  return sink_open(pool, model->context, request->output, kept, result);
}

shale_status prediction_doubt(const prediction *request, const matrix *outputs) {
  double largest = 0;
  TRY(shale_matrix_reduce(outputs, SHALE_NORM_MAX, &largest));
  if (!isfinite(largest))
    WARN(&outputs->context->comm, "%s: some of the predictions are %s", request->output,
         isnan(largest) ? "NaN" : "infinite");
  return SHALE_OK;
}

typedef struct {
  columns features;
  selection id; /* of one column, or of none */
} table_input;

/* The id column is the one asked for, or training's if the table has it, or an index that pandas or R wrote. */
static shale_status find_id(pool *pool, const prediction *request, bool *taken, table_input *input) {
  static const int64_t index_column = SOURCE_INDEX_COLUMN;
  const source *file = input->features.source;
  if (request->id) return table_mark_columns(pool, file, &(option){.text = request->id}, taken, &input->id);
  if (file->has_index) input->id = (selection){&index_column, 1};
  if (file->columns > request->model->inputs[0]->width)
    (void)table_mark_columns(pool, file, option_find(request->model->metadata, "id"), taken, &input->id);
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

static shale_status choose_columns(pool *pool, const prediction *request, table_input *input) {
  const shale_model *model = request->model;
  const source *file = input->features.source;
  int64_t width = model->inputs[0]->width;
  bool *taken = POOL_NEW(pool, bool, file->columns);
  if (!taken) return SHALE_ERROR_MEMORY;
  TRY(find_id(pool, request, taken, input));
  /* A model that came from a job file has only the job's word for which columns serve. */
  const option *listed = option_find(model->metadata, "columns");
  if (listed && (file->names || file->columns != width || names_places(file, listed)))
    return choose_listed(pool, listed, width, &input->features);
  static const char *const others[] = {"target", "ignore", "weights"};
  for (int i = 0; i < COUNT(others) && count_free(file, taken) > width; i++)
    (void)table_mark_columns(pool, file, option_find(model->metadata, others[i]), taken, NULL);
  TRY(pool->status);
  return table_match_features(pool, request->notes, width, taken, &input->features);
}

/* The first `count` samples' worth of a chunk's memory, spread evenly. */
static matrix shorten(const matrix *chunk, int64_t count) {
  shale_context *context = chunk->context;
  matrix part = matrix_describe(context, chunk->device, chunk->local.dtype,
                                (distribution){chunk->layout.rows, rule_even(&context->comm, OVER_ALL, count)});
  part.local.address = chunk->local.address;
  return part;
}

shale_status table_predict(pool *pool, const prediction *request) {
  shale_model *model = request->model;
  comm *comm = &model->context->comm;
  table_input input = {0};
  TRY(source_open(pool, model->context, request->features, &request->text, &input.features.source));
  source *file = input.features.source;
  if (file->rows > 0) TRY(comm_agree(comm, choose_columns(pool, request, &input)));
  if (request->id && !(file->table && sink_is_table(request->output)))
    return REFUSE("%s: an id column goes only from a text table to a text table, such as .csv",
                  file->table ? request->output : file->name);

  int64_t in = model->inputs[0]->width, out = model->outputs[0]->width;
  const shale_dtype in_dtype = layer_outer_dtype(model->inputs[0]), out_dtype = layer_outer_dtype(model->outputs[0]);
  int64_t each = MAX(1, CHUNK_BYTES / (in * (int64_t)dtype_size(in_dtype) + out * (int64_t)dtype_size(out_dtype)));
  int64_t chunk = MIN(file->rows, each * comm->ranks);
  matrix inputs = table_allocate(pool, model->context, in_dtype, in, chunk);
  matrix outputs = table_allocate(pool, model->context, out_dtype, out, chunk);
  bool carries_id = input.id.count == 1 && file->table;
  sink *written = NULL;
  TRY(prediction_open_sink(pool, request, file->rows, carries_id ? file : NULL, carries_id ? *input.id.columns : 0,
                           &written));
  for (int64_t first = 0; first < file->rows; first += chunk) {
    matrix x = shorten(&inputs, MIN(chunk, file->rows - first)), y = shorten(&outputs, matrix_columns(&x));
    TRY(source_read(file, first, &input.features.chosen, &x, true));
    TRY(shale_model_predict(model, NULL, (matrix *[]){&x}, (matrix *[]){&y}));
    TRY(prediction_doubt(request, &y));
    TRY(sink_append(written, &y, true));
  }
  return sink_finish(written);
}

/* The values in a file of edges are their features only for a job whose layers ask for some. */
static shale_status read_width_of_edges(shale_context *context, const char *path, const char *edges, int64_t *width) {
  shale_job *job = NULL;
  TRY(shale_job_load(context, path, NULL, &job));
  const bool wanted = job_reads_edge_features(job);
  shale_job_destroy(job);
  if (!wanted) return SHALE_OK;

  pool pool = {0};
  edge_file file;
  shale_status status = edge_file_open(&pool, context, edges, NULL, &file);
  if (status == SHALE_OK && file.values) *width = file.values->columns;
  pool_release(&pool);
  return status;
}

/* A job file may leave the widths of its inputs to the files. */
static shale_status read_widths(shale_context *context, const char *path, const prediction *request,
                                int64_t widths[KINDS]) {
  const char *paths[KINDS] = {request->features, request->edge_features};
  shale_status status = SHALE_OK;
  for (int kind = 0; kind < KINDS && status == SHALE_OK; kind++) {
    pool pool = {0};
    source *file = NULL;
    if (paths[kind])
      status = source_open(&pool, context, paths[kind], kind == KIND_SAMPLE ? &request->text : NULL, &file);
    if (file && status == SHALE_OK)
      widths[kind] = file->columns - (kind == KIND_SAMPLE && request->id && file->columns > 1);
    pool_release(&pool);
  }
  if (status != SHALE_OK || !request->edges || request->edge_features) return status;
  return read_width_of_edges(context, path, request->edges, &widths[KIND_EDGE]);
}

static shale_status check_request(const char *path, const prediction *request) {
  const shale_model *model = request->model;
  if (model->uses_graph && !request->edges) return REFUSE("%s: the model has graph layers, and so needs edges", path);
  if (request->edge_features && !request->edges) return REFUSE("%s: edge features need edges", request->edge_features);
  if (request->edges && !model->uses_graph)
    WARN(&model->context->comm, "%s: the edges have no effect, since %s has no graph layers", request->edges, path);
  int sample_inputs = 0;
  for (int i = 0; i < model->input_count; i++) sample_inputs += model->inputs[i]->kind == KIND_SAMPLE;
  if (sample_inputs == 1 && model->output_count == 1) return SHALE_OK;
  return REFUSE("%s: the model has %d inputs and %d outputs; to predict from a file it must have one of each", path,
                sample_inputs, model->output_count);
}

static shale_status predict(pool *pool, shale_context *context, const char *path, const char *text,
                            prediction *request) {
  option *map = NULL;
  options reader;
  TRY(comm_agree(&context->comm, options_parse(pool, text, &map)));
  options_open(&reader, map);
  request->edges = options_text(&reader, "edges", NULL);
  request->edge_features = options_text(&reader, "edge_features", NULL);
  request->id = options_text(&reader, "id", NULL);
  request->verbatim = options_flag(&reader, "verbatim", false);
  request->text = source_options_from(&reader);
  TRY(fault_report(&reader.fault));
  TRY(file_check_writable(&context->comm, request->output));
  int64_t widths[KINDS] = {0};
  if (job_is_named(path)) TRY(read_widths(context, path, request, widths));
  TRY(model_open(pool, context, path, &reader, widths, &request->model));
  TRY(check_request(path, request));
  if (request->model->metadata) request->notes = json_own(pool, option_to_json(request->model->metadata));
  request->text.known_names = table_words_of(pool, json_object_get(request->notes, "feature_names"));
  TRY(comm_agree(&context->comm, pool->status));
  return (request->edges ? &graph_data : &table_data)->predict(pool, request);
}

shale_status shale_predict_file(shale_context *context, const char *model, const char *features, const char *output,
                                const char *options) {
  ENTER(context);
  TRY(comm_check(&context->comm, "shale_predict_file(%s, %s, %s, %s)", or_empty(model), or_empty(features),
                 or_empty(output), or_empty(options)));
  if (!model || !features || !output) return REFUSE("the path of the model, the features or the output is missing");
  pool pool = {0};
  prediction request = {.features = features, .output = output};
  shale_status status = predict(&pool, context, model, options, &request);
  pool_release(&pool);
  shale_model_destroy(request.model);
  return status;
}
