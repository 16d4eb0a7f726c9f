/* Targets: class names, and the checks that they suit the loss and the model. */
#include "train/data.h"

#include "io/text/number.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

shale_status data_list_classes(data *data, const option *node) {
  if (node->kind != OPTION_LIST) return OPTION_REFUSE(node, "classes is no list; expected names, such as [cat, dog]");
  const char **words = POOL_NEW(data->pool, const char *, node->count);
  if (!words) return SHALE_ERROR_MEMORY;
  int count = 0;
  for (const option *item = node->first; item; item = item->next) {
    if (item->kind != OPTION_SCALAR) return OPTION_REFUSE(item, "a class is a list or a mapping; expected its name");
    words[count++] = item->text;
  }
  data->classes = (vocabulary){words, count};
  return SHALE_OK;
}

shale_status data_open_targets(data *data, columns *targets) {
  if (columns_count(targets) != 1) return SHALE_OK;
  vocabulary words = {0};
  TRY(source_vocabulary(targets->source, targets->chosen.columns ? targets->chosen.columns[0] : 0, &words));
  if (data->classes.count == 0 && !data->targets_opened) data->classes = words;
  /* Numbers are class ids, unless some class is itself named by one, as in [-1, 1] or [2, 3, J]. */
  bool numbered = false;
  for (int64_t i = 0; targets->source->table && i < data->classes.count; i++) {
    const char *name = data->classes.words[i];
    numbered |= number_parse(name, name + strlen(name), 0, &(number){0});
  }
  if (data->classes.count > 0 && (words.count > 0 || numbered)) targets->chosen.words = &data->classes;
  data->targets_opened = true;
  return SHALE_OK;
}

static phrase list_classes(const vocabulary *classes) {
  phrase list = {0};
  size_t length = 0;
  for (int64_t i = 0; i < MIN(classes->count, 5); i++)
    length +=
        (size_t)snprintf(list.text + length, sizeof list.text - length, "%s'%.18s'", i ? ", " : "", classes->words[i]);
  if (classes->count > 5) snprintf(list.text + length, sizeof list.text - length, "...");
  return list;
}

shale_status data_note_classes(data *data) {
  const vocabulary *classes = &data->classes;
  if (classes->count == 0) return data->pool->status;
  int64_t width = data->model->outputs[0]->width, room = MAX(width, 2); /* one output tells two classes apart */
  const loss *loss = data->trainer ? &data->trainer->losses[0] : NULL;
  if (loss && loss->regression)
    return OPTION_REFUSE(data->node, "the targets are the words %s, but the loss %s needs numbers",
                         list_classes(classes).text, loss->name);
  if (classes->count > room)
    return OPTION_REFUSE(data->node, "there are %" PRId64 " classes (%s), but the last layer has a width of %" PRId64,
                         classes->count, list_classes(classes).text, width);
  json_t *names = json_put(data->pool, data->notes, "classes", json_array());
  for (int64_t i = 0; i < room; i++)
    json_put(data->pool, names, NULL,
             i < classes->count ? json_from_text(classes->words[i]) : json_sprintf("%" PRId64, i));
  return data->pool->status;
}

shale_status data_target_rows(const data *data, const columns *targets, int64_t *rows) {
  const loss *loss = &data->trainer->losses[0];
  int64_t found = columns_count(targets);
  *rows = data->trainer->target_rows[0];
  if (found == *rows) return SHALE_OK;
  if (loss_takes_classes(loss))
    return REFUSE("%s: has %" PRId64 " targets a sample; %s expects one, a class id or name", targets->source->name,
                  found, loss->name);
  return REFUSE("%s: has %" PRId64 " target%s a sample, but the last layer has a width of %" PRId64,
                targets->source->name, found, found == 1 ? "" : "s", *rows);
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
  const rule *rule = &values->layout.columns;
  return source_place(file->source,
                      first_row + rule_global(rule, comm_part(&values->context->comm, rule->over), local));
}

static shale_status check_targets(const data *data, const columns *targets, int64_t first_row, const matrix *values,
                                  const matrix *weights) {
  const loss *loss = &data->trainer->losses[0];
  int64_t width = data->model->outputs[0]->width;
  bool classes = loss_takes_classes(loss);
  double most = loss->regression ? DBL_MAX : classes ? (double)(width - 1) : 1, value = 0;
  int64_t j = find_outlier(values, weights, loss->regression ? -DBL_MAX : 0, most, classes, &value);
  if (j < 0) return SHALE_OK;
  const char *place = place_of(targets, first_row, values, j);
  if (classes)
    return REFUSE("%s: the label %.9g is out of range; expected a whole number from 0 to %" PRId64
                  ", as the last layer has a width of %" PRId64,
                  place, value, width - 1, width);
  return REFUSE("%s: the target is %.9g; %s expects %s", place, value, loss->name,
                loss->regression ? "a finite number" : "a number from 0 to 1");
}

shale_status data_check_targets(const data *data, const columns *targets, int64_t first_row, const matrix *values,
                                const matrix *weights) {
  return comm_agree(&data->context->comm, check_targets(data, targets, first_row, values, weights));
}

shale_status data_check_weights(const data *data, const columns *file, const matrix *weights) {
  comm *comm = &data->context->comm;
  double value = 0;
  int64_t j = find_outlier(weights, NULL, 0, DBL_MAX, false, &value);
  TRY(comm_agree(comm,
                 j < 0 ? SHALE_OK
                       : REFUSE("%s: the weight is %.9g; expected 0 or more", place_of(file, 0, weights, j), value)));
  int64_t counted = find_outlier(weights, NULL, 0, 0, false, &value) >= 0;
  comm_allreduce(comm, OVER_ALL, &counted, 1, SHALE_I64, REDUCE_MAX);
  return counted ? SHALE_OK : REFUSE("%s: every weight is 0; expected some above that", file->source->name);
}
