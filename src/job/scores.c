/* The scores of an evaluation, as a table. */
#include "job/job.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static void print_name(buffer *text, int width, const char *indent, const char *name) {
  buffer_print(text, "%s", indent);
  for (const char *at = name; *at; at++) buffer_add(text, (unsigned char)*at < ' ' ? " " : at, 1);
  buffer_print(text, "%*s", width - (int)(strlen(indent) + strlen(name)), "");
}

static void print_row(buffer *text, int width, const char *indent, const char *name, scores found) {
  const double figures[] = {found.loss, found.accuracy, found.rmse, found.r2};
  int last = COUNT(figures) - 1;
  while (last > 0 && isnan(figures[last])) last--;
  print_name(text, width, indent, name);
  for (int i = 0; i <= last; i++)
    buffer_print(text, "  %12s", isnan(figures[i]) ? "-" : text_from_rounded(figures[i], 6).text);
  buffer_print(text, "\n");
}

/* A regression of several targets has a line for each. */
static int64_t targets_shown(const port *output) {
  return loss_is_regression(output->loss) && output->loss->target_rows > 1 ? output->loss->target_rows : 0;
}

static void print_step(buffer *text, const shale_job *job, int width, int step, int64_t channel) {
  const char *name = channel < 0 ? "all" : port_channel_name(text->pool, job->data.outputs, channel);
  print_name(text, width, channel < 0 ? "" : "  ", name);
  buffer_print(text, "  %12s", step < 0 ? "all" : text_from_real(step + 1).text);
  for (int persistence = 0; persistence < 2; persistence++)
    buffer_print(text, "  %12s",
                 text_from_rounded(trainer_step_error(job->trainer, step, channel, persistence), 6).text);
  buffer_print(text, "\n");
}

static void print_steps(buffer *text, const shale_job *job, int width) {
  const int steps = trainer_scored_steps(job->trainer);
  buffer_print(text, "\n%-*s  %12s  %12s  %12s\n", width, "output", "step", "rmse", "persistence");
  for (int step = 0; step < steps; step++)
    for (int64_t channel = -1; channel < targets_shown(job->data.outputs); channel++)
      print_step(text, job, width, step, channel);
  if (steps > 1) print_step(text, job, width, -1, -1);
}

void job_print_scores(buffer *text, const shale_job *job, const char *part, int64_t samples) {
  const data *data = &job->data;
  const shale_trainer *trainer = job->trainer;
  size_t width = strlen("output");
  for (const port *output = data->outputs; output < data->outputs + data->output_count; output++) {
    width = MAX(width, strlen(output->end.name));
    for (int64_t k = 0; k < targets_shown(output); k++)
      width = MAX(width, 2 + strlen(port_channel_name(text->pool, output, k)));
  }

  buffer_print(text, "%s: %" PRId64 " samples\n%-*s  %12s  %12s  %12s  %12s\n", part, samples, (int)width, "output",
               "loss", "accuracy", "rmse", "r2");
  for (int i = 0; i < data->output_count; i++) {
    const port *output = &data->outputs[i];
    print_row(text, (int)width, "", output->has_peers ? output->end.name : "all", trainer_output_scores(trainer, i));
    for (int64_t k = 0; k < targets_shown(output); k++)
      print_row(text, (int)width, "  ", port_channel_name(text->pool, output, k),
                trainer_feature_scores(trainer, i, k));
  }
  scores total = NO_SCORES;
  total.loss = trainer_scores(trainer).loss;
  if (data->output_count > 1) print_row(text, (int)width, "", "all", total);
  if (trainer_scored_steps(trainer) > 0) print_steps(text, job, (int)width);
}
