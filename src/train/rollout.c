/* Rollouts. The first input is some *states*, oldest first and joined along the channels, and the output is the next.
 * Each step drops the oldest and adds that one, in the caller's units. */
#include "io/source.h"
#include "train/members.h"

shale_status trainer_set_rollout(shale_trainer *trainer, int steps, int most_steps) {
  const shale_model *model = trainer->model;
  const layer *input = model->inputs[0], *output = model->outputs[0];
  const loss *loss = trainer->settings.losses;
  if (model->output_count != 1)
    return REFUSE("a rollout needs one output, the next state; the model has %d", model->output_count);
  if (!loss->name || !loss_is_regression(loss))
    return REFUSE("a rollout needs the loss of a regression, such as mse, and not %s",
                  loss->name ? loss->name : "none");
  if (output->kind != input->kind || !grid_shapes_equal(output->grid, input->grid) ||
      input->width % loss->target_rows != 0) {
    const shape given = layer_sample_shape(output, output->grid), taken = layer_sample_shape(input, input->grid);
    return REFUSE("layer '%s' gives %s, which cannot be fed back to '%s' of %s; expected one state, on the same grid",
                  output->name, shape_phrase(given.dimensions, given.extents).text, input->name,
                  shape_phrase(taken.dimensions, taken.extents).text);
  }

  trainer->settings.rollout = steps;
  trainer->settings.most_steps = MAX(steps, most_steps);
  return SHALE_OK;
}

static int count_steps(const shale_trainer *trainer, value **streams) {
  const value *targets = streams[stream_of_target(trainer->model, 0)];
  return trainer->settings.rollout && targets ? (int)(targets->form.channels / trainer->settings.losses->target_rows)
                                              : 1;
}

static value *describe_next_input(const shale_trainer *trainer, tape *tape, value *input, value *means) {
  const int64_t channels = means->form.channels, kept = input->form.channels - channels;
  value *state = tape_cast(tape, describe_denormalized(tape, means, &trainer->model->outputs[0]->normalization),
                           input->form.dtype);
  if (state->form.domain != input->form.domain)
    plan_check(tape->plan,
               REFUSE("on a grid of this size the output has other cells than the input, so it cannot be fed back"));
  return kept > 0 ? tape_concat(tape, VALUES(tape_slice(tape, input, channels, kept), state)) : state;
}

value **trainer_describe_model(const shale_trainer *trainer, tape *tape, value **streams, value *const *weights,
                               silencing silencing) {
  const shale_model *model = trainer->model;
  const int steps = count_steps(trainer, streams);
  if (steps <= 1) return model_describe(tape, model, streams, weights, silencing);

  const loss *loss = trainer->settings.losses;
  value **inputs = pool_copy(&tape->plan->pool, streams, model->input_count, sizeof(value *)), **outputs = NULL;
  value **parts = POOL_NEW(&tape->plan->pool, value *, 2 * (int64_t)steps);
  if (!inputs || !parts) return NULL;
  for (int step = 0; step < steps; step++) {
    tape->rollout_step = step;
    if (step > 0) inputs[0] = describe_next_input(trainer, tape, inputs[0], parts[step - 1]);
    outputs = tape_is_sound(tape) ? model_describe(tape, model, inputs, weights, silencing) : NULL;
    if (!outputs) return NULL;
    parts[step] = tape_slice(tape, outputs[0], 0, loss->target_rows);
    if (loss->variances) parts[steps + step] = tape_slice(tape, outputs[0], loss->target_rows, loss->target_rows);
  }

  outputs[0] = tape_concat(tape, parts, loss->variances ? 2 * steps : steps);
  return outputs;
}

value *trainer_describe_scaled(const shale_trainer *trainer, tape *tape, int output, value *x,
                               value *scale(struct tape *, value *, const normalization *)) {
  const normalization *own = &trainer->model->outputs[output]->normalization;
  const int64_t channels = trainer->settings.losses[output].target_rows, steps = x->form.channels / channels;
  if (steps <= 1 || own->kind == NORMALIZE_NONE) return scale(tape, x, own);

  value **parts = POOL_NEW(&tape->plan->pool, value *, steps);
  if (!parts) return &tape->failed;
  for (int64_t step = 0; step < steps; step++)
    parts[step] = scale(tape, tape_slice(tape, x, step * channels, channels), own);
  return tape_concat(tape, parts, (int)steps);
}

value *trainer_describe_persistence(const shale_trainer *trainer, tape *tape, value **streams) {
  const int steps = count_steps(trainer, streams);
  const int64_t channels = trainer->settings.losses->target_rows;
  value **parts = POOL_NEW(&tape->plan->pool, value *, steps);
  if (!parts || !streams[0]) return &tape->failed;
  value *last = tape_slice(tape, streams[0], streams[0]->form.channels - channels, channels);
  for (int step = 0; step < steps; step++) parts[step] = last;
  return tape_concat(tape, parts, steps);
}
