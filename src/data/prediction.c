/* What predictions for tables and for graphs share: the model's ends, and probabilities. */
#include "data/prediction.h"

#include <inttypes.h>
#include <math.h>

static end_file end_file_of(end_facts end, role role, bool has_peers, const json_t *notes, const option *keys) {
  return (end_file){.end = end,
                    .notes = port_notes_in(notes, role, end.name, has_peers),
                    .keys = has_peers ? option_find(option_find(keys, port_notes_key(role)), end.name) : keys};
}

shale_status prediction_list_ends(pool *pool, prediction *request) {
  const shale_model *model = request->model;
  const option *keys = model_facts_of(model).notes;
  const json_t *notes = keys ? json_own(pool, option_to_json(keys)) : NULL;
  request->input_count = shale_model_input_count(model);
  request->output_count = shale_model_output_count(model);
  request->inputs = POOL_NEW(pool, end_file, request->input_count);
  request->outputs = POOL_NEW(pool, end_file, request->output_count);
  TRY(pool->status);
  int of_samples = 0;
  for (int i = 0; i < request->input_count; i++) of_samples += model_input_facts(model, i).kind == DOMAIN_SAMPLES;
  for (int i = 0; i < request->input_count; i++)
    request->inputs[i] = end_file_of(model_input_facts(model, i), ROLE_FEATURES, of_samples > 1, notes, keys);
  for (int i = 0; i < request->output_count; i++)
    request->outputs[i] =
        end_file_of(model_output_facts(model, i), ROLE_TARGETS, request->output_count > 1, notes, keys);
  return SHALE_OK;
}

loss prediction_noted_loss(pool *pool, const end_file *output) {
  const option *name = option_find(output->keys, "loss");
  loss found;
  return name && loss_read(pool, name, output->end.name, output->end.width, &found) == SHALE_OK ? found : (loss){0};
}

static bool is_regression(const end_file *output, const loss *loss) {
  return loss->name ? loss_is_regression(loss) : output->end.normalization->kind != NORMALIZE_NONE;
}

static const char *implied_function(comm *comm, const end_file *output, const loss *loss) {
  if (loss->name) return loss_takes_classes(loss) ? "softmax" : "sigmoid";
  if (output->end.width == 1) return "sigmoid";
  if (!option_find(output->keys, "classes"))
    WARN(comm,
         "%s: the model does not name its loss, so its %" PRId64
         " outputs are taken for classes that exclude each other",
         output->path, output->end.width);
  return "softmax";
}

static void destroy_model(void *owner, void *model) { shale_model_destroy(model); }

static shale_status make_squash(pool *pool, shale_context *context, end_file *output, const char *function) {
  TRY(shale_model_create(context,
                         end_dtype(output->end.layer) == SHALE_F64 ? "device: cpu, dtype: float64" : "device: cpu",
                         &output->squash));
  TRY(comm_agree(&context->comm,
                 pool_defer(pool, destroy_model, NULL, output->squash) ? SHALE_OK : SHALE_ERROR_MEMORY));
  shale_tensor *logits = shale_input(output->squash, 1, &output->end.width, NULL);
  shale_layer_add(output->squash, function, &logits, 1, NULL);
  return shale_model_build(output->squash);
}

shale_status prediction_ask_probabilities(pool *pool, prediction *request, const char *function) {
  comm *comm = &request->context->comm;
  const end_file *regression = NULL;
  bool found = false;
  for (end_file *output = request->outputs; output < request->outputs + request->output_count; output++) {
    if (!output->path) continue;
    const loss loss = prediction_noted_loss(pool, output);
    if (is_regression(output, &loss)) {
      regression = output;
      continue;
    }
    found = output->probabilities = true;
    const char *own = end_squashing(output->end.layer);
    if (own)
      WARN(comm, "probabilities has no effect on '%s', which ends in a %s already", output->end.name, own);
    else
      TRY(make_squash(pool, request->context, output, function ? function : implied_function(comm, output, &loss)));
  }
  if (found || !regression) return SHALE_OK;
  return REFUSE("%s: probabilities are for a classifier, but the model was trained as a regression", regression->path);
}

shale_status prediction_finish(const end_file *output, matrix *values) {
  comm *comm = &values->context->comm;
  double largest = 0;
  TRY(shale_matrix_reduce(values, SHALE_NORM_MAX, &largest));
  if (!isfinite(largest))
    WARN(comm, "%s: some of the predictions are %s", output->path, isnan(largest) ? "NaN" : "infinite");
  if (!output->squash) return SHALE_OK;

  matrix *logits = NULL;
  shale_status status =
      comm_agree(comm, matrix_create(values->context, values->device, values->local.dtype, values->layout, &logits));
  if (status == SHALE_OK) status = matrix_move(values, logits, 0);
  if (status == SHALE_OK) status = shale_model_predict(output->squash, NULL, &logits, &values);
  shale_matrix_destroy(logits);
  return status;
}
