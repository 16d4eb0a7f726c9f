/* Takes the few predictions that a report shows. Each rank adds what it has to lists that start as zeros. */
#include "job/report/report.h"

#include <math.h>

/* Many of the columns that are drawn may not count, as on a graph. */
enum { CHUNKS = 4, DRAWS = 8 * GLIMPSE_POINTS };

typedef struct {
  pool *pool;
  glimpse *result;
} taking;

/* A place's entries: whether it counts, and then each channel's two sides. */
static int64_t entries_of(const glimpse *g) { return 1 + (int64_t)g->channels * SIDES; }

static void put_column(const glimpse *g, const comparison *some, int64_t column, double *to) {
  const int64_t first = (int64_t)(MAX(g->step, 1) - 1) * g->output->loss->target_rows;
  if (block_get(some->weights.local, 0, column) == 0) return;
  *to++ = 1;
  for (int channel = 0; channel < g->channels; channel++, to += SIDES) {
    to[SIDE_TRUTH] = block_get(some->targets.local, first + channel, column);
    to[SIDE_PREDICTION] = block_get(some->predicted.local, first + channel, column);
  }
}

static shale_status take_points(const taking *t, const comparison *some, int index, int chunks) {
  glimpse *g = t->result;
  comm *comm = &some->targets.context->comm;
  const rule *columns = &some->targets.layout.columns;
  const int64_t draws = MIN(DRAWS / chunks, columns->length), most = g->points + GLIMPSE_POINTS / chunks;
  const int part = comm_part(comm, columns->over);
  double *drawn = POOL_NEW(t->pool, double, draws *entries_of(g));
  TRY(comm_agree(comm, drawn ? SHALE_OK : SHALE_ERROR_MEMORY));

  for (int64_t i = 0; i < draws; i++) {
    const bool takes_all = columns->length <= most - g->points;
    const int64_t column =
        takes_all ? i : (int64_t)(philox_draw(0, (uint64_t)index, (uint64_t)i) % (uint64_t)columns->length);
    if (rule_owner(columns, column) == part)
      put_column(g, some, rule_before(columns, part, column), drawn + i * entries_of(g));
  }
  comm_allreduce(comm, OVER_ALL, drawn, draws * entries_of(g), SHALE_F64, REDUCE_SUM);

  for (const double *one = drawn; one < drawn + draws * entries_of(g) && g->points < most; one += entries_of(g)) {
    if (*one == 0) continue;
    for (int i = 0; i < g->channels * SIDES; i++) g->values[i / SIDES][i % SIDES][g->points] = one[1 + i];
    g->points++;
  }
  return SHALE_OK;
}

static shale_status take_maps(const taking *t, const comparison *some) {
  glimpse *g = t->result;
  comm *comm = &some->targets.context->comm;
  const int64_t *size = some->targets.grid->shape.size + 1, stride = (MAX(size[0], size[1]) - 1) / GLIMPSE_PIXELS + 1;
  g->rows = (size[0] - 1) / stride + 1;
  g->columns = (size[1] - 1) / stride + 1;
  const int64_t pixels = g->rows * g->columns;
  double *all = POOL_NEW(t->pool, double, pixels *entries_of(g));
  for (int i = 0; i < g->channels * SIDES; i++) g->maps[i / SIDES][i % SIDES] = POOL_NEW(t->pool, double, pixels);
  TRY(comm_agree(comm, all ? t->pool->status : SHALE_ERROR_MEMORY));

  const box own = grid_own_box(some->targets.grid);
  const sample_range samples = field_own_samples(&some->targets);
  for (int64_t pixel = 0; pixel < pixels && samples.first == 0 && samples.count > 0; pixel++) {
    const int64_t y = pixel / g->columns * stride - own.first[1], x = pixel % g->columns * stride - own.first[2];
    if (own.count[0] > 0 && y >= 0 && y < own.count[1] && x >= 0 && x < own.count[2])
      put_column(g, some, y * own.count[2] + x, all + pixel * entries_of(g));
  }
  comm_allreduce(comm, OVER_ALL, all, pixels * entries_of(g), SHALE_F64, REDUCE_SUM);

  for (int64_t pixel = 0; pixel < pixels; pixel++) {
    const double *one = all + pixel * entries_of(g);
    for (int i = 0; i < g->channels * SIDES; i++) g->maps[i / SIDES][i % SIDES][pixel] = *one != 0 ? one[1 + i] : NAN;
  }
  return SHALE_OK;
}

static shale_status take_chunk(void *argument, const comparison *some, int index, int count) {
  const grid *cells = some->targets.grid;
  if (index == 0 && cells && cells->shape.axes == 2) TRY(take_maps(argument, some));
  return take_points(argument, some, index, count);
}

shale_status glimpse_take(pool *pool, shale_job *job, part part, glimpse *result) {
  data *data = &job->data;
  const port *output = data->outputs;
  while (output < data->edges && !loss_is_regression(output->loss)) output++;
  *result = (glimpse){0};
  if (output == data->edges) return SHALE_OK;

  const dataset samples = data->kind->samples(data, part);
  *result = (glimpse){.output = output,
                      .part = part,
                      .channels = (int)MIN(output->loss->target_rows, GLIMPSE_CHANNELS),
                      .step = samples.steps};
  for (int i = 0; i < result->channels * SIDES; i++)
    result->values[i / SIDES][i % SIDES] = POOL_NEW(pool, double, GLIMPSE_POINTS);
  TRY(comm_agree(&job->context->comm, pool->status));
  return trainer_compare(job->trainer, &samples,
                         &(comparison_walk){.output = (int)(output - data->outputs),
                                            .most = CHUNKS,
                                            .visit = take_chunk,
                                            .argument = &(taking){.pool = pool, .result = result}});
}
