/* Runs a model on the rows of tables, a bounded number at a time. */
#include "data/fields.h"
#include "data/prediction.h"
#include "data/table.h"
#include "io/format.h"

#include <inttypes.h>

enum { CHUNK_BYTES = 8 << 20 }; /* of inputs and outputs, on a rank */

/* The id column is the one asked for, or training's if the table has it, or an index that pandas or R wrote. */
static shale_status find_id(pool *pool, const prediction *request, const source *file, bool *taken, selection *id) {
  static const int64_t index_column = SOURCE_INDEX_COLUMN;
  const end_file *first = request->inputs;
  if (request->id) return table_mark_columns(pool, file, &(option){.text = request->id}, taken, id);
  if (file->has_index) *id = (selection){.columns = &index_column, .count = 1};
  if (file->columns > end_entries(&first->end))
    (void)table_mark_columns(pool, file, option_find(first->keys, "id"), taken, id);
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
static shale_status choose_columns(pool *pool, const prediction *request, const end_file *input, bool is_first,
                                   columns *features, selection *id) {
  const source *file = features->source;
  const int64_t width = end_entries(&input->end);
  if (end_is_field(&input->end) && source_is_array(file) && !json_object_get(input->notes, "feature_columns"))
    return SHALE_OK;

  bool *taken = POOL_NEW(pool, bool, file->columns);
  if (!taken) return SHALE_ERROR_MEMORY;
  if (is_first) TRY(find_id(pool, request, file, taken, id));
  /* A model that came from a job file has only the job's word for which columns serve. */
  const option *listed = option_find(input->keys, "columns");
  if (listed && (file->names || file->columns != width || input->shares_file || names_places(file, listed)))
    return choose_listed(pool, listed, width, features);
  static const char *const others[] = {"target", "ignore", "weights"};
  for (int i = 0; i < COUNT(others) && count_free(file, taken) > width; i++)
    (void)table_mark_columns(pool, file, option_find(input->keys, others[i]), taken, NULL);
  TRY(pool->status);
  const bool shared = input->shares_file && !file->collection->listed; /* each input has found its own variables */
  return table_match_features(pool, input->notes, width, taken, shared, features);
}

/* What a prediction keeps. The model's *ends* are its inputs and then its outputs. */
typedef struct {
  const prediction *request;
  int ends;
  columns *files, ids;    /* one for each input; and, unless its source is NULL, the column to carry along */
  matrix all_steps;       /* of a plain output */
  sink **sinks;           /* by output, or NULL */
  source *mask, *lengths; /* or NULL */

  grid grid;
  grid_shape *shapes;        /* of the ends, and then of the mask */
  matrix *chunks, **handles; /* likewise, and then of the lengths */
  input_windows windows;
  end_file state; /* the first input, as one row of its file has it */
  int64_t rows, chunk;
} work;

static const end_file *end_at(const prediction *request, int i) {
  return i < request->input_count ? &request->inputs[i] : &request->outputs[i - request->input_count];
}

static const end_file *input_at(const work *w, int i) { return i == 0 ? &w->state : &w->request->inputs[i]; }

static bool fits(const end_facts *input, const columns *file) {
  if (end_is_field(input)) return field_find_grid(input, file, &(grid_shape){0}) == SHALE_OK;
  return file->source->columns == input->width;
}

/* An array of one sample needs no axis for that. */
static shale_status open_as_one_sample(pool *pool, const end_file *input, collection_request wanted, columns *file) {
  const source *given = file->source;
  const int axes = given->axes - given->collection->listed;
  if (!source_is_array(given) || given->collection->leading_axes != 1 || given->collection->file_count > 1 ||
      axes > input->end.grid.axes + 1 || fits(&input->end, file))
    return SHALE_OK;

  columns one = {0};
  wanted.knows_sample_axes = true;
  wanted.sample_axes = given->collection->members->axes + 1;
  const shale_status status = collection_open(pool, given->context, &wanted, &one.source);
  if (status == SHALE_OK && fits(&input->end, &one)) *file = one;
  return status == SHALE_ERROR_INPUT ? SHALE_OK : status;
}

/* A model that was trained on a series also takes one, in place of its windows. */
static bool is_series(const prediction *request, const end_facts *state, const columns *file) {
  if (prediction_history(request) == 0 || request->input_count > 1) return false;
  if (file->source->collection->listed) return true;
  if (fits(&request->inputs->end, file)) return false;
  if (!end_is_field(state) && file->source->axes == 2) return prediction_history(request) > 1;
  return fits(state, file) || prediction_has_runs(request, file->source);
}

static shale_status open_input(pool *pool, work *w, int index) {
  const prediction *request = w->request;
  const end_file *input = &request->inputs[index];
  columns *file = &w->files[index];
  collection_request wanted;
  TRY(prediction_name_input(pool, request, input, &wanted));
  TRY(collection_open(pool, request->context, &wanted, &file->source));
  if (index > 0) return open_as_one_sample(pool, input, wanted, file);

  w->state = *input;
  w->state.end.width /= MAX(prediction_history(request), 1);
  w->windows.is_series = is_series(request, &w->state.end, file);
  w->windows.history = w->windows.is_series ? prediction_history(request) : 1;
  if (!w->windows.is_series) w->state = *input;
  if (w->windows.history == 1) TRY(open_as_one_sample(pool, input, wanted, file));
  wanted.has_runs =
      w->windows.is_series && !file->source->collection->listed && prediction_has_runs(request, file->source);
  if (wanted.has_runs) TRY(collection_open(pool, request->context, &wanted, &file->source));

  TRY(prediction_list_windows(pool, request, file->source, &w->windows));
  w->rows = stretch_count_windows(&w->windows.runs, w->windows.history);
  return SHALE_OK;
}

static shale_status open_inputs(pool *pool, work *w) {
  const prediction *request = w->request;
  comm *comm = &request->context->comm;
  for (int i = 0; i < request->input_count; i++) {
    TRY(open_input(pool, w, i));
    TRY(prediction_check_input(pool, request, &request->inputs[i], w->files[i].source));
  }

  source *first = w->files[0].source;
  for (int i = 0; i < request->input_count; i++) {
    const source *file = w->files[i].source;
    if (file->rows != first->rows)
      return REFUSE("%s: has %" PRId64 " rows; expected %" PRId64 ", one for each sample in %s", file->name, file->rows,
                    first->rows, first->name);
    if (file->rows > 0)
      TRY(comm_agree(comm, choose_columns(pool, request, input_at(w, i), i == 0, &w->files[i], &w->ids.chosen)));
  }

  if (request->id && w->rows != first->rows)
    return REFUSE("%s: a sample is several of its rows, and so has no id", first->name);
  if (w->rows != first->rows) w->ids.chosen.count = 0;
  if (w->ids.chosen.count == 1 && first->table) w->ids.source = first;
  for (const end_file *output = request->outputs; output < request->outputs + request->output_count; output++)
    if (request->id && output->path && !(first->table && sink_is_table(output->path)))
      return REFUSE("%s: an id column goes only from a text table to a text table, such as .csv",
                    first->table ? output->path : first->name);
  return SHALE_OK;
}

/* The grids are the files' own, and the split is the one that suits the first. */
static shale_status find_grids(pool *pool, work *w) {
  const prediction *request = w->request;
  const grid_shape *first = NULL;
  for (int i = request->input_count - 1; i >= 0; i--) {
    if (!end_is_field(&request->inputs[i].end)) continue;
    w->shapes[i] = request->inputs[i].end.grid;
    if (w->files[i].source->columns > 0 || source_is_array(w->files[i].source))
      TRY(field_find_grid(&input_at(w, i)->end, &w->files[i], &w->shapes[i]));
    first = &w->shapes[i];
  }

  const shale_status status = model_find_output_grids(request->model, pool, w->shapes);
  if (status != SHALE_OK) return FAIL(status, "%s: %s", w->files[0].source->name, shale_error_message());
  if (request->steps > 1 && !grid_shapes_equal(w->shapes[0], w->shapes[request->input_count]))
    return REFUSE("%s: on this grid the output has %s cells, so it cannot be fed back", w->files[0].source->name,
                  grid_phrase(w->shapes[request->input_count]).text);
  if (w->mask) TRY(field_check_mask_order(w->mask, w->files->source));
  if (w->mask) TRY(field_find_mask_grid(w->mask, w->shapes, w->ends, &w->shapes[w->ends]));
  w->grid = *model_facts_of(request->model).grid;
  return first ? model_split_grid(request->model, pool, *first, &w->grid) : SHALE_OK;
}

static shale_status open_mask(pool *pool, work *w) {
  const prediction *request = w->request;
  if (request->mask) return source_open(pool, request->context, request->mask, NULL, &w->mask);
  if (option_find(model_facts_of(request->model).notes, "masked"))
    WARN(&request->context->comm,
         "the model was trained with a mask, whose cells of weight 0 it read as 0; give --mask");
  return SHALE_OK;
}

static shale_status open_lengths(pool *pool, work *w) {
  const prediction *request = w->request;
  if (!request->lengths) {
    if (option_find(model_facts_of(request->model).notes, "lengths"))
      WARN(&request->context->comm,
           "the model was trained with lengths; without --lengths, every sequence is taken whole");
    return SHALE_OK;
  }
  TRY(source_open(pool, request->context, request->lengths, &(source_options){.expected_rows = w->rows}, &w->lengths));
  if (w->lengths->rows == w->rows && (w->lengths->columns == 1 || w->rows == 0)) return SHALE_OK;
  return REFUSE("%s: has %" PRId64 " rows of %" PRId64 "; expected one length for each of the %" PRId64 " samples",
                w->lengths->name, w->lengths->rows, w->lengths->columns, w->rows);
}

static int64_t choose_chunk(const work *w) {
  double sample_bytes = 1;
  for (int i = 0; i < w->ends; i++) {
    const end_facts *end = &end_at(w->request, i)->end;
    const double cells = end_is_field(end) ? (double)grid_cells(w->shapes[i]) / w->grid.parts : 1 + w->request->steps;
    sample_bytes += cells * (double)end->width * (double)dtype_size(end_dtype(end->layer));
  }
  return MAX((int64_t)(CHUNK_BYTES / sample_bytes), 1) * w->grid.groups;
}

/* The pool is rewound for each chunk, so all have the same memory. */
static shale_status allocate_chunks(pool *pool, work *w, int64_t count) {
  comm *comm = &w->request->context->comm;
  pool_rewind(pool);
  int64_t *starts = POOL_NEW(pool, int64_t, comm->ranks + 1);
  TRY(comm_agree(comm, starts ? SHALE_OK : SHALE_ERROR_MEMORY));

  const rule by_group = rule_by_group(&w->grid, count), samples = rule_on_leaders(&w->grid, &by_group, starts);
  for (int i = 0; i < w->ends + 2; i++) {
    if (i >= w->ends && !(i == w->ends ? w->mask : w->lengths)) continue;
    const end_facts *end = i < w->ends ? &end_at(w->request, i)->end : NULL;
    const shale_dtype dtype = end ? end_dtype(end->layer) : shale_model_dtype(w->request->model);
    w->chunks[i] =
        matrix_with_memory(pool, table_describe(pool, &w->grid, w->shapes[i], dtype, end ? end->width : 1, &samples));
    w->handles[i] = &w->chunks[i];
  }

  const matrix *output = &w->chunks[w->request->input_count];
  if (w->request->steps > 0 && output->context && !output->grid)
    w->all_steps = matrix_with_memory(pool, table_describe(pool, &w->grid, (grid_shape){0}, output->local.dtype,
                                                           matrix_rows(output) * w->request->steps, &samples));
  return comm_agree(comm, pool->status);
}

/* So many of a matrix's rows. */
static matrix rows_of(const matrix *whole, int64_t index, int64_t count) {
  matrix part = *whole;
  part.layout.rows = rule_whole(count);
  part.local = block_part(whole->local, index * count, count, 0, whole->local.columns);
  return part;
}

static shale_status read_input(pool *pool, const work *w, int input, int64_t first, const matrix *to) {
  const columns *file = &w->files[input];
  if (!to->grid) return source_read(file->source, first, &file->chosen, to, true);
  TRY(source_read_field(file->source, first, &file->chosen, w->request->inputs[input].end.order, to));
  const weighing by = {.mask = w->handles[w->ends], .lengths = w->handles[w->ends + 1]};
  return field_check_input(pool, &w->request->inputs[input].end, file->source, first, to, by);
}

static shale_status read_chunk(pool *pool, work *w, int64_t first_row, int64_t first_sample) {
  const prediction *request = w->request;
  const matrix *mask = &w->chunks[w->ends], *lengths = mask + 1;
  if (w->mask) TRY(field_read_mask(w->mask, mask));
  if (w->lengths) TRY(source_read(w->lengths, first_sample, NULL, lengths, true));
  if (w->lengths) TRY(field_check_lengths(pool, request->model, w->shapes, w->lengths, first_sample, lengths));
  shale_model_set_mask(request->model, w->mask ? mask : NULL);
  shale_model_set_lengths(request->model, w->lengths ? lengths : NULL);

  for (int level = 0; level < w->windows.history; level++) {
    const matrix state = rows_of(w->chunks, level, w->state.end.width);
    TRY(read_input(pool, w, 0, first_row + level, &state));
  }
  for (int i = 1; i < request->input_count; i++) TRY(read_input(pool, w, i, first_row, &w->chunks[i]));
  return SHALE_OK;
}

/* A field of a series that had no axis of channels gets none. */
static field_order order_of_output(const work *w, const end_facts *output) {
  const bool bare = output->width == 1 && prediction_state_axes(w->request) == output->grid.axes;
  return bare ? ORDER_SCALAR : output->order;
}

/* What a model gives in masked cells means nothing, and NetCDF has a way to say so. */
static bool marks_missing(const work *w, int output) {
  return w->mask && format_has_variables(sink_format(w->sinks[output])) &&
         grid_shapes_equal(w->shapes[w->request->input_count + output], w->shapes[w->ends]);
}

static shale_status write_step(const work *w, int output, int step) {
  const end_file *end = &w->request->outputs[output];
  matrix *values = w->handles[w->request->input_count + output];
  TRY(prediction_finish(end, values));
  if (marks_missing(w, output)) field_blank_masked(values, w->handles[w->ends]);
  if (values->grid) return sink_append_field(w->sinks[output], values, order_of_output(w, &end->end));
  if (w->request->steps == 0) return sink_append(w->sinks[output], values, true);

  const matrix own = rows_of(&w->all_steps, step, matrix_rows(values));
  TRY(matrix_move(values, &own, 0));
  return step + 1 < w->request->steps ? SHALE_OK : sink_append(w->sinks[output], &w->all_steps, true);
}

static shale_status predict_chunk(const work *w) {
  const prediction *request = w->request;
  matrix **outputs = w->handles + request->input_count;
  for (int step = 0; step < MAX(request->steps, 1); step++) {
    if (step > 0) prediction_feed_back(request, outputs[0], w->chunks);
    TRY(shale_model_predict(request->model, NULL, w->handles, outputs));
    for (int i = 0; i < request->output_count; i++)
      if (w->sinks[i]) TRY(write_step(w, i, step));
  }
  return SHALE_OK;
}

static shale_status predict_chunks(pool *room, work *w) {
  const stretch_list *runs = &w->windows.runs;
  int64_t done = 0;
  for (const stretch *run = runs->stretches; run < runs->stretches + runs->count; run++)
    for (int64_t first = 0, count = 0; first <= run->count - w->windows.history; first += count, done += count) {
      count = MIN(w->chunk, run->count - w->windows.history + 1 - first);
      TRY(allocate_chunks(room, w, count));
      TRY(read_chunk(room, w, run->first_row + first, done));
      TRY(predict_chunk(w));
    }
  return SHALE_OK;
}

static shale_status open_sinks(pool *pool, work *w) {
  const prediction *request = w->request;
  for (int i = 0; i < request->output_count; i++) {
    const end_file *output = &request->outputs[i];
    const sink_contents contents = {.rows = w->rows,
                                    .steps = request->steps,
                                    .grid = w->shapes[request->input_count + i],
                                    .order = order_of_output(w, &output->end),
                                    .origin = w->files->source,
                                    .origin_grid = w->shapes[0],
                                    .origin_order = request->inputs->end.order,
                                    .skipped = w->windows.history - 1,
                                    .ids = w->ids};
    if (output->path) TRY(prediction_open_sink(pool, request, output, &contents, &w->sinks[i]));
  }
  return SHALE_OK;
}

static shale_status write_predictions(work *w) {
  pool room = {0};
  const shale_status status = predict_chunks(&room, w);
  pool_release(&room);
  TRY(status);
  for (int i = 0; i < w->request->output_count; i++)
    if (w->sinks[i]) TRY(sink_finish(w->sinks[i]));
  return SHALE_OK;
}

shale_status table_predict(pool *pool, const prediction *request) {
  const int ends = request->input_count + request->output_count;
  work w = {.request = request,
            .ends = ends,
            .files = POOL_NEW(pool, columns, request->input_count),
            .sinks = POOL_NEW(pool, sink *, request->output_count),
            .shapes = POOL_NEW(pool, grid_shape, ends + 2),
            .chunks = POOL_NEW(pool, matrix, ends + 2),
            .handles = POOL_NEW(pool, matrix *, ends + 2)};
  comm *comm = &request->context->comm;
  TRY(comm_agree(comm, w.files && w.sinks && w.shapes && w.chunks && w.handles ? SHALE_OK : SHALE_ERROR_MEMORY));
  TRY(prediction_check_steps(request, request->inputs));
  TRY(open_inputs(pool, &w));
  TRY(open_mask(pool, &w));
  TRY(open_lengths(pool, &w));
  TRY(comm_agree(comm, find_grids(pool, &w)));
  w.chunk = choose_chunk(&w);
  TRY(open_sinks(pool, &w));
  return write_predictions(&w);
}
