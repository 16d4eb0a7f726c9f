/* Predicting from a time series, and for several steps. */
#include "data/prediction.h"
#include "data/series.h"
#include "data/table.h"

#include <inttypes.h>
#include <string.h>

static const option *series_key(const prediction *request, const char *key) {
  return option_find(option_find(model_facts_of(request->model).notes, "series"), key);
}

static int series_number(const prediction *request, const char *key) {
  int64_t value = 0;
  const option *node = series_key(request, key);
  return node && option_to_integer(node, 0, INT32_MAX, &value) == SHALE_OK ? (int)value : 0;
}

int prediction_history(const prediction *request) {
  const int history = series_number(request, "history");
  return history > 0 && model_input_on(request->model, DOMAIN_SAMPLES).width % history == 0 ? history : 0;
}

int prediction_state_axes(const prediction *request) { return series_number(request, "axes"); }

shale_status prediction_name_input(pool *pool, const prediction *request, const end_file *input,
                                   collection_request *file) {
  const shale_status status = variables_recall(pool, input->notes, &input->end, &input->path, file);
  if (request->variables.count > 0 && input->end.layer == model_input_on(request->model, DOMAIN_SAMPLES).layer)
    *file = (collection_request){.paths = &input->path,
                                 .path_count = 1,
                                 .variables = request->variables.words,
                                 .variable_count = (int)request->variables.count,
                                 .flat = input->end.grid.axes == 0,
                                 .channels_last = input->end.order == ORDER_CHANNELS_LAST,
                                 .grid_axes = input->end.grid.axes,
                                 .knows_sample_axes = file->knows_sample_axes,
                                 .sample_axes = file->sample_axes};
  file->text = request->text;
  file->text.known_names = table_words_of(pool, json_object_get(input->notes, "feature_names"));
  return comm_agree(&request->context->comm, status == SHALE_OK ? pool->status : status);
}

shale_status prediction_check_input(pool *pool, const prediction *request, const end_file *input, const source *file) {
  return variables_check(pool, input->notes, ROLE_FEATURES, file, request->variables.count > 0);
}

bool prediction_has_runs(const prediction *request, const source *file) {
  return prediction_history(request) > 0 && source_is_array(file) && file->axes == prediction_state_axes(request) + 2;
}

shale_status prediction_list_windows(pool *pool, const prediction *request, const source *file,
                                     input_windows *windows) {
  stretch_list all = {0};
  const bool by_file = series_key(request, "runs") != NULL;
  if (windows->is_series)
    series_list_runs(pool, file, by_file, 0, &all);
  else if (file->rows > 0)
    stretch_add(pool, &all, 0, file->rows);
  for (const stretch *run = all.stretches; run < all.stretches + all.count; run++) {
    if (run->count < windows->history && pool->status == SHALE_OK)
      pool->status =
          REFUSE("%s: has a run of %" PRId64 " state%s, and the model starts from %d%s", file->name, run->count,
                 plural(run->count), windows->history, by_file ? "; as in its training, each file is a run" : "");
    stretch_add(pool, &windows->runs, run->first_row, run->count);
  }
  return comm_agree(&request->context->comm, pool->status);
}

/* Variances are not fed back. */
static int64_t state_width(const prediction *request) {
  pool scratch = {0};
  const bool variances = prediction_noted_loss(&scratch, request->outputs).variances;
  pool_release(&scratch);
  return request->outputs->end.width / (variances ? 2 : 1);
}

/* The input's variables are those of one state, or of all. */
static shale_status check_fed_back(const end_file *output, const end_file *input) {
  const json_t *given = variables_in(output->notes, ROLE_TARGETS, &(bool){false}),
               *taken = variables_in(input->notes, ROLE_FEATURES, &(bool){false});
  const size_t count = json_array_size(given) == json_array_size(taken) ? json_array_size(given) : 0;
  for (size_t i = 0; i < count; i++) {
    const char *name = variable_from_note(json_array_get(given, i)).name;
    for (size_t k = 0; k < count; k++)
      if (k != i && strcmp(name, or_empty(json_string_value(json_object_get(json_array_get(taken, k), "name")))) == 0)
        return REFUSE("steps need an output that can be fed back, but '%s' has another place in it than in the input",
                      name);
  }
  return SHALE_OK;
}

shale_status prediction_check_steps(const prediction *request, const end_file *input) {
  const end_facts *from = &request->outputs->end, *to = &input->end;
  if (request->steps == 0) return SHALE_OK;
  if (request->output_count > 1 || request->outputs->probabilities)
    return REFUSE("steps need a model with one output, which is the next state, and not probabilities");
  const int64_t width = state_width(request);
  if (from->kind != to->kind || !grid_shapes_equal(from->grid, to->grid) || to->width % width != 0)
    return REFUSE(
        "steps need an output that can be fed back, but '%s' gives %" PRId64 " channels%s, and '%s' takes %" PRId64,
        from->name, width, grid_shapes_equal(from->grid, to->grid) ? "" : " on another grid", to->name, to->width);
  TRY(check_fed_back(request->outputs, input));
  if (to->width > width && prediction_history(request) == 0)
    WARN(&request->context->comm, "the %" PRId64 " channels of '%s' are taken for %" PRId64 " states, oldest first",
         to->width, to->name, to->width / width);
  return SHALE_OK;
}

void prediction_feed_back(const prediction *request, const matrix *output, const matrix *input) {
  const block states = input->local;
  const int64_t width = state_width(request);
  for (int64_t row = 0; row < states.rows && states.columns > 0; row += width) {
    const block next = row + width < states.rows ? block_part(states, row + width, width, 0, states.columns)
                                                 : block_part(output->local, 0, width, 0, states.columns);
    device_launch(input->device, &COPY_KERNEL(next, block_part(states, row, width, 0, states.columns), false));
  }
}
