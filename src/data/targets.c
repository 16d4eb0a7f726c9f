/* Targets: class names, and the checks that they suit the loss and the model. */
#include "data/data.h"

#include "io/field_file.h"
#include "io/format.h"
#include "io/graph_file.h"
#include "io/text/number.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

static shale_status list_classes(data *data, vocabulary *classes, const option *node) {
  if (node->kind != OPTION_LIST) return OPTION_REFUSE(node, "classes is no list; expected names, such as [cat, dog]");
  const char **words = POOL_NEW(data->pool, const char *, node->count);
  if (!words) return SHALE_ERROR_MEMORY;
  int count = 0;
  for (const option *item = node->first; item; item = item->next) {
    if (item->kind != OPTION_SCALAR) return OPTION_REFUSE(item, "a class is a list or a mapping; expected its name");
    words[count++] = item->text;
  }
  *classes = (vocabulary){.words = words, .count = count};
  TRY(vocabulary_index(data->pool, classes));

  buffer scratch = {data->pool};
  for (int i = 0; i < count; i++) {
    int64_t first = 0;
    TRY(vocabulary_find(classes, &scratch, words[i], &first));
    if (first == i) continue;
    WARN(&data->context->comm, "classes lists '%s' twice; no label can stand for the second", words[i]);
    break;
  }
  return SHALE_OK;
}

shale_status data_list_classes(data *data, const option *node) {
  if (!data->outputs->name) return list_classes(data, &data->outputs->classes, node);
  if (data->output_count > 1 && !option_names_ports(node))
    return OPTION_REFUSE(node, "classes must say whose they are, as in {%s: [cat, dog]}", data->outputs->name);
  TRY(data_check_names(data, ROLE_TARGETS, node));
  for (port *output = data->outputs; output < data->outputs + data->output_count; output++)
    if (port_value(output, node)) TRY(list_classes(data, &output->classes, port_value(output, node)));
  return SHALE_OK;
}

/* Any word makes a class, so these would otherwise pass unseen. */
static shale_status doubt_classes(const source *file, const vocabulary *classes) {
  vocabulary any_case = {.words = classes->words, .count = classes->count, .letters = CASE_FOLDED};
  TRY(vocabulary_index(file->pool, &any_case));
  buffer scratch = {file->pool};
  for (int64_t i = 0; i < classes->count; i++) {
    int64_t first = 0;
    TRY(vocabulary_find(&any_case, &scratch, classes->words[i], &first));
    if (first == i) continue;
    SOURCE_WARN(file, "%s: '%s' and '%s' are taken for two classes; spell them alike, or list both in `classes`",
                file->name, classes->words[first], classes->words[i]);
    break;
  }

  static const char *const missing[] = {"NA", "N/A", "#N/A", "<NA>", "NaN", "null", "?"};
  for (int i = 0; i < COUNT(missing); i++) {
    int64_t found = 0;
    TRY(vocabulary_find(&any_case, &scratch, missing[i], &found));
    if (found < 0) continue;
    SOURCE_WARN(file,
                "%s: '%s' is taken for a class; if it marks a missing label, remove its rows, and if not, list it "
                "in `classes`",
                file->name, classes->words[found]);
  }
  return SHALE_OK;
}

typedef struct {
  int64_t beyond_ids, unlisted;
} label_counts;

static void count_label(const vocabulary *classes, double label, label_counts *counts) {
  if (isnan(label)) return;
  counts->beyond_ids += label < 0 || label >= (double)classes->count;
  counts->unlisted += vocabulary_find_value(classes, label) < 0;
}

/* An array's labels are class ids, unless they cannot be, and are all among the classes: 1 to 3 for [1, 2, 3]. */
static void judge_labels(comm *comm, label_counts counts, vocabulary *classes) {
  comm_allreduce(comm, OVER_ALL, &counts, 2, SHALE_I64, REDUCE_SUM);
  classes->names_values = counts.beyond_ids > 0 && counts.unlisted == 0;
}

static shale_status count_labels(source *file, int64_t column, const vocabulary *classes, label_counts *counts) {
  enum { PIECE = 4096 };
  const share mine = share_of(&file->context->comm, file->rows);
  for (int64_t first = 0; first < mine.count; first += PIECE) {
    double labels[PIECE];
    const int64_t count = MIN(PIECE, mine.count - first);
    TRY(source_read_range(file, mine.first + first, count, column, 1, SHALE_F64, labels));
    for (int64_t i = 0; i < count; i++) count_label(classes, labels[i], counts);
  }
  return SHALE_OK;
}

static shale_status judge_array(source *file, int64_t column, vocabulary *classes) {
  label_counts counts = {0};
  TRY(comm_agree(&file->context->comm, count_labels(file, column, classes, &counts)));
  judge_labels(&file->context->comm, counts, classes);
  return SHALE_OK;
}

static bool has_numbers(const vocabulary *classes) {
  for (int64_t i = 0; i < classes->count; i++) {
    const char *name = classes->words[i];
    if (number_parse(name, name + strlen(name), 0, &(number){0})) return true;
  }
  return false;
}

shale_status data_open_targets(data *data, port *output, columns *targets) {
  if (columns_count(targets) != 1) return SHALE_OK;
  source *file = targets->source;
  const int64_t column = targets->chosen.columns ? targets->chosen.columns[0] : 0;
  const bool first = !output->targets_opened;
  output->targets_opened = true;
  vocabulary words = {0}, *classes = &output->classes;
  TRY(source_vocabulary(file, column, &words));
  if (first && classes->count == 0 && words.count > 0) {
    *classes = words;
    TRY(comm_agree(&data->context->comm, doubt_classes(file, classes)));
  }
  if (classes->count == 0) return SHALE_OK;

  /* Numbers are class ids, unless some class is itself named by one, as in [-1, 1] or [2, 3, J]. */
  const bool numbered = has_numbers(classes);
  if (first && numbered && !file->table && file->format->read) TRY(judge_array(file, column, classes));
  if (file->table ? words.count > 0 || numbered : classes->names_values) targets->chosen.words = classes;
  return SHALE_OK;
}

static phrase classes_phrase(const vocabulary *classes) {
  phrase list = {0};
  size_t length = 0;
  for (int64_t i = 0; i < MIN(classes->count, 5); i++)
    length +=
        (size_t)snprintf(list.text + length, sizeof list.text - length, "%s'%.18s'", i ? ", " : "", classes->words[i]);
  if (classes->count > 5) snprintf(list.text + length, sizeof list.text - length, "...");
  return list;
}

shale_status data_note_classes(data *data, port *output) {
  const vocabulary *classes = &output->classes;
  if (classes->count == 0) return SHALE_OK;
  const int64_t width = output->end.width, room = MAX(width, 2); /* one output tells two classes apart */
  if (data->trainer && loss_is_regression(output->loss))
    return OPTION_REFUSE(data->node, "the targets are the words %s, but the loss %s needs numbers",
                         classes_phrase(classes).text, output->loss->name);
  if (classes->count > room)
    return OPTION_REFUSE(data->node, "there are %" PRId64 " classes (%s), but %s has a width of %" PRId64,
                         classes->count, classes_phrase(classes).text, port_phrase(output).text, width);
  json_t *names = json_put(data->pool, output->notes, "classes", json_array());
  for (int64_t i = 0; i < room; i++)
    json_put(data->pool, names, NULL,
             i < classes->count ? json_from_text(classes->words[i]) : json_sprintf("%" PRId64, i));
  return data->pool->status;
}

shale_status data_check_target_count(const port *output, const columns *targets) {
  const loss *loss = output->loss;
  const int64_t found = columns_count(targets);
  if (found == loss->target_rows) return SHALE_OK;
  if (loss_takes_classes(loss))
    return REFUSE("%s: has %" PRId64 " targets a sample; %s expects one, a class id or name", targets->source->name,
                  found, loss->name);
  return REFUSE("%s: has %" PRId64 " target%s a sample, but %s has a width of %" PRId64 "%s", targets->source->name,
                found, plural(found), port_phrase(output).text, output->end.width,
                loss->variances ? ", for a mean and a variance of each" : "");
}

/* The first local column with a value outside [least, most], or with a fraction if `whole`; -1 if there is none. */
static int64_t find_outlier(const matrix *values, const matrix *weights, double least, double most, bool whole,
                            double *value) {
  for (int64_t j = 0; j < values->local.columns; j++) {
    if (weights && block_get(weights->local, 0, j) == 0) continue;
    for (int64_t i = 0; i < values->local.rows; i++) {
      *value = block_get(values->local, i, j);
      if (!(*value >= least && *value <= most) || (whole && *value != floor(*value))) return j;
    }
  }
  return -1;
}

static const char *place_of(const columns *file, int64_t first_row, const matrix *values, int64_t local) {
  if (values->grid) return field_place(file->source, first_row, values, local);
  const rule *rule = &values->layout.columns;
  return source_place(file->source,
                      first_row + rule_global(rule, comm_part(&values->context->comm, rule->over), local));
}

/* Labels such as 1 to 3, or -1 and 1, only need their names. */
static phrase advise_classes(double label, int64_t count) {
  phrase advice = {""};
  if (label == -1 && count == 2) return (phrase){"; if the labels are -1 and 1, give `classes: [-1, 1]` under data"};
  if (label != floor(label) || label < 0) return advice;
  if (label != (double)count) return (phrase){"; if the labels are other numbers, list them in `classes` under data"};
  snprintf(advice.text, sizeof advice.text,
           "; if the labels count from 1, list them under data, as `classes: [1, %s%" PRId64 "]`",
           count > 3    ? "2, ..., "
           : count == 3 ? "2, "
                        : "",
           count);
  return advice;
}

static shale_status check_targets(const port *output, const columns *targets, int64_t first_row, const matrix *values,
                                  const matrix *weights) {
  const loss *loss = output->loss;
  const int64_t width = output->end.width;
  const bool classes = loss_takes_classes(loss), regression = loss_is_regression(loss);
  double most = regression ? DBL_MAX : classes ? (double)(width - 1) : 1, value = 0;
  int64_t j = find_outlier(values, weights, regression ? -DBL_MAX : 0, most, classes, &value);
  if (j < 0) return SHALE_OK;
  const char *place = place_of(targets, first_row, values, j);
  if (classes)
    return REFUSE("%s: the label %.9g is out of range; expected a whole number from 0 to %" PRId64
                  ", as %s has a width of %" PRId64 "%s",
                  place, value, width - 1, port_phrase(output).text, width, advise_classes(value, width).text);
  if (regression) return REFUSE("%s: the target is %.9g; %s expects a finite number", place, value, loss->name);
  return REFUSE("%s: the target is %.9g; %s expects a number from 0 to 1%s", place, value, loss->name,
                width == 1 ? advise_classes(value, 2).text : "");
}

bool data_may_name_cells(const port *output) { return has_numbers(&output->classes); }

shale_status data_name_cells(port *output, const columns *file, const matrix *labels, const matrix *weights) {
  vocabulary *classes = &output->classes;
  const block values = labels->local;
  if (values.rows != 1 || file->chosen.words || !has_numbers(classes)) return SHALE_OK;

  label_counts counts = {0};
  for (int64_t j = 0; j < values.columns; j++)
    if (!weights || block_get(weights->local, 0, j) != 0) count_label(classes, block_get(values, 0, j), &counts);
  if (!output->targets_opened) judge_labels(&labels->context->comm, counts, classes);
  output->targets_opened = true;

  shale_status status = SHALE_OK;
  for (int64_t j = 0; classes->names_values && j < values.columns && status == SHALE_OK; j++) {
    const double label = block_get(values, 0, j);
    const int64_t id = vocabulary_find_value(classes, label);
    block_set(values, 0, j, (double)id);
    if (id < 0 && (!weights || block_get(weights->local, 0, j) != 0))
      status = REFUSE("%s: the label %.9g is none of the classes %s", place_of(file, 0, labels, j), label,
                      classes_phrase(classes).text);
  }
  return comm_agree(&labels->context->comm, status);
}

shale_status data_check_targets(const port *output, const columns *targets, int64_t first_row, const matrix *values,
                                const matrix *weights) {
  return comm_agree(&values->context->comm, check_targets(output, targets, first_row, values, weights));
}

bool data_has_any_weight(const matrix *weights) {
  int64_t found = find_outlier(weights, NULL, 0, 0, false, &(double){0}) >= 0;
  comm_allreduce(&weights->context->comm, OVER_ALL, &found, 1, SHALE_I64, REDUCE_MAX);
  return found;
}

shale_status data_check_weights(const columns *file, const matrix *weights) {
  double value = 0;
  int64_t j = find_outlier(weights, NULL, 0, DBL_MAX, false, &value);
  TRY(comm_agree(&weights->context->comm,
                 j < 0 ? SHALE_OK
                       : REFUSE("%s: the weight is %.9g; expected 0 or more", place_of(file, 0, weights, j), value)));
  return data_has_any_weight(weights) ? SHALE_OK
                                      : REFUSE("%s: every weight is 0; expected some above that", file->source->name);
}
