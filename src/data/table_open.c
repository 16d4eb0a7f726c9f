/* Finds which columns of which files are a part's features, targets and weights. */
#include "data/fields.h"
#include "data/table.h"

#include <inttypes.h>
#include <string.h>

/* A part that is being opened. Its *table* is the file of its first input. */
typedef struct {
  data *data;
  part part;
  const option *table, *features, *targets, *target, *weights, *lengths, *id, *columns, *ignore;
  source_options text;
  bool inherits_target;
  bool *taken; /* the table's columns that are no features */
} opening;

/* Several ports cannot all have the same columns. */
static shale_status check_ports(const opening *o, const option *node, const port *ports, const option *files,
                                const option *chosen) {
  const bool inputs = ports->role == ROLE_FEATURES;
  const int count = inputs ? o->data->input_count : o->data->output_count;
  TRY(data_check_names(o->data, ports->role, files));
  TRY(data_check_names(o->data, ports->role, chosen));
  for (const port *p = ports; p < ports + count; p++) {
    const option *naming = option_names_ports(files) ? files : option_names_ports(chosen) ? chosen : NULL;
    if (naming && !port_value(p, naming)) return OPTION_REFUSE(naming, "%s has nothing for '%s'", naming->key, p->name);
    if (!naming && p->has_peers && !(inputs && o->part != PART_TRAIN))
      return OPTION_REFUSE(
          node, "%s must say what '%s' gets, as in %s: {%s: FILE, ...} or %s: {%s: [COLUMN, ...], ...}", node->key,
          p->name, inputs ? "features" : "targets", p->name, inputs ? "columns" : "target", p->name);
  }
  return SHALE_OK;
}

static shale_status read_keys(opening *o, const option *node) {
  options reader;
  options_open(&reader, node);
  o->features = options_node(&reader, "features");
  o->targets = options_node(&reader, "targets");
  o->table = options_node(&reader, "table");
  o->target = options_node(&reader, "target");
  o->weights = options_node(&reader, "weights");
  o->lengths = options_node(&reader, "lengths");
  o->id = options_node(&reader, "id");
  o->columns = options_node(&reader, "columns");
  o->ignore = options_node(&reader, "ignore");
  if (o->part != PART_TRAIN) options_node(&reader, "fraction"); /* so that it is suggested */
  options_node(&reader, "series");                              /* likewise */
  o->text = source_options_from(&reader);
  TRY(options_close(&reader));

  const option *training = option_find(o->data->node, "train");
  const bool shares_file =
      o->table ? option_find(training, "table") != NULL : o->data->output_count > 1 && !option_names_ports(o->targets);
  o->inherits_target = !o->target && shares_file;
  if (o->inherits_target) o->target = option_find(training, "target");
  if (o->id && o->id->kind != OPTION_SCALAR) return OPTION_REFUSE(o->id, "id must name one column");
  if (o->table ? !o->target || o->features || o->targets : !o->features || !o->targets)
    return OPTION_REFUSE(node, "%s needs either {features: FILE, targets: FILE} or {table: FILE, target: COLUMN}",
                         node->key);
  if (o->columns && o->part != PART_TRAIN)
    return OPTION_REFUSE(o->columns, "columns belongs to train; later tables are matched to that one");
  TRY(data_check_names(o->data, ROLE_FEATURES, o->ignore));
  TRY(data_check_names(o->data, ROLE_TARGETS, o->weights));
  TRY(check_ports(o, node, o->data->inputs, o->features, o->columns));
  return check_ports(o, node, o->data->outputs, o->targets, o->target);
}

static source *table_of(const opening *o) { return o->data->inputs->files[o->part]->source; }

/* A file with a row for each sample. */
static shale_status open_beside(const opening *o, const option *node, collection_request like, source **file) {
  const source *table = table_of(o);
  like.text.expected_rows = table->rows;
  TRY(data_open_source(o->data, node, &like, file));
  if ((*file)->rows == table->rows) return SHALE_OK;
  return REFUSE("%s: has %" PRId64 " rows; expected %" PRId64 ", one for each sample in %s", (*file)->name,
                (*file)->rows, table->rows, table->name);
}

static shale_status open_input(const opening *o, port *input) {
  data *data = o->data;
  source **file = &input->files[o->part]->source;
  collection_request like = data_arrangement_of(data, input);
  like.text = o->text;
  like.text.known_names = table_words_of(data->pool, json_object_get(input->notes, "feature_names"));
  TRY(comm_agree(&data->context->comm, data->pool->status));
  if (input == data->inputs) {
    TRY(data_open_source(data, o->table ? o->table : port_value(input, o->features), &like, file));
    return (*file)->rows > 0 ? SHALE_OK : REFUSE("%s: has no samples; expected a row for each", (*file)->name);
  }
  if (option_names_ports(o->features)) return open_beside(o, port_value(input, o->features), like, file);
  *file = table_of(o);
  return SHALE_OK;
}

static shale_status open_output(const opening *o, port *output) {
  source **file = &output->files[o->part]->source;
  if (o->targets && (output == o->data->outputs || option_names_ports(o->targets)))
    return open_beside(o, port_value(output, o->targets), data_arrangement_of(o->data, output), file);
  *file = o->table ? table_of(o) : o->data->outputs->files[o->part]->source;
  return SHALE_OK;
}

/* Weights or lengths are a column of the table, unless it has none of that name and they look like a path. */
static shale_status open_column(const opening *o, const option *node, columns *column) {
  if (!node) return SHALE_OK;
  const char *text = node->text;
  const bool in_table =
      o->table && text && (source_find_column(table_of(o), text, &(int64_t){0}) == SHALE_OK || !strpbrk(text, "./"));
  TRY(comm_agree(&o->data->context->comm, o->data->pool->status));
  if (!in_table) return open_beside(o, node, (collection_request){.flat = true}, &column->source);
  column->source = table_of(o);
  return SHALE_OK;
}

static shale_status choose_column(const opening *o, const option *node, const char *noun, columns *column) {
  if (column->source == table_of(o))
    TRY(table_mark_columns(o->data->pool, column->source, node, o->taken, &column->chosen));
  if (!column->source || columns_count(column) == 1) return SHALE_OK;
  return REFUSE("%s: has %" PRId64 " columns; expected one %s for each sample", column->source->name,
                columns_count(column), noun);
}

static shale_status match_targets(const opening *o, const port *output, int64_t least) {
  return table_match_names(o->data->pool, output->notes, "target_names", "target", least, output->files[o->part]);
}

/* Like the features: by name, or else by their places in a table as wide as that of training. */
static shale_status inherit_targets(const opening *o, const port *output) {
  columns *targets = output->files[o->part];
  TRY(match_targets(o, output, 1));
  const json_t *places = json_object_get(output->notes, "target_columns");
  if (targets->chosen.columns || !places ||
      json_integer_value(json_object_get(output->notes, "table_columns")) != targets->source->columns)
    return SHALE_OK;
  int64_t count = (int64_t)json_array_size(places), *positions = POOL_NEW(o->data->pool, int64_t, count);
  if (!positions) return SHALE_ERROR_MEMORY;
  for (int64_t j = 0; j < count; j++) positions[j] = json_integer_value(json_array_get(places, (size_t)j));
  targets->chosen = (selection){.columns = positions, .count = count};
  return SHALE_OK;
}

static shale_status choose_targets(const opening *o, const port *output) {
  columns *targets = output->files[o->part];
  selection *chosen = &targets->chosen;
  const option *listed = port_value(output, o->target);
  if (o->inherits_target) TRY(inherit_targets(o, output));
  if (!chosen->columns) TRY(table_mark_columns(o->data->pool, targets->source, listed, NULL, chosen));
  if (!listed && o->part != PART_TRAIN) TRY(match_targets(o, output, 2));
  for (int64_t j = 0; o->table && chosen->columns && j < chosen->count; j++)
    if (chosen->columns[j] >= 0) o->taken[chosen->columns[j]] = true;
  return SHALE_OK;
}

static shale_status choose_training_features(const opening *o, port *input, const bool *taken) {
  pool *pool = o->data->pool;
  const option *listed = port_value(input, o->columns);
  columns *features = input->files[PART_TRAIN];
  const source *file = features->source;
  int64_t *positions = POOL_NEW(pool, int64_t, file->columns);
  if (!positions) return SHALE_ERROR_MEMORY;
  table_choose_rest(file, taken, positions, &features->chosen);
  TRY(table_mark_columns(pool, file, listed, NULL, &features->chosen));
  for (int64_t j = 0; j < features->chosen.count; j++)
    if (features->chosen.columns[j] < 0 || taken[features->chosen.columns[j]])
      return OPTION_REFUSE(listed, "item %" PRId64 " of columns has another use; expected only features", j);
  if (features->chosen.count == 0) return REFUSE("%s: has no column left for the features", file->name);
  features->chosen.finite = true;
  input->width = features->chosen.count;
  table_simplify(features);

  table_note_names(pool, input, "feature_names", features);
  if (!features->chosen.columns) return pool->status;
  json_put(pool, input->notes, "table_columns", json_integer(file->columns));
  table_note_places(pool, input, "feature_columns", &features->chosen);
  return pool->status;
}

/* A field takes all of an array, whose cells may be far too many to list. */
static bool takes_all(const opening *o, const port *input) {
  return input->is_field && source_is_array(input->files[o->part]->source) && !o->table && !o->id && !o->ignore &&
         !port_value(input, option_find(option_find(o->data->node, "train"), "columns"));
}

static shale_status choose_features(const opening *o, port *input) {
  if (takes_all(o, input)) {
    const source *file = input->files[o->part]->source;
    if (file->columns == 0)
      return REFUSE("%s: has the shape %s, so its samples have no cells", file->name,
                    shape_phrase(file->axes, file->shape).text);
    return SHALE_OK;
  }

  pool *pool = o->data->pool;
  columns *features = input->files[o->part];
  const bool in_table = features->source == table_of(o);
  bool *taken = in_table && o->taken ? o->taken : POOL_NEW(pool, bool, features->source->columns);
  if (!taken) return SHALE_ERROR_MEMORY;
  if (in_table || option_names_ports(o->ignore))
    TRY(table_mark_columns(pool, features->source, port_value(input, o->ignore), taken, NULL));
  if (o->part == PART_TRAIN) return choose_training_features(o, input, taken);
  const bool shared = input->has_peers && !option_names_ports(o->features);
  return table_match_features(pool, input->notes, input->width, taken, shared, features);
}

static void note_targets(const opening *o, port *output) {
  pool *pool = o->data->pool;
  const columns *targets = output->files[PART_TRAIN];
  table_note_names(pool, output, "target_names", targets);
  if (!o->table) return;
  json_put(pool, output->notes, "table_columns", json_integer(targets->source->columns));
  table_note_places(pool, output, "target_columns", &targets->chosen);
}

static shale_status choose_columns(opening *o, part_columns *others) {
  data *data = o->data;
  const source *table = table_of(o);
  if (!takes_all(o, data->inputs)) o->taken = POOL_NEW(data->pool, bool, table->columns);
  TRY(data->pool->status);
  for (int i = 0; i < data->output_count; i++) TRY(choose_targets(o, &data->outputs[i]));
  TRY(table_mark_columns(data->pool, table, o->id, o->taken, NULL));
  for (int i = 0; i < others->weight_count; i++)
    TRY(choose_column(o, port_value(&data->outputs[i], o->weights), "weight", &others->weights[i]));
  TRY(choose_column(o, o->lengths, "length", &others->lengths));
  for (int i = 0; i < data->input_count; i++) TRY(choose_features(o, &data->inputs[i]));
  for (int i = 0; o->part == PART_TRAIN && i < data->output_count; i++) note_targets(o, &data->outputs[i]);
  return data->pool->status;
}

shale_status table_open_files(data *data, part part, const option *node, part_columns *others) {
  comm *comm = &data->context->comm;
  opening o = {.data = data, .part = part};
  TRY(read_keys(&o, node));
  for (port *p = data->ports; p < data->edges; p++) p->files[part] = POOL_NEW(data->pool, columns, 1);
  others->weight_count = option_names_ports(o.weights) ? data->output_count : o.weights != NULL;
  others->weights = POOL_NEW(data->pool, columns, others->weight_count);
  TRY(comm_agree(comm, data->pool->status));
  for (port *input = data->inputs; input < data->outputs; input++) {
    TRY(open_input(&o, input));
    if (part == PART_TRAIN && takes_all(&o, input)) port_take_shape(input, input->files[part]->source, 1);
  }
  for (int i = 0; i < data->output_count; i++) TRY(open_output(&o, &data->outputs[i]));
  for (int i = 0; i < others->weight_count; i++)
    TRY(open_column(&o, port_value(&data->outputs[i], o.weights), &others->weights[i]));
  TRY(open_column(&o, o.lengths, &others->lengths));
  for (port *p = data->ports; p < data->edges; p++) {
    const source *file = p->files[part]->source;
    if (part != PART_TRAIN) TRY(variables_check(data->pool, p->notes, p->role, file, false));
    if (part == PART_TRAIN && !(o.table && p->role == ROLE_TARGETS)) port_note_variables(data->pool, p, file);
    if (dimensions_check_order(file->name, file->dimensions, "the first input", table_of(&o)->dimensions) != SHALE_OK)
      WARN(comm, "%s, unless the model does", shale_error_message());
    TRY(data_allow_streaming(data, file));
  }
  if (o.lengths) json_put(data->pool, data->notes, "lengths", json_true());
  TRY(comm_agree(comm, choose_columns(&o, others)));
  data->samples[part] = table_of(&o)->rows;
  for (int i = 0; i < data->output_count; i++)
    TRY(data_open_targets(data, &data->outputs[i], data->outputs[i].files[part]));
  return SHALE_OK;
}
