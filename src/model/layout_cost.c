/* The cost model. Its speeds are fixed, so that a job has the same layouts on every run. */
#include "model/layout_cost.h"

#include <math.h>

/* Of a thread or a GPU: float32 operations, and bytes to or from memory, in a second. Of a rank: a message's start, and
 * the bytes that it sends in a second. */
typedef struct {
  double operations, memory, latency, network;
} speeds;

static const speeds cpu_speeds = {.operations = 50e9, .memory = 10e9, .latency = 2e-6, .network = 4e9};
static const speeds gpu_speeds = {.operations = 20e12, .memory = 1.5e12, .latency = 10e-6, .network = 50e9};

enum {
  MANY_SAMPLES = 1 << 16, /* that a prediction is taken to have, unless they are fields */
  UPDATE_PASSES = 8,      /* over a weight, by Adam and the check of its gradient */
  MOMENTS = 2,
  PLAN_BYTES = 2300, /* that describe what a product in `element` layout sends to one other rank */
  PACKING_PASSES = 6 /* over the entries of a cyclic layout, which are picked one by one */
};

typedef struct {
  speeds speeds;
  double entry;          /* its bytes */
  double samples, turns; /* in a micro-batch, and those in a step */
  double ranks, groups;
  double copies; /* of the layer's result that a step holds; the last has its targets and gradient beside it */
  bool trains, reproducible;
} circumstances;

static circumstances circumstances_of(const shale_model *model, const layer *l, const arrangement *a) {
  const workload *w = &model->workload;
  const double batch = w->batch > 0 ? (double)w->batch : model->has_fields ? 1 : MANY_SAMPLES;
  circumstances c = {.speeds = model->device->host ? cpu_speeds : gpu_speeds,
                     .entry = (double)dtype_size(model->dtype),
                     .samples = w->micro_batch > 0 ? fmin((double)w->micro_batch, batch) : batch,
                     .ranks = (double)a->rows * a->columns,
                     .trains = w->batch > 0,
                     .reproducible = w->reproducible};
  c.copies = !c.trains ? 0 : l == model->last ? 3 : 1;
  c.turns = batch / c.samples;
  c.groups = c.ranks / (double)(a->parts[0] * a->parts[1] * a->parts[2]);
  const double threads = model->device->host ? model->context->least_threads : 1;
  c.speeds.operations *= threads * 4 / c.entry;
  c.speeds.memory *= threads;
  return c;
}

static double passing(const circumstances *c, double entries) { return entries * c->entry / c->speeds.memory; }

static double sending(const circumstances *c, double messages, double entries) {
  return messages * c->speeds.latency + entries * c->entry / c->speeds.network;
}

/* A rank ends with so many entries, from so many ranks, itself included. */
static double redistributing(const circumstances *c, double peers, double entries) {
  return peers > 1 ? sending(c, peers - 1, entries * (1 - 1 / peers)) + passing(c, PACKING_PASSES * entries) : 0;
}

/* A layer's weights: all that it reads, those that products multiply by, and those that it has to train. */
typedef struct {
  double all, multiplied, trained;
} weight_counts;

static weight_counts count_weights(const layer *l) {
  weight_counts counts = {0};
  if (!l->type || l->type == &block_layer) return counts;
  const weight *w = l->module->weights;
  for (int i = 0; i < l->module->weight_count; i++, w = w->next) {
    const double entries = (double)matrix_rows(&w->value) * (double)matrix_columns(&w->value);
    if (!w->is_vector) counts.multiplied += entries;
    if (!l->borrows) counts.all += entries;
    if (!l->borrows && w->trained) counts.trained += entries;
  }
  return counts;
}

/* So many multiply-adds, with so many weights, give so many entries. */
static cost computing(const circumstances *c, double products, double weights, double entries) {
  const double passes = c->trains ? 3 : 1;
  return (cost){.seconds = c->turns * passes * (2 * products / c->speeds.operations + passing(c, weights + entries)),
                .bytes = c->copies * entries * c->entry};
}

/* Every rank has the weights and a gradient, and updates its share of them. The others' terms arrive in scratch, where
 * an exact sum has its integers too. */
static cost keeping_copies(const circumstances *c, weight_counts w) {
  if (!c->trains) return (cost){.bytes = w.all * c->entry};
  const double share = w.trained / c->ranks, others = w.trained - share;
  const double messages = w.multiplied > 0 && w.trained > 0 ? 2 * log2(c->ranks) : 0;
  return (cost){.seconds = passing(c, UPDATE_PASSES * share + 3 * others) + sending(c, messages, 2 * others),
                .bytes = (w.all + w.trained + MOMENTS * share) * c->entry,
                .scratch = ((c->reproducible ? w.trained : 0) + others) * c->entry};
}

static cost keeping_shares(const circumstances *c, weight_counts w) {
  const double share = c->trains ? w.trained / c->ranks : 0;
  return (cost){.seconds = passing(c, UPDATE_PASSES * share),
                .bytes = (w.all / c->ranks + (1 + MOMENTS) * share) * c->entry};
}

/* A product's input is gathered along the grid's columns and its output summed along its rows; their gradients go the
 * other way. A norm has sums instead. */
static cost element_cost(const circumstances *c, const layer *l, const arrangement *a) {
  const weight_counts w = count_weights(l);
  const double share = w.multiplied / c->ranks;
  const double entries = ceil((double)l->width / a->rows) * ceil(c->samples / a->columns);
  cost total = cost_plus(computing(c, share * c->samples, share, entries), keeping_shares(c, w));
  if (w.multiplied == 0) {
    if (w.all > 0) total.seconds += sending(c, 4 * log2(c->ranks), 0);
    return total;
  }

  const double inputs = ceil((double)l->inputs[0]->width / a->columns) * c->samples;
  const double outputs = ceil((double)l->width / a->rows) * c->samples;
  const double moves = redistributing(c, fmax(a->rows, a->columns), inputs) + redistributing(c, a->columns, outputs);
  total.seconds += c->turns * (c->trains ? 2 : 1) * moves;
  total.bytes += (c->trains ? inputs * c->entry : 0) + PLAN_BYTES * c->ranks;
  return total;
}

static double cells_of_box(grid_shape shape, const arrangement *a) {
  double cells = 1;
  for (int axis = 0; axis < GRID_AXES && shape.axes > 0; axis++)
    cells *= ceil((double)shape.size[axis] / (double)a->parts[axis]);
  return cells;
}

static cost halo_cost(const circumstances *c, const layer *l, const arrangement *a, double samples) {
  const layer *input = l->inputs[0];
  double cells = 1, neighbours = 1;
  for (int axis = 0; axis < GRID_AXES; axis++) {
    const axis_reach reach = a->parts[axis] > 1 ? l->type->reach(l, axis) : (axis_reach){0};
    const double sides = (double)MIN(a->parts[axis] - 1 + reach.wraps, 2);
    const double depth = (double)(reach.edges[0] + reach.edges[1]) / 2 / (double)MAX(reach.up, 1);
    cells *= ceil((double)input->grid.size[axis] / (double)a->parts[axis]) + sides * depth;
    if (depth > 0) neighbours *= 1 + sides;
  }
  const double entries = (cells - cells_of_box(input->grid, a)) * samples * (double)input->width;
  return (cost){.seconds =
                    c->turns * (c->trains ? 2 : 1) * (sending(c, neighbours - 1, entries) + passing(c, 2 * entries)),
                .bytes = c->trains ? entries * c->entry : 0};
}

/* Plain samples, and whole ones, lie on the first rank of their group. */
static cost column_cost(const circumstances *c, const layer *l, const arrangement *a) {
  const weight_counts w = count_weights(l);
  const layer *input = l->type ? layer_field_input(l) : NULL;
  const double samples = ceil(c->samples / c->groups), parts = c->ranks / c->groups;
  const bool is_whole = input && l->type->needs_whole_samples;
  const double cells = is_whole ? (double)grid_cells(l->grid) : cells_of_box(l->grid, a);

  /* A stencil's weights serve each cell of the coarser grid. Those of a Fourier layer serve a sample once. */
  double uses = input && l->type->reach ? fmin(cells, cells_of_box(input->grid, a)) : cells;
  if (input && (l->type->depends_on_boxes || l->type->takes_ids)) uses = 1;
  cost total = cost_plus(computing(c, w.multiplied * uses * samples, w.multiplied, (double)l->width * cells * samples),
                         keeping_copies(c, w));
  if (!l->type || parts == 1) return total;
  if (input && l->type->reach) return cost_plus(total, halo_cost(c, l, a, samples));

  const bool regroups = is_whole || (l->type->regrid && (!input || l->type->needs_all_cells));
  const double entries = (double)layer_sample_entries(l) * samples, ways = c->turns * (c->trains ? 2 : 1);
  if (regroups)
    total.seconds += ways * (is_whole ? 2 : 1) * (sending(c, parts - 1, entries) + passing(c, 2 * entries));
  else if (l->type->needs_field)
    total.seconds += ways * sending(c, log2(parts), (double)l->width * samples);
  return total;
}

cost layer_cost(const shale_model *model, const layer *l, layout_kind layout, const arrangement *ranks) {
  if (l->type == &block_layer) return (cost){0};
  const circumstances c = circumstances_of(model, l, ranks);
  return layout == LAYOUT_ELEMENT && c.ranks > 1 ? element_cost(&c, l, ranks) : column_cost(&c, l, ranks);
}

cost change_cost(const shale_model *model, const layer *l, const arrangement *ranks) {
  const circumstances c = circumstances_of(model, l, ranks);
  const double entries = (double)l->width * ceil(c.samples / c.groups);
  const double peers = ranks->rows * fmin(ranks->columns, ceil(c.samples / c.groups));
  const double ways = c.trains && l->type ? 2 : 1;
  return (cost){.seconds = c.turns * ways * redistributing(&c, fmax(peers, fmin(c.ranks, 2)), entries),
                .bytes = c.trains ? (double)l->width * c.samples / c.ranks * c.entry : 0};
}
