/* Generated samples: each is its class's centre plus noise, and depends only on its part and its position. */
#include "data/table.h"

#include <math.h>

/* Centres lie about this many deviations of the noise apart, so that few samples are ambiguous. */
static const double SEPARATION = 6;

typedef struct {
  generation wanted;
  part part;
  const matrix *features, *targets;
  double *centres;
} work;

/* Uniform, with mean 0 and variance 1. */
static double unit_draw(uint32_t bits) { return ((double)bits * 0x1p-31 - 1) * 1.7320508075688772; }

static void make_samples(void *argument, teammate *self) {
  const int thread = self->thread, threads = self->threads;
  const work *w = argument;
  block features = w->features->local, targets = w->targets->local;
  uint64_t noise_key = philox_key(0, PURPOSE_GENERATE, 1 + w->part);
  uint64_t label_key = philox_key(0, PURPOSE_GENERATE, 1 + PARTS + w->part);
  for (int64_t j = features.columns * thread / threads; j < features.columns * (thread + 1) / threads; j++) {
    uint64_t sample = (uint64_t)rule_global(&w->features->layout.columns, w->features->context->comm.rank, j);
    int64_t label = (int64_t)(philox_draw(label_key, sample, 0) % (uint64_t)w->wanted.classes);
    const double *centre = w->centres + label * features.rows;
    philox_bits bits = {0};
    for (int64_t i = 0; i < features.rows; i++) {
      if (i % 4 == 0) bits = philox(noise_key, (uint32_t)sample, (uint32_t)(sample >> 32), (uint32_t)i, 0);
      block_set(features, i, j, centre[i] + unit_draw(bits.word[i % 4]));
    }
    for (int64_t i = 0; i < targets.rows; i++)
      block_set(targets, i, j, (double)(targets.rows == 1 ? label : i == label));
  }
}

shale_status table_generate(pool *pool, generation wanted, part part, const matrix *features, const matrix *targets) {
  const int64_t entries = wanted.features * wanted.classes;
  work w = {.wanted = wanted,
            .part = part,
            .features = features,
            .targets = targets,
            .centres = POOL_NEW(pool, double, entries)};
  if (!w.centres) return SHALE_ERROR_MEMORY;
  uint64_t key = philox_key(0, PURPOSE_GENERATE, 0);
  double spread = SEPARATION / sqrt(2 * (double)wanted.features);
  for (int64_t i = 0; i < entries; i++) w.centres[i] = spread * unit_draw((uint32_t)philox_draw(key, (uint64_t)i, 0));
  team_run(&features->device->team, features->device->threads, false, make_samples, &w);
  pool_drop(pool, w.centres);
  return SHALE_OK;
}
