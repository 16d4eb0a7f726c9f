/* Parts that are a fraction of the training part. An item's fate depends on the seed and its id, so on no launch. */
#include "data/data.h"
#include "train/shuffle.h"

#include <inttypes.h>
#include <math.h>

shale_status hold_out_read(data *data) {
  for (part part = 0; part < PARTS; part++) {
    const option *node = option_find(data->node, part_name(part)), *fraction = option_find(node, "fraction");
    if (!fraction) continue;
    if (part == PART_TRAIN)
      return OPTION_REFUSE(fraction, "fraction is for valid and test, which are held out of train");
    if (node->count > 1 + (option_find(node, "rollout") && data_has_series(data)))
      return OPTION_REFUSE(node, "%s has a fraction and other keys; expected either a fraction of train, or files",
                           node->key);
    TRY(option_to_real(fraction, -INFINITY, INFINITY, &data->fractions[part]));
    if (data->fractions[part] <= 0 || data->fractions[part] >= 1)
      return OPTION_REFUSE(fraction, "fraction is %s; expected a number above 0 and below 1, such as 0.1",
                           fraction->text);
  }
  return SHALE_OK;
}

shale_status hold_out_count(const data *data, const char *items, int64_t counts[PARTS]) {
  const int64_t all = counts[PART_TRAIN];
  for (part part = PART_VALID; part < PARTS; part++) {
    if (data->fractions[part] == 0) continue;
    counts[part] = MAX(llround(data->fractions[part] * (double)all), 1);
    counts[PART_TRAIN] -= counts[part];
    if (counts[PART_TRAIN] < 1)
      return OPTION_REFUSE(option_find(data->node, part_name(part)),
                           "what is held out leaves none of the %" PRId64 " %s for training", all, items);
  }
  return SHALE_OK;
}

/* The test part comes first in the order, so that it stays the same whatever is held out for validation. */
static part fate_at(const data *data, const int64_t counts[PARTS], int64_t position) {
  for (part part = PART_TEST; part > PART_TRAIN; part--) {
    if (data->fractions[part] > 0) position -= counts[part];
    if (position < 0) return part;
  }
  return PART_TRAIN;
}

static shale_status choose(pool *pool, const data *data, const int64_t counts[PARTS], held_items items) {
  comm *comm = &data->context->comm;
  const shuffle order = {.random = true, .key = philox_key(model_facts_of(data->model).seed, PURPOSE_HOLD_OUT, 0)};
  keyed *list = pool_reserve(pool, items.count, (items.replicated ? 2 : 1) * sizeof *list);
  TRY(comm_agree(comm, list ? SHALE_OK : SHALE_ERROR_MEMORY));
  int64_t count = 0;
  for (int64_t i = 0; i < items.count; i++)
    if (items.fates[i] != PARTS) list[count++] = (keyed){.key = shuffle_key(order, items.first_id + i), .index = i};

  if (items.replicated)
    shuffle_sort(list, list + count, count);
  else
    TRY(shuffle_positions(comm, pool, list, count));
  for (int64_t i = 0; i < count; i++)
    items.fates[list[i].index] = (uint8_t)fate_at(data, counts, items.replicated ? i : list[i].key);
  return SHALE_OK;
}

shale_status hold_out_choose(const data *data, const int64_t counts[PARTS], held_items items) {
  pool pool = {0};
  const shale_status status = choose(&pool, data, counts, items);
  pool_release(&pool);
  return status;
}
