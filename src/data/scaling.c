/* A job's keys normalize, normalize_edges and normalize_targets. */
#include "data/table.h"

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

const char *data_scaling_key(role role) { return keys[role]; }

/* Whether a key has a wish for each of some ports, by their names. */
static bool goes_by_name(const option *node) {
  static const char *const of_a_wish[] = {"type", "refit", "mean", "std"};
  for (int i = 0; i < COUNT(of_a_wish); i++)
    if (option_find(node, of_a_wish[i])) return false;
  return option_names_ports(node);
}

/* Of several outputs, a wish for all is for the regressions. */
const option *data_scaling_of(const data *data, const port *port) {
  const option *node = option_find(data->node, keys[port->role]);
  if (goes_by_name(node)) return port_value(port, node);
  return port->has_peers && port->loss && !loss_is_regression(port->loss) ? NULL : node;
}

/* The keys were checked when the data were begun. */
static wish wish_for(const data *data, const port *port) {
  wish result;
  (void)read_wish(data_scaling_of(data, port), &result);
  return result;
}

shale_status data_check_scalings(const data *data, options *reader) {
  const port *const first[ROLES] = {
      [ROLE_FEATURES] = data->inputs, [ROLE_EDGE_FEATURES] = data->edges, [ROLE_TARGETS] = data->outputs};
  for (role role = 0; role < ROLES; role++) {
    const option *node = options_node(reader, keys[role]);
    if (!goes_by_name(node) || !(first[role]->has_peers || port_value(first[role], node))) {
      TRY(read_wish(node, &(wish){0}));
      continue;
    }
    TRY(data_check_names(data, role, node));
    for (const option *own = node->first; own; own = own->next) TRY(read_wish(option_find(node, own->key), &(wish){0}));
  }
  return SHALE_OK;
}

/* All of a job's wishes together, before its ports are known. */
typedef struct {
  bool samples, refitted_samples, figures;
} needs;

static void add_needs(const option *node, needs *all) {
  wish wanted;
  (void)read_wish(node, &wanted);
  all->samples |= method_needs_samples(wanted.method);
  all->refitted_samples |= method_needs_samples(wanted.method) && wanted.refit;
  all->figures |= has_figures(&wanted);
}

static needs needs_of(const option *data_node) {
  needs all = {0};
  for (role role = 0; role < ROLES; role++) {
    const option *node = option_find(data_node, keys[role]);
    if (goes_by_name(node))
      for (const option *own = node->first; own; own = own->next) add_needs(own, &all);
    else
      add_needs(node, &all);
  }
  return all;
}

bool data_needs_samples(const option *node, bool stored) {
  return stored ? needs_of(node).refitted_samples : needs_of(node).samples;
}

bool data_gives_figures(const option *node) { return needs_of(node).figures; }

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

/* Puts a file's figures in the order of a port's columns, if it names them all. */
static shale_status order_figures(data *data, const port *port, source *file, double *figures) {
  pool *pool = data->pool;
  vocabulary names = table_words_of(pool, port_column_names(port));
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
static shale_status read_figures(data *data, const port *port, const option *node, int64_t width, double *figures) {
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
    if (count == width) TRY(comm_agree(&context->comm, order_figures(data, port, file, figures)));
  }
  for (int64_t i = count; i < width; i++) figures[i] = figures[0];
  return SHALE_OK;
}

static bool has_variances(const port *port) { return port->loss && port->loss->variances; }

static shale_status give_figures(data *data, const port *port, const wish *wanted) {
  comm *comm = &data->context->comm;
  const int64_t width = has_variances(port) ? port->loss->target_rows : port->end.width;
  double *mean = POOL_NEW(data->pool, double, width), *deviation = POOL_NEW(data->pool, double, width);
  TRY(comm_agree(comm, mean && deviation ? SHALE_OK : SHALE_ERROR_MEMORY));
  if (wanted->mean) TRY(read_figures(data, port, wanted->mean, width, mean));
  if (wanted->deviation) TRY(read_figures(data, port, wanted->deviation, width, deviation));
  for (int64_t i = 0; i < width; i++)
    if (deviation[i] == 0) deviation[i] = 1; /* a constant feature is only centred */

  scaling given = {.kind = NORMALIZE_AFFINE, .mean = mean, .deviation = deviation, .chooser = CHOSEN_BY_CALLER};
  if (has_variances(port)) TRY(comm_agree(comm, scaling_add_variances(data->pool, &given, width)));
  return option_locate(wanted->node, normalization_set(port->end.layer, &given));
}

static shale_status give_scaling(data *data, const port *port) {
  const wish wanted = wish_for(data, port);
  if (port->role == ROLE_TARGETS && scales(&wanted) && data->trainer && !loss_is_regression(port->loss))
    return OPTION_REFUSE(wanted.node, "normalize_targets is for regression, but the loss is %s", port->loss->name);
  const char *key = scales(&wanted) ? port_key(data->pool, port, keys[port->role]) : NULL;
  if (key)
    json_put(data->pool, data->fingerprint, key,
             json_string(has_figures(&wanted) ? "given" : method_names[wanted.method]));
  TRY(comm_agree(&data->context->comm, data->pool->status));
  if (wanted.refit) normalization_claim(port->end.layer);
  return has_figures(&wanted) ? give_figures(data, port, &wanted) : SHALE_OK;
}

shale_status data_give_scalings(data *data) {
  for (const port *p = data->ports; p < data->ports + data->port_count; p++)
    if (p->end.layer) TRY(give_scaling(data, p));
  return SHALE_OK;
}

bool data_fits(const data *data, const port *port) {
  const wish wanted = wish_for(data, port);
  return port->end.layer && !has_figures(&wanted) && port->end.normalization->chooser != CHOSEN_BY_FILE;
}

bool data_scales(const data *data, const port *port) {
  const wish wanted = wish_for(data, port);
  const normalization *own = port->end.normalization;
  return own && (own->chooser == CHOSEN_BY_FILE ? own->kind != NORMALIZE_NONE : scales(&wanted));
}

/* A fit gives a constant feature the deviation 1, and only rounding may have made it constant. */
static bool has_constant_feature(const end_facts *end) {
  for (int64_t i = 0; i < end->width; i++)
    if (end->normalization->deviation[i] == 1 && end->normalization->mean[i] != 0) return true;
  return false;
}

static bool may_have_lost_digits(const end_facts *end, const port_samples *samples, bool fitted) {
  if (end->normalization->kind != NORMALIZE_AFFINE || samples->pieces.count == 0 || !samples->file) return false;
  if (samples->dtype == SHALE_F64 || samples->file->dtype == SHALE_F32) return false;
  return end_dtype(end->layer) == SHALE_F64 ||
         (fitted && samples->file->dtype == SHALE_F64 && has_constant_feature(end));
}

static void advise_on_stored(const data *data, const port *port, const wish *wanted) {
  const normalization_kind kind = method_needs_samples(wanted->method) ? NORMALIZE_AFFINE
                                  : wanted->method == METHOD_L1        ? NORMALIZE_L1
                                                                       : NORMALIZE_NONE;
  if (!wanted->node || has_figures(wanted) || kind == port->end.normalization->kind || data->resumes) return;
  WARN(&data->context->comm,
       "%s has no effect, since the weights were trained otherwise; to apply it even so, write "
       "{type: %s, refit: true}",
       keys[port->role], method_names[wanted->method]);
}

static shale_status fit(data *data, const port *port, const wish *wanted, const port_samples *samples) {
  const bool surveys = method_needs_samples(wanted->method);
  const survey_use use = method_survey_use(wanted->method);
  kept_survey own = {0}, *kept = samples->kept ? samples->kept : &own;
  pool scratch = {0};
  shale_status status = SHALE_OK;
  if (surveys && (kept->found.width == 0 || kept->use != use || kept->dtype != samples->dtype)) {
    *kept = (kept_survey){.use = use, .dtype = samples->dtype};
    status = survey_pieces(samples->kept ? data->pool : &scratch, &samples->pieces, use, &kept->found);
  }
  if (status == SHALE_OK)
    status =
        option_locate(wanted->node, normalization_fit(port->end.layer, wanted->method, surveys ? &kept->found : NULL,
                                                      MAX(samples->repeats, 1), has_variances(port)));
  pool_release(&scratch);
  return status;
}

shale_status data_normalize(data *data, const port *port, port_samples samples) {
  const wish wanted = wish_for(data, port);
  const end_facts *end = &port->end;
  if (!end->layer || end->id_count > 0) return SHALE_OK;
  const bool fits = data_fits(data, port) && (samples.pieces.count > 0 || !method_needs_samples(wanted.method));
  if (end->normalization->chooser == CHOSEN_BY_FILE) advise_on_stored(data, port, &wanted);
  if (fits && wanted.node) TRY(fit(data, port, &wanted, &samples));
  if (!may_have_lost_digits(end, &samples, fits)) return SHALE_OK;

  TRY(data->kind->reread(data, port, SHALE_F64));
  samples.dtype = SHALE_F64;
  if (fits) TRY(fit(data, port, &wanted, &samples));
  return end_dtype(end->layer) == SHALE_F64 ? SHALE_OK : data->kind->reread(data, port, data->dtype);
}
