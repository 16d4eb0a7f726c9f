/* From Philox's bits to draws, for the host and the GPU.
 *
 * One Philox call serves a group of consecutive global rows of one column: 8 for dropout, at 16 bits each, and 2 for
 * the other draws, at 64 bits each. */
#ifndef OPS_RANDOM_FORMULA_H
#define OPS_RANDOM_FORMULA_H

#include "base/philox.h"

#include <math.h>
#include <stdbool.h>

enum { RANDOM_DROPOUT_GROUP = 8, RANDOM_DRAW_GROUP = 2 };

/* Philox's streams are independent for any two keys, and a stream's own key is already random. */
HOST_AND_DEVICE uint64_t random_step_key(uint64_t key, int64_t step) { return key + (uint64_t)step; }

HOST_AND_DEVICE philox_bits random_group_bits(uint64_t step_key, uint64_t group, uint64_t id) {
  return philox(step_key, (uint32_t)group, (uint32_t)(group >> 32), (uint32_t)id, (uint32_t)(id >> 32));
}

/* An entry is kept if its 16 bits reach this: always for a probability of 0, and never for 1. */
HOST_AND_DEVICE int32_t random_dropout_threshold(double probability) { return (int32_t)(probability * 65536 + 0.5); }

/* A kept entry is multiplied by this, rounded to the entry's type; a dropped one is +0, whatever it was. */
HOST_AND_DEVICE double random_dropout_scale(double probability) { return probability < 1 ? 1 / (1 - probability) : 0; }

HOST_AND_DEVICE int32_t random_dropout_bits(philox_bits bits, int place) {
  return (int32_t)(bits.word[place / 2] >> (place % 2 * 16) & 0xFFFFU);
}

HOST_AND_DEVICE bool random_dropout_keeps(uint64_t step_key, uint64_t row, uint64_t id, int32_t threshold) {
  philox_bits bits = random_group_bits(step_key, row / RANDOM_DROPOUT_GROUP, id);
  return random_dropout_bits(bits, (int)(row % RANDOM_DROPOUT_GROUP)) >= threshold;
}

/* In [0, 1), from the first or the second half of the bits. */
HOST_AND_DEVICE double random_unit(philox_bits bits, int place) {
  uint64_t half = place ? (uint64_t)bits.word[3] << 32 | bits.word[2] : (uint64_t)bits.word[1] << 32 | bits.word[0];
  return (double)(int64_t)(half >> 11) / 9007199254740992.0;
}

/* A draw from [low, high) that stays below `high` when it is rounded to float, if `single`. */
HOST_AND_DEVICE double random_uniform_from(philox_bits bits, int place, double low, double high, bool single) {
  double value = low + (high - low) * random_unit(bits, place);
  return (single ? (float)value < (float)high : value < high) ? value : low;
}

/* Box and Muller's transform gives the group's two draws. */
HOST_AND_DEVICE double random_normal_from(philox_bits bits, int place, double mean, double deviation) {
  double radius = sqrt(-2 * log(1 - random_unit(bits, 0))), angle = 6.283185307179586 * random_unit(bits, 1);
  return mean + deviation * radius * (place ? sin(angle) : cos(angle));
}

/* The draws for one entry, to be rounded to its type. */
HOST_AND_DEVICE double random_uniform(uint64_t step_key, uint64_t row, uint64_t id, double low, double high,
                                      bool single) {
  philox_bits bits = random_group_bits(step_key, row / RANDOM_DRAW_GROUP, id);
  return random_uniform_from(bits, (int)(row % RANDOM_DRAW_GROUP), low, high, single);
}

HOST_AND_DEVICE double random_normal(uint64_t step_key, uint64_t row, uint64_t id, double mean, double deviation) {
  philox_bits bits = random_group_bits(step_key, row / RANDOM_DRAW_GROUP, id);
  return random_normal_from(bits, (int)(row % RANDOM_DRAW_GROUP), mean, deviation);
}

#endif
