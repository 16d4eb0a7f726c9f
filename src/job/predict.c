/* shale_predict_file: opens the model, and gives each of its inputs and outputs a file. */
#include "data/prediction.h"
#include "io/file.h"
#include "io/graph_file.h"
#include "job/job.h"

#include <string.h>
#include <strings.h>

enum { STEP_LIMIT = 10000000 };

/* The files for a model's inputs, or for its outputs. */
typedef struct {
  const char *noun, *usual; /* the second serves those that `named` leaves out, or is NULL */
  const option *named;      /* a mapping from names to paths, or NULL */
} file_choice;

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
static shale_status read_widths(shale_context *context, const char *path, const char *features,
                                const prediction *request, input_hints *hints) {
  const char *paths[DOMAIN_KINDS] = {features, request->edge_features};
  shale_status status = SHALE_OK;
  for (int kind = 0; kind < DOMAIN_KINDS && status == SHALE_OK; kind++) {
    pool pool = {0};
    source *file = NULL;
    collection_request wanted = {
        .paths = &paths[kind],
        .path_count = 1,
    };
    if (kind == DOMAIN_SAMPLES) {
      wanted.text = request->text;
      wanted.variables = request->variables.words;
      wanted.variable_count = (int)request->variables.count;
    }
    if (paths[kind]) status = collection_open(&pool, context, &wanted, &file);
    if (file && status == SHALE_OK)
      hints->widths[kind] = file->columns - (kind == DOMAIN_SAMPLES && request->id && file->columns > 1);
    for (int axis = 1; file && status == SHALE_OK && kind == DOMAIN_SAMPLES && axis < file->axes; axis++)
      hints->sample.extents[hints->sample.dimensions++] = file->shape[axis];
    pool_release(&pool);
  }
  if (status != SHALE_OK || !request->edges || request->edge_features) return status;
  return read_width_of_edges(context, path, request->edges, &hints->widths[DOMAIN_EDGES]);
}

static shale_status check_graph(const char *path, const prediction *request) {
  const bool uses_graph = model_facts_of(request->model).uses_graph;
  if (uses_graph && !request->edges) return REFUSE("%s: the model has graph layers, and so needs edges", path);
  if (request->edge_features && !request->edges) return REFUSE("%s: edge features need edges", request->edge_features);
  if (request->edges && (request->mask || request->lengths || model_facts_of(request->model).has_fields))
    return REFUSE("%s: a graph goes with neither fields, a mask nor lengths", request->edges);
  if (request->edges && !uses_graph)
    WARN(&request->context->comm, "%s: the edges have no effect, since %s has no graph layers", request->edges, path);
  if (model_input_on(request->model, DOMAIN_SAMPLES).layer) return SHALE_OK;
  return REFUSE("%s: the model has no input for samples or nodes, so only a program can run it", path);
}

static shale_status read_choice(options *reader, const char *key, file_choice *choice) {
  choice->named = options_node(reader, key);
  if (choice->usual && !*choice->usual) choice->usual = NULL;
  if (!choice->named)
    return choice->usual ? SHALE_OK : REFUSE("the path of the model, the features or the output is missing");
  bool sound = choice->named->kind == OPTION_MAP && choice->named->count > 0;
  for (const option *file = choice->named->first; file; file = file->next) sound &= file->kind == OPTION_SCALAR;
  return sound ? SHALE_OK : REFUSE("%s must give files by name, as in %s: {NAME: FILE}", key, key);
}

static shale_status give_named_files(const char *path, const file_choice *choice, end_file *ends, int count) {
  for (const option *file = choice->named ? choice->named->first : NULL; file; file = file->next) {
    suggestion nearest = {.typed = file->key};
    end_file *found = NULL;
    for (end_file *end = ends; end < ends + count; end++) {
      suggestion_offer(&nearest, end->end.name);
      if (strcmp(end->end.name, file->key) == 0) found = end;
    }
    if (!found)
      return REFUSE("%s: the model has no %s '%s'%s", path, choice->noun, file->key, suggestion_phrase(&nearest).text);
    found->path = file->text;
  }
  return SHALE_OK;
}

/* One table may serve several inputs, which each find their columns in it. */
static shale_status give_input_files(const char *path, const file_choice *choice, prediction *request) {
  TRY(give_named_files(path, choice, request->inputs, request->input_count));
  end_file *first_unnamed = NULL;
  for (end_file *input = request->inputs; input < request->inputs + request->input_count; input++) {
    if (input->end.kind == DOMAIN_EDGES && input->path && !request->edge_features) request->edge_features = input->path;
    if (input->end.kind == DOMAIN_EDGES || input->path) continue;
    if (!choice->usual) return REFUSE("%s: the input '%s' has no file", path, input->end.name);
    input->path = choice->usual;
    if (first_unnamed)
      first_unnamed->shares_file = input->shares_file = true;
    else
      first_unnamed = input;
  }
  if (choice->usual && !first_unnamed)
    WARN(&request->context->comm, "%s: has no effect, since each input has a file of its own", choice->usual);
  return SHALE_OK;
}

/* An output without a file is not written. */
static shale_status give_output_files(const char *path, const file_choice *choice, prediction *request) {
  end_file *outputs = request->outputs, *unnamed = NULL;
  TRY(give_named_files(path, choice, outputs, request->output_count));
  for (end_file *output = outputs; choice->usual && output < outputs + request->output_count; output++) {
    if (output->path) continue;
    if (unnamed)
      return REFUSE(
          "%s: the model has the outputs '%s' and '%s'; give a file to each that is wanted, as in --output %s=%s", path,
          unnamed->end.name, output->end.name, unnamed->end.name, choice->usual);
    unnamed = output;
    output->path = choice->usual;
  }
  if (choice->usual && !unnamed)
    return REFUSE("%s: no output is left for it, since each has a file of its own", choice->usual);
  for (int i = 0; i < request->output_count; i++)
    for (int k = 0; outputs[i].path && k < i; k++)
      if (outputs[k].path && strcmp(outputs[k].path, outputs[i].path) == 0)
        return REFUSE("%s: is the file of both '%s' and '%s'; expected one for each", outputs[i].path,
                      outputs[k].end.name, outputs[i].end.name);
  return SHALE_OK;
}

static shale_status check_writable(comm *comm, const file_choice *outputs) {
  if (outputs->usual) TRY(file_check_writable(comm, outputs->usual));
  for (const option *file = outputs->named ? outputs->named->first : NULL; file; file = file->next)
    TRY(file_check_writable(comm, file->text));
  return SHALE_OK;
}

/* `probabilities` is a flag, or names the function. */
static bool read_probabilities(options *reader, const char **function) {
  static const char *const functions[] = {"softmax", "sigmoid"};
  const char *text = options_text(reader, "probabilities", "");
  for (int i = 0; i < COUNT(functions); i++)
    if (strcasecmp(text, functions[i]) == 0) *function = functions[i];
  return *function || options_flag(reader, "probabilities", false);
}

/* A list, or names with commas between them. */
static shale_status read_variables(pool *pool, const option *node, vocabulary *names) {
  if (!node) return SHALE_OK;
  const char **words = POOL_NEW(pool, const char *, COLLECTION_VARIABLE_LIMIT + 1);
  char *text = pool_format(pool, "%s", or_empty(node->text)), *rest = NULL;
  if (!words || !text) return SHALE_ERROR_MEMORY;
  *names = (vocabulary){.words = words};
  for (char *word = strtok_r(text, ",", &rest); word && names->count <= COLLECTION_VARIABLE_LIMIT;
       word = strtok_r(NULL, ",", &rest))
    words[names->count++] = word + strspn(word, " ");
  for (const option *item = node->first; item && names->count <= COLLECTION_VARIABLE_LIMIT; item = item->next)
    words[names->count++] = or_empty(item->text);
  if (names->count > 0 && names->count <= COLLECTION_VARIABLE_LIMIT) return SHALE_OK;
  return REFUSE("variables must list 1 to %d names", COLLECTION_VARIABLE_LIMIT);
}

static shale_status predict(pool *pool, const char *path, file_choice inputs, file_choice outputs, const char *text,
                            prediction *request) {
  shale_context *context = request->context;
  options reader;
  const char *function = NULL;
  TRY(comm_agree(&context->comm, options_open_text(&reader, pool, text)));
  TRY(read_choice(&reader, "inputs", &inputs));
  TRY(read_choice(&reader, "outputs", &outputs));
  request->edges = options_text(&reader, "edges", NULL);
  request->edge_features = options_text(&reader, "edge_features", NULL);
  request->id = options_text(&reader, "id", NULL);
  request->lengths = options_text(&reader, "lengths", NULL);
  request->mask = options_text(&reader, "mask", NULL);
  request->steps = (int)options_integer(&reader, "steps", 0, 1, STEP_LIMIT);
  request->verbatim = options_flag(&reader, "verbatim", false);
  request->text = source_options_from(&reader);
  const bool probabilities = read_probabilities(&reader, &function);
  TRY(fault_report(&reader.fault));
  TRY(comm_agree(&context->comm, read_variables(pool, options_node(&reader, "variables"), &request->variables)));
  TRY(check_writable(&context->comm, &outputs));

  input_hints hints = {0};
  if (job_is_named(path) || onnx_is_named(path)) TRY(read_widths(context, path, inputs.usual, request, &hints));
  TRY(model_open(pool, context, path, &reader, &hints, &request->model));
  TRY(comm_agree(&context->comm, prediction_list_ends(pool, request)));
  TRY(give_input_files(path, &inputs, request));
  TRY(check_graph(path, request));
  TRY(give_output_files(path, &outputs, request));
  if (probabilities) TRY(prediction_ask_probabilities(pool, request, function));
  return request->edges ? graph_predict(pool, request) : table_predict(pool, request);
}

shale_status shale_predict_file(shale_context *context, const char *model, const char *features, const char *output,
                                const char *options) {
  ENTER(context);
  TRY(comm_check(&context->comm, "shale_predict_file(%s, %s, %s, %s)", or_empty(model), or_empty(features),
                 or_empty(output), or_empty(options)));
  if (!model) return REFUSE("the path of the model, the features or the output is missing");
  pool pool = {0};
  prediction request = {.context = context};
  shale_status status = predict(&pool, model, (file_choice){.noun = "input", .usual = features},
                                (file_choice){.noun = "output", .usual = output}, options, &request);
  pool_release(&pool);
  shale_model_destroy(request.model);
  return status;
}
