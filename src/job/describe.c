/* Says what a job's layers are and how much memory it needs, on this launch or on another. */
#include "io/archive.h"
#include "io/buffer.h"
#include "job/job.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { RANK_LIMIT = 1 << 20 };

/* Makes `launch` rank 0 of the grid in question. */
static shale_status imagine(pool *pool, const char *text, shale_context *launch) {
  comm *comm = &launch->comm;
  options reader;
  TRY(options_open_text(&reader, pool, text));
  int ranks = (int)options_integer(&reader, "ranks", 0, 1, RANK_LIMIT);
  long rows = 0, columns = 0;
  const char *grid = options_text(&reader, "grid", NULL);
  TRY(options_close(&reader));
  comm->rank = 0;
  launch->is_imagined = true;
  if (!ranks && !grid) return SHALE_OK;
  launch->grid_is_free = !grid;
  for (int divisor = 1; divisor * divisor <= ranks; divisor++)
    if (ranks % divisor == 0) rows = divisor, columns = ranks / divisor;
  char *end = NULL;
  if (grid) rows = strtol(grid, &end, 10);
  if (grid) columns = (*end | 32) == 'x' ? strtol(end + 1, &end, 10) : 0;
  if (rows < 1 || columns < 1 || rows > RANK_LIMIT / columns || (end && *end) || (ranks && rows * columns != ranks))
    return REFUSE("grid is '%s'; expected RxC, such as 2x4, to suit the ranks", grid);
  comm->grid_rows = (int)rows;
  comm->grid_columns = (int)columns;
  comm->ranks = (int)(rows * columns);
  return SHALE_OK;
}

/* A block's layers are indented below it. */
/* An ONNX file does not say which axes are a grid, so the user is told what was taken. */
static void print_imported_orders(buffer *text, const shale_job *job) {
  const option *inputs = job->imported ? option_find(job->keys, "inputs") : NULL;
  for (const option *input = inputs ? inputs->first : NULL; input; input = input->next) {
    const option *order = option_find(input, "field");
    buffer_print(text, "%s'%s' is taken as %s%s\n", input == inputs->first ? "\n" : "", input->key,
                 order ? "a field, " : "a plain sample", order ? order->text : "");
  }
}

static void print_layers(buffer *text, const shale_job *job) {
  layer_facts *lines = NULL;
  const int count = model_list_layers(job->model, text->pool, &lines);
  int width = (int)strlen("layer"), types = 12, shapes = 14;
  for (const layer_facts *l = lines; l < lines + count; l++) {
    width = MAX(width, 2 * l->depth + (int)strlen(l->name));
    types = MAX(types, (int)strlen(l->type));
    shapes = MAX(shapes, (int)strlen(shape_phrase(l->shape.dimensions, l->shape.extents).text));
  }

  buffer_print(text, "\n%-*s  %-*s %-*s %-8s %12s\n", width, "layer", types, "type", shapes, "shape", "layout",
               "parameters");
  for (const layer_facts *l = lines; l < lines + count; l++)
    buffer_print(text, "%*s%-*s  %-*s %-*s %-8s %12" PRId64 "\n", 2 * l->depth, "", width - 2 * l->depth, l->name,
                 types, l->type, shapes, shape_phrase(l->shape.dimensions, l->shape.extents).text,
                 layout_name(l->layout), l->parameters);
  buffer_print(text, "%-*s %12" PRId64 "\n", width + types + shapes + 12, "total",
               model_facts_of(job->model).parameters);
  print_imported_orders(text, job);
}

static void print_forecasts(buffer *text, const shale_job *job) {
  static const layout_kind order[] = {LAYOUT_AUTO, LAYOUT_COLUMN, LAYOUT_ELEMENT, LAYOUT_DOMAIN};
  const layout_forecast *forecasts = model_facts_of(job->model).forecasts;
  if (forecasts[LAYOUT_AUTO].seconds == 0) return;
  buffer_print(text, "\n%-18s%12s%24s\n", "estimates", "a step", "memory, without data");
  for (int i = 0; i < COUNT(order); i++) {
    const layout_forecast *f = &forecasts[order[i]];
    if (f->seconds == 0) continue;
    buffer_print(text, "  %-16s%9s ms%24s%s\n", layout_name(order[i]),
                 text_from_rounded(1e3 * f->seconds, f->seconds < 1 ? 3 : 6).text, text_from_bytes(f->bytes).text,
                 f->fits ? "" : "  does not fit");
  }
}

static void print_bytes(buffer *text, const char *name, double bytes) {
  if (bytes > 0) buffer_print(text, "  %-18s%10s\n", name, text_from_bytes(bytes).text);
}

static void print_memory(buffer *text, const shale_job *job, const comm *launch, const job_memory *memory) {
  const grid *g = model_facts_of(job->model).grid;
  buffer_print(text, "\nmemory a rank, on %d rank%s", launch->ranks, plural(launch->ranks));
  if (g->parts == 1 || model_facts_of(job->model).layout == LAYOUT_AUTO)
    buffer_print(text, " as a %dx%d grid", launch->grid_rows, launch->grid_columns);
  if (g->parts > 1)
    buffer_print(text, " with each sample in %s boxes",
                 grid_phrase(grid_shape_of(g->shape.axes, g->base + grid_first_axis(g->shape))).text);
  buffer_print(text, "\n");
  print_bytes(text, "weights", memory->training.weights);
  print_bytes(text, "gradients", memory->training.gradients);
  print_bytes(text, "optimizer state", memory->training.moments);
  print_bytes(text, "best weights", memory->best);
  print_bytes(text, "activations", memory->training.activations);
  print_bytes(text, job->data.streams ? "data, streamed" : "data", memory->data);
  print_bytes(text, "process", memory->process);
  print_bytes(text, "total", memory->host);
  print_bytes(text, "total on the GPU", memory->device);
}

static shale_status print_training(buffer *text, shale_job *job, shale_context *launch) {
  job_memory memory;
  TRY(job_open(job, launch));
  job_advise_on_model(job);
  TRY(job_measure(job, &memory));
  double sizes[] = {memory.process, memory.host}; /* so that all ranks have the same text */
  comm_broadcast(&job->context->comm, 0, sizes, sizeof sizes);
  memory.process = sizes[0];
  memory.host = sizes[1];

  const trainer_settings *training = trainer_settings_of(job->trainer);
  buffer_print(text, "%s: %s", job->path, dtype_name(job->data.dtype));
  for (int i = 0; i < job->data.output_count; i++)
    buffer_print(text, "%s%s", i == 0 ? ", " : " + ", training->losses[i].name);
  buffer_print(text, ", %s; %" PRId64 " epoch%s of %" PRId64 " step%s\n", training->optimizer, job->settings.epochs,
               plural(job->settings.epochs), job->data.steps, plural(job->data.steps));
  for (part part = 0; part < PARTS; part++)
    if (job->data.samples[part])
      buffer_print(text, "  %-7s%" PRId64 " samples\n", part_name(part), job->data.samples[part]);
  print_layers(text, job);
  print_forecasts(text, job);
  print_memory(text, job, &launch->comm, &memory);
  return SHALE_OK;
}

/* A job that only predicts may leave its input's width to the weights. */
static shale_status print_model(buffer *text, shale_job *job, shale_context *launch) {
  const option *inputs = option_find(job->root, "inputs");
  const bool has_width =
      job_imports_model(job) || (inputs && inputs->count > (option_find(inputs, "edge_input") != NULL));
  job_close(job);
  TRY(job_check(job));
  shale_status status = job_open_model(job, launch, NULL, NULL, &(input_hints){.widths = {!has_width}});
  if (status == SHALE_ERROR_INPUT && !has_width)
    return REFUSE("%s; the input's width is unknown, and inputs: {input: WIDTH} would give it", shale_error_message());
  TRY(status);
  buffer_print(text, "%s: %s; a model with no data to train on\n", job->path, dtype_name(job->data.dtype));
  if (!has_width) buffer_print(text, "  shown for an input of width 1; inputs: {input: WIDTH} gives another\n");
  print_layers(text, job);
  job_memory memory = {0};
  for (const weight *w = model_facts_of(job->model).weights; w; w = w->next)
    memory.training.weights += (double)block_entries(w->value.local) * (double)dtype_size(w->value.local.dtype);
  print_memory(text, job, &launch->comm, &memory);
  return SHALE_OK;
}

/* Without a loss, `data` may still say how inputs are scaled and classes named. */
static bool is_for_training(const shale_job *job) {
  static const char *const sources[] = {"train", "edges", "generate"};
  const option *data = option_find(job->root, "data");
  for (int i = 0; i < COUNT(sources); i++)
    if (option_find(data, sources[i])) return true;
  return data && option_find(job->root, "loss");
}

static shale_status describe(pool *pool, shale_job *job, shale_context *launch, const char *options, char **result) {
  comm *comm = &job->context->comm;
  buffer text = {pool};
  TRY(comm_agree(comm, imagine(pool, options, launch)));
  TRY((is_for_training(job) ? print_training : print_model)(&text, job, launch));
  model_advise(job->model);
  return job_hand_over(job, &text, result);
}

shale_status shale_job_describe(shale_job *job, const char *options, char **text) {
  ENTER_MAKING(text, job->context, job);
  TRY(comm_check(&job->context->comm, "shale_job_describe(%s)", or_empty(options)));
  struct options keys;
  options_open(&keys, job->root);
  device *opened = NULL; /* by the real context, which will close it */
  TRY(comm_agree(&job->context->comm, context_device(job->context, options_device(&keys, NULL), &opened)));
  pool pool = {0};
  shale_context launch = *job->context;
  shale_status status = describe(&pool, job, &launch, options, text);
  job_close(job);
  pool_release(&pool);
  return status;
}
