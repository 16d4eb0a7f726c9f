/* A time series of fields or of plain samples. Each state is held once, or left in its file, and windows are made of
 * them when they are needed. */
#include "data/fields.h"
#include "data/part.h"
#include "data/series.h"
#include "data/table.h"

#include <inttypes.h>
#include <math.h>

enum { INPUT, TARGET, ENDS };

typedef struct {
  series_shape shape;
  source *mask;
  columns files[PARTS]; /* a part that is held out has those of training */
  stretch_list runs[PARTS];
  grid_shape grids[PARTS];
  int64_t channels;

  row_reader readers[PARTS];
  supplied_end window_ends[PARTS][ENDS], state_ends[PARTS][ENDS];
  part_samples windows[PARTS], states[PARTS];
  kept_survey kept;
  bool wide[ENDS]; /* a port wants float64 */
} series;

static shale_status choose_columns(data *data, part part, const option *listed) {
  series *self = data->state;
  columns *file = &self->files[part];
  const source *states = file->source;
  if (states->rows == 0 || states->columns == 0)
    return REFUSE("%s: has the shape %s, and so no states", states->name,
                  shape_phrase(states->axes, states->shape).text);
  if (data->inputs->is_field && (listed || !source_is_array(states)))
    return REFUSE("%s: a series of fields is a whole array, with no chosen columns and not as text", states->name);
  if (data->inputs->is_field) return SHALE_OK;

  file->chosen.finite = true;
  if (part == PART_TRAIN || listed) return table_mark_columns(data->pool, states, listed, NULL, &file->chosen);
  const bool *taken = POOL_NEW(data->pool, bool, states->columns);
  return taken ? table_match_features(data->pool, data->notes, columns_count(&self->files[PART_TRAIN]), taken, false,
                                      file)
               : SHALE_ERROR_MEMORY;
}

static void note_training(data *data, run_layout runs) {
  series *self = data->state;
  const columns *file = &self->files[PART_TRAIN];
  series_note(data, &self->shape, file->source, runs);
  if (data->inputs->is_field) {
    port_take_shape(data->inputs, file->source, self->shape.history);
    return;
  }

  data->inputs->width = columns_count(file) * self->shape.history;
  table_note_names(data->pool, data->inputs, "feature_names", file);
  table_note_names(data->pool, data->outputs, "target_names", file);
  if (!file->chosen.columns) return;
  json_put(data->pool, data->notes, "table_columns", json_integer(file->source->columns));
  table_note_places(data->pool, data->inputs, "feature_columns", &file->chosen);
}

static shale_status open_part(data *data, part part, const option *node) {
  series *self = data->state;
  collection_request like = data_arrangement_of(data, data->inputs);
  options reader;
  options_open(&reader, node);
  options_require(&reader, "series");
  const option *file = options_node(&reader, "series"), *listed = options_node(&reader, "columns");
  const run_layout runs = series_read_runs(&reader);
  like.text = source_options_from(&reader);
  TRY(options_close(&reader));

  like.has_runs = runs == RUNS_ON_AXIS;
  like.is_one_run = runs == RUNS_NONE;
  TRY(data_open_source(data, file, &like, &self->files[part].source));
  const source *states = self->files[part].source;
  TRY(series_check_runs(node, states));
  if (part != PART_TRAIN) TRY(variables_check(data->pool, data->notes, ROLE_FEATURES, states, false));
  TRY(comm_agree(&data->context->comm, choose_columns(data, part, listed)));
  TRY(data_allow_streaming(data, states));
  series_list_runs(data->pool, states, runs == RUNS_BY_FILE, 0, &self->runs[part]);
  if (part == PART_TRAIN) note_training(data, runs);
  return comm_agree(&data->context->comm, data->pool->status);
}

/* The true counts of samples wait for the seed, which chooses what is held out. */
static shale_status open_series(data *data, options *reader) {
  series *self = data->state = POOL_NEW(data->pool, series, 1);
  TRY(comm_agree(&data->context->comm, self ? SHALE_OK : SHALE_ERROR_MEMORY));
  TRY(data_require_single_ports(data, "a series' states"));
  const option *nodes[PARTS], *mask = options_node(reader, "mask");
  for (part part = 0; part < PARTS; part++) nodes[part] = options_node(reader, part_name(part));
  self->shape = series_read_shape(data, reader);
  data_read_stream(data, reader);
  TRY(options_close(reader));

  for (part part = 0; part < PARTS; part++) {
    if (nodes[part] && data->fractions[part] == 0) TRY(open_part(data, part, nodes[part]));
    if (data->fractions[part] > 0) self->files[part] = self->files[PART_TRAIN];
    data->samples[part] =
        nodes[part] ? MAX(stretch_count_windows(&self->runs[part], series_span(&self->shape, part)), 1) : 0;
  }
  if (!mask) return SHALE_OK;
  json_put(data->pool, data->notes, "masked", json_true());
  return data_open_source(data, mask, NULL, &self->mask);
}

static shale_status find_grid(data *data, part part) {
  series *self = data->state;
  const columns *file = &self->files[part];
  end_facts state = data->inputs->end;
  state.width = self->channels;
  if (!end_is_field(&state)) return SHALE_OK;

  grid_shape ends[ENDS];
  TRY(field_find_grid(&state, file, &ends[INPUT]));
  const shale_status status = model_find_output_grids(data->model, data->pool, ends);
  if (status != SHALE_OK) return FAIL(status, "%s: %s", file->source->name, shale_error_message());
  self->grids[part] = ends[INPUT];
  if (!grid_shapes_equal(ends[INPUT], ends[TARGET]))
    return REFUSE("%s: a state has %s cells, but %s gives %s", file->source->name, grid_phrase(ends[INPUT]).text,
                  port_phrase(data->outputs).text, grid_phrase(ends[TARGET]).text);
  if (!self->mask) return SHALE_OK;
  TRY(field_check_mask_order(self->mask, file->source));
  return data_find_mask_grid(data, self->mask, ends, &(grid_shape){0});
}

static shale_status suit_model(data *data) {
  series *self = data->state;
  const columns *training = &self->files[PART_TRAIN];
  const end_facts *input = &data->inputs->end;
  const bool divides = input->width % self->shape.history == 0;
  if (!training->source) return OPTION_REFUSE(data->node, "the key 'train' is missing");
  self->channels = !end_is_field(input) ? columns_count(training)
                   : divides            ? input->width / self->shape.history
                                        : input->width;
  if (self->mask && !end_is_field(input))
    return data_find_mask_grid(data, self->mask, (grid_shape[ENDS]){0}, &(grid_shape){0});
  TRY(series_suit_model(data, &self->shape, self->channels, training->source->name));

  for (part part = 0; part < PARTS; part++) {
    const columns *file = &self->files[part];
    if (!file->source) continue;
    TRY(find_grid(data, part));
    if (!end_is_field(input) && columns_count(file) != self->channels)
      return REFUSE("%s: a state has %" PRId64 " features; expected %" PRId64, file->source->name, columns_count(file),
                    self->channels);
  }
  return SHALE_OK;
}

static shale_status bind(data *data) {
  series *self = data->state;
  const char *names[PARTS];
  for (part part = 0; part < PARTS; part++)
    names[part] = self->files[part].source ? self->files[part].source->name : NULL;
  TRY(comm_agree(&data->context->comm, suit_model(data)));
  TRY(series_share_runs(data, &self->shape, names, self->runs));
  for (part part = 0; part < PARTS; part++)
    data->samples[part] = stretch_count_windows(&self->runs[part], series_span(&self->shape, part));
  return SHALE_OK;
}

static shale_status measure(data *data, footprint *training, double *data_bytes) {
  const series *self = data->state;
  const grid *g = model_facts_of(data->model).grid;
  const int64_t batch = MIN(trainer_settings_of(data->trainer)->batch, data->samples[PART_TRAIN]);
  *data_bytes = 0;
  for (part part = 0; part < PARTS; part++) {
    if (data->samples[part] == 0) continue;
    const row_reader reader = {.grid = grid_resized(g, self->grids[part])};
    const double state_bytes = (double)(row_reader_cells(&reader) * self->channels) * (double)dtype_size(data->dtype);
    const double states = ceil((double)self->runs[part].items / g->groups), span = series_span(&self->shape, part);
    if (!data->streams) *data_bytes += (states + (g->groups > 1 ? span : 0)) * state_bytes;
    if (part == PART_TRAIN)
      *data_bytes += states * (SHUFFLE_BYTES + STREAMED_SAMPLE_BYTES) +
                     part_streaming_bytes(data, span * state_bytes, (batch - 1) / g->groups + 1);
  }
  return comm_agree(&data->context->comm, trainer_footprint(data->trainer, NULL, batch, training));
}

/* A group holds the states of its share of the windows. */
static shale_status read_states(data *data, part part) {
  series *self = data->state;
  const part_samples *windows = &self->windows[part];
  row_reader *reader = &self->readers[part];
  const int leader = grid_rank(&reader->grid, reader->grid.group, 0);
  const int64_t first = windows->starts[leader], end = windows->starts[leader + 1];
  const int64_t first_state = stretch_window_start(reader->rows, windows->span, first);
  const int64_t states =
      end > first ? stretch_window_start(reader->rows, windows->span, end - 1) + windows->span - first_state : 0;
  if (!data->streams) TRY(comm_agree(&data->context->comm, row_reader_hold(data->pool, reader, first_state, states)));
  TRY(part_supply(&self->windows[part]));
  return part_supply(&self->states[part]);
}

typedef struct {
  const data *data;
  const row_reader *reader;
  uint64_t hash;
} inspection;

static shale_status check_finite(const inspection *work, piece piece) {
  const matrix *states = &piece.streams[INPUT], *mask = piece_weighing(work->data, piece, work->data->inputs).mask;
  int64_t channel = 0;
  const int64_t column = states->grid ? field_find_infinite(states, mask, &channel) : -1;
  if (column < 0) return SHALE_OK;

  const int64_t id = field_cell_id(states, column), cells = grid_cells(states->grid->shape),
                item = piece.shift + id / cells;
  const stretch *run = stretch_of_item(work->reader->rows, item);
  return REFUSE(
      "%s, cell %s, channel %" PRId64 " (counting from 0) is %g; expected a finite number, or a mask that is 0 there",
      series_place(work->reader->file->source, run->first_row + item - run->first_item),
      grid_cell_phrase(states->grid->shape, id % cells).text, channel, block_get(states->local, channel, column));
}

static shale_status inspect_piece(void *argument, pool *pool, piece piece) {
  inspection *work = argument;
  work->hash += data_hash(&piece.streams[INPUT], piece.shift);
  return comm_agree(&work->data->context->comm, check_finite(work, piece));
}

/* Seen as samples of their own, the states are shared out so that each group has those that start its windows. */
static shale_status begin_part(data *data, part part) {
  series *self = data->state;
  comm *comm = &data->context->comm;
  const grid *g = model_facts_of(data->model).grid;
  part_samples *windows = &self->windows[part], *states = &self->states[part];
  const row_reader *reader = &self->readers[part];
  int64_t *window_starts = POOL_NEW(data->pool, int64_t, comm->ranks + 1),
          *state_starts = POOL_NEW(data->pool, int64_t, comm->ranks + 1);
  *windows = part_begin(data);
  *states = part_begin(data);
  TRY(comm_agree(comm, window_starts && state_starts ? data->pool->status : SHALE_ERROR_MEMORY));

  const rule by_group = rule_by_group(g, data->samples[part]);
  (void)rule_on_leaders(g, &by_group, window_starts);
  windows->span = series_span(&self->shape, part);
  windows->starts = window_starts;
  windows->ends = self->window_ends[part];
  windows->ends[INPUT] = (supplied_end){.reader = reader, .levels = self->shape.history};
  windows->ends[TARGET] =
      (supplied_end){.reader = reader, .first_level = self->shape.history, .levels = self->shape.steps[part]};

  for (int rank = 0; rank <= comm->ranks; rank++)
    state_starts[rank] = stretch_window_start(&self->runs[part], windows->span, window_starts[rank]);
  states->span = 1;
  states->starts = state_starts;
  states->ends = self->state_ends[part];
  states->ends[INPUT] = states->ends[TARGET] = (supplied_end){.reader = reader, .levels = 1};
  if (self->mask) TRY(part_read_mask(data, self->mask, self->grids[part], &windows->mask));
  states->mask = windows->mask;
  return SHALE_OK;
}

static shale_status load_part(data *data, part part) {
  series *self = data->state;
  self->readers[part] = (row_reader){.file = &self->files[part],
                                     .rows = &self->runs[part],
                                     .grid = grid_resized(model_facts_of(data->model).grid, self->grids[part]),
                                     .order = data->inputs->order,
                                     .channels = self->channels,
                                     .dtype = data->dtype};
  TRY(begin_part(data, part));
  TRY(read_states(data, part));

  inspection work = {.data = data, .reader = &self->readers[part]};
  TRY(part_visit(&self->states[part], INPUT, inspect_piece, &work));
  if (part == PART_TEST) return SHALE_OK; /* test data shape nothing in a checkpoint */
  if (part == PART_TRAIN && self->mask) TRY(part_fingerprint(&self->states[part], data_stream_of_mask(data), "mask"));
  const int64_t cells = self->grids[part].axes > 0 ? grid_cells(self->grids[part]) : 1;
  return data_fingerprint_sum(data, pool_format(data->pool, "%s_series", part_name(part)), self->channels * cells,
                              self->runs[part].items, work.hash);
}

/* The input and the targets are the same states, so those are in float64 if either wants that. */
static shale_status reread(data *data, const port *port, shale_dtype dtype) {
  series *self = data->state;
  self->wide[port - data->ports] = dtype == SHALE_F64;
  dtype = self->wide[INPUT] || self->wide[TARGET] ? SHALE_F64 : data->dtype;
  for (part part = 0; part < PARTS; part++) {
    if (!self->readers[part].file || self->readers[part].dtype == dtype) continue;
    self->readers[part].dtype = dtype;
    TRY(read_states(data, part));
  }
  return SHALE_OK;
}

static shale_status load(data *data) {
  series *self = data->state;
  part first = PARTS;
  for (part part = 0; part < PARTS; part++) {
    if (data->samples[part] == 0 || data->unwanted[part]) continue;
    TRY(load_part(data, part));
    first = MIN(first, part);
  }
  data_advise_on_chunks(data, self->files[PART_TRAIN].source, series_span(&self->shape, PART_TRAIN));

  for (const port *p = data->ports; p < data->edges && first < PARTS; p++) {
    const part_port own = {.part = &self->states[first], .port = p};
    port_samples samples = part_port_samples(&own);
    samples.file = self->files[first].source;
    samples.repeats = p == data->inputs ? self->shape.history : 1;
    samples.kept = &self->kept;
    TRY(data_normalize(data, p, samples));
  }
  return SHALE_OK;
}

static dataset samples_of(data *data, part part) {
  series *self = data->state;
  dataset windows = part_dataset(&self->windows[part]);
  windows.steps = self->shape.steps[part];
  return windows;
}

static shale_status infer(data *data, double *norm) {
  return part_infer(&((series *)data->state)->windows[PART_TRAIN], norm);
}

const data_kind series_data = {.open = open_series,
                               .bind = bind,
                               .measure = measure,
                               .load = load,
                               .reread = reread,
                               .samples = samples_of,
                               .infer = infer};
