/* A job's keys normalize, normalize_edges and normalize_targets. */
#include "layers/normalization.h"
#include "train/table.h"

#include <inttypes.h>
#include <math.h>

static const char *const keys[ROLES] = {
    [ROLE_FEATURES] = "normalize", [ROLE_EDGE_FEATURES] = "normalize_edges", [ROLE_TARGETS] = "normalize_targets"};

static const char *const method_names[] = {
    [METHOD_NONE] = "none", [METHOD_STANDARD] = "standard", [METHOD_MAX] = "max", [METHOD_L1] = "l1"};

/* A method, or {mean: FILE, std: FILE}. */
typedef struct {
  const option *node;
  normalization_method method;
  const option *mean, *deviation;
  bool refit; /* even if weights come with figures */
} wish;

static bool has_figures(const wish *w) { return w->mean || w->deviation; }

static bool scales(const wish *w) { return has_figures(w) || w->method != METHOD_NONE; }

static shale_status read_wish(const option *node, wish *result) {
  options reader;
  options_open(&reader, node);
  *result = (wish){.node = node, .method = options_choice(&reader, "type", METHOD_NONE, NORMALIZATION_METHODS)};
  result->refit = options_flag(&reader, "refit", false);
  if (!option_find(node, "type")) {
    result->mean = options_node(&reader, "mean");
    result->deviation = options_node(&reader, "std");
  }
  return options_close(&reader);
}

/* The keys were checked when the data were begun. */
static wish wish_for(const option *data_node, role role) {
  wish result;
  (void)read_wish(option_find(data_node, keys[role]), &result);
  return result;
}

shale_status data_check_scalings(options *reader) {
  for (role role = 0; role < ROLES; role++) TRY(read_wish(options_node(reader, keys[role]), &(wish){0}));
  return SHALE_OK;
}

bool data_needs_samples(const option *node, bool stored) {
  for (role role = 0; role < ROLES; role++) {
    const wish wanted = wish_for(node, role);
    if (method_needs_samples(wanted.method) && (wanted.refit || !stored)) return true;
  }
  return false;
}

bool data_gives_figures(const option *node) {
  for (role role = 0; role < ROLES; role++) {
    const wish wanted = wish_for(node, role);
    if (has_figures(&wanted)) return true;
  }
  return false;
}

layer *data_end_of(const data *data, role role) {
  const shale_model *model = data->model;
  if (role == ROLE_TARGETS) return model->outputs[0];
  return model_input_of(model, role == ROLE_EDGE_FEATURES ? KIND_EDGE : KIND_SAMPLE);
}

/* Which of the names each of a file's figures has, in its header or in the index that pandas wrote; or -1. */
static shale_status place_figures(pool *pool, source *file, const vocabulary *names, int64_t *places) {
  static const int64_t index = SOURCE_INDEX_COLUMN;
  const selection words = {.columns = &index, .count = 1, .words = names};
  if (file->rows > 1) {
    if (source_read_local(file, 0, file->rows, &words, SHALE_I64, places) != SHALE_OK) places[0] = -1;
    return SHALE_OK;
  }
  buffer scratch = {pool};
  for (int64_t j = 0; j < file->columns; j++) TRY(vocabulary_find(names, &scratch, source_names(file)[j], &places[j]));
  return SHALE_OK;
}

/* Puts a file's figures in the order of a role's columns, if it names them all. */
static shale_status order_figures(data *data, role role, source *file, double *figures) {
  pool *pool = data->pool;
  vocabulary names = table_words_of(pool, data_column_names(data, role));
  const bool named = file->rows == 1 ? source_names(file) != NULL : file->columns == 1 && file->has_index;
  if (!named || names.count != file->rows * file->columns) return pool->status;
  const double *given = pool_copy(pool, figures, names.count, sizeof *figures);
  int64_t *places = POOL_NEW(pool, int64_t, names.count);
  bool *used = POOL_NEW(pool, bool, names.count);
  if (!given || !places || !used) return SHALE_ERROR_MEMORY;
  names.letters = CASE_FOLDED;
  TRY(vocabulary_index(pool, &names));
  TRY(place_figures(pool, file, &names, places));
  for (int64_t j = 0; j < names.count; j++) {
    if (places[j] < 0 || used[places[j]]) return SHALE_OK;
    used[places[j]] = true;
  }
  for (int64_t j = 0; j < names.count; j++) figures[places[j]] = given[j];
  return SHALE_OK;
}

/* The figures in a file, one for each feature or one for all; or a plain number. */
static shale_status read_figures(data *data, role role, const option *node, int64_t width, double *figures) {
  shale_context *context = data->context;
  int64_t count = 1;
  if (option_to_real(node, -INFINITY, INFINITY, figures) != SHALE_OK) {
    source *file = NULL;
    TRY(data_open_source(data, node, NULL, &file));
    count = file->rows * file->columns;
    if (count != width && count != 1)
      return REFUSE("%s: has %" PRId64 " values; expected one for each of %" PRId64 " features", file->name, count,
                    width);
    matrix to = matrix_describe(context, &context->cpu, SHALE_F64,
                                (distribution){rule_whole(file->columns), rule_whole(file->rows)});
    to.local.address = (uintptr_t)figures;
    TRY(source_read(file, 0, &(selection){.finite = true}, &to, true));
    if (count == width) TRY(comm_agree(&context->comm, order_figures(data, role, file, figures)));
  }
  for (int64_t i = count; i < width; i++) figures[i] = figures[0];
  return SHALE_OK;
}

static shale_status give_figures(data *data, role role, const wish *wanted, layer *end) {
  double *mean = POOL_NEW(data->pool, double, end->width), *deviation = POOL_NEW(data->pool, double, end->width);
  TRY(comm_agree(&data->context->comm, mean && deviation ? SHALE_OK : SHALE_ERROR_MEMORY));
  if (wanted->mean) TRY(read_figures(data, role, wanted->mean, end->width, mean));
  if (wanted->deviation) TRY(read_figures(data, role, wanted->deviation, end->width, deviation));
  for (int64_t i = 0; i < end->width; i++)
    if (deviation[i] == 0) deviation[i] = 1; /* a constant feature is only centred */
  const scaling given = {.kind = NORMALIZE_AFFINE, .mean = mean, .deviation = deviation, .chooser = CHOSEN_BY_CALLER};
  return option_locate(wanted->node, normalization_set(end, &given));
}

static shale_status give_scaling(data *data, role role) {
  comm *comm = &data->context->comm;
  const wish wanted = wish_for(data->node, role);
  layer *end = data_end_of(data, role);
  if (!end) return SHALE_OK;
  if (role == ROLE_TARGETS && scales(&wanted) && data->trainer && !data->trainer->losses[0].regression)
    return OPTION_REFUSE(wanted.node, "normalize_targets is for regression, but the loss is %s",
                         data->trainer->losses[0].name);
  if (scales(&wanted))
    json_put(data->pool, data->fingerprint, keys[role],
             json_string(has_figures(&wanted) ? "given" : method_names[wanted.method]));
  TRY(comm_agree(comm, data->pool->status));
  if (wanted.refit) end->normalization.chooser = CHOSEN_BY_CALLER;
  return has_figures(&wanted) ? give_figures(data, role, &wanted, end) : SHALE_OK;
}

shale_status data_give_scalings(data *data) {
  for (role role = 0; role < ROLES; role++) TRY(give_scaling(data, role));
  return SHALE_OK;
}

bool data_fits(const data *data, role role) {
  const wish wanted = wish_for(data->node, role);
  const layer *end = data_end_of(data, role);
  return end && !has_figures(&wanted) && end->normalization.chooser != CHOSEN_BY_FILE;
}

bool data_scales(const data *data, role role) {
  const wish wanted = wish_for(data->node, role);
  const layer *end = data_end_of(data, role);
  return end &&
         (end->normalization.chooser == CHOSEN_BY_FILE ? end->normalization.kind != NORMALIZE_NONE : scales(&wanted));
}

/* A fit gives a constant feature the deviation 1, and only rounding may have made it constant. */
static bool has_constant_feature(const layer *end) {
  for (int64_t i = 0; i < end->width; i++)
    if (end->normalization.deviation[i] == 1 && end->normalization.mean[i] != 0) return true;
  return false;
}

static bool may_have_lost_digits(const layer *end, const role_samples *samples, bool fitted) {
  if (end->normalization.kind != NORMALIZE_AFFINE || !samples->values || !samples->file) return false;
  if (samples->values->local.dtype == SHALE_F64 || samples->file->dtype == SHALE_F32) return false;
  return layer_outer_dtype(end) == SHALE_F64 ||
         (fitted && samples->file->dtype == SHALE_F64 && has_constant_feature(end));
}

static void advise_on_stored(const data *data, const wish *wanted, const layer *end) {
  const normalization_kind kind = method_needs_samples(wanted->method) ? NORMALIZE_AFFINE
                                  : wanted->method == METHOD_L1        ? NORMALIZE_L1
                                                                       : NORMALIZE_NONE;
  if (!wanted->node || has_figures(wanted) || kind == end->normalization.kind || data->resumes) return;
  WARN(&data->context->comm,
       "%s has no effect, since the weights were trained otherwise; to apply it even so, write "
       "{type: %s, refit: true}",
       wanted->node->key, method_names[wanted->method]);
}

shale_status data_normalize(data *data, role role, role_samples samples) {
  const wish wanted = wish_for(data->node, role);
  layer *end = data_end_of(data, role);
  if (!end) return SHALE_OK;
  const bool fits = data_fits(data, role) && (samples.values || !method_needs_samples(wanted.method));
  if (end->normalization.chooser == CHOSEN_BY_FILE) advise_on_stored(data, &wanted, end);
  if (fits && wanted.node)
    TRY(option_locate(wanted.node, normalization_fit(end, wanted.method, samples.values, samples.weights)));
  if (!may_have_lost_digits(end, &samples, fits)) return SHALE_OK;

  TRY(data->kind->reread(data, role, SHALE_F64));
  if (fits) TRY(option_locate(wanted.node, normalization_fit(end, wanted.method, samples.values, samples.weights)));
  return layer_outer_dtype(end) == SHALE_F64 ? SHALE_OK : data->kind->reread(data, role, data->model->dtype);
}
