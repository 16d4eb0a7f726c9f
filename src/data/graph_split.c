/* Which nodes are for training, validation and testing: a word for each node, or a list of nodes for each part. */
#include "data/graph_data.h"

#include <inttypes.h>

static const char *const words[] = {"train", "valid", "test", "val", "validation", "none"};
static const int parts[] = {PART_TRAIN, PART_VALID, PART_TEST, PART_VALID, PART_VALID, PARTS};

static shale_status index_words(pool *pool, vocabulary *names) {
  *names = (vocabulary){.words = words, .count = COUNT(words), .letters = CASE_FOLDED};
  return vocabulary_index(pool, names);
}

static shale_status count_words(source *split, int64_t *counts) {
  enum { PIECE = 4096 };
  vocabulary names;
  TRY(index_words(split->pool, &names));
  const share mine = share_of(&split->context->comm, split->rows);
  for (int64_t first = 0; first < mine.count; first += PIECE) {
    int32_t codes[PIECE];
    const int64_t count = MIN(PIECE, mine.count - first);
    TRY(source_read_local(split, mine.first + first, count, &(selection){.words = &names}, SHALE_I32, codes));
    for (int64_t i = 0; i < count; i++)
      if (parts[codes[i]] < PARTS) counts[parts[codes[i]]]++;
  }
  return SHALE_OK;
}

shale_status graph_split_open(data *data, graph_set *set, const option *node) {
  int64_t nodes = set->draft.nodes;
  if (!node) {
    data->samples[PART_TRAIN] = nodes;
    return SHALE_OK;
  }
  if (node->kind != OPTION_MAP || option_find(node, "file")) {
    TRY(data_open_source(data, node, &(collection_request){.text = {.expected_rows = nodes}}, &set->split));
    if (!set->split->table || set->split->rows != nodes || set->split->columns != 1)
      return REFUSE("%s: it has %" PRId64 " rows of %" PRId64
                    "; expected train, valid, test or none for each of the %" PRId64
                    " nodes, or lists of nodes as `split: {train: FILE, valid: FILE, test: FILE}`",
                    set->split->name, set->split->rows, set->split->columns, nodes);
    graph_doubt_index(set->split);
    TRY(comm_agree(&data->context->comm, count_words(set->split, data->samples)));
    comm_allreduce(&data->context->comm, OVER_ALL, data->samples, PARTS, SHALE_I64, REDUCE_SUM);
    return SHALE_OK;
  }
  options reader;
  const option *lists[PARTS];
  options_open(&reader, node);
  options_require(&reader, "train");
  for (int part = 0; part < PARTS; part++) lists[part] = options_node(&reader, part_name(part));
  TRY(options_close(&reader));
  for (int part = 0; part < PARTS; part++) {
    if (!lists[part]) continue;
    TRY(data_open_source(data, lists[part], NULL, &set->split_lists[part]));
    const source *list = set->split_lists[part];
    if (list->rows > 0 && list->columns != 1)
      return REFUSE("%s: it has %" PRId64 " columns; expected one node a row", list->name, list->columns);
    data->samples[part] = list->rows;
  }
  return SHALE_OK;
}

static shale_status read_words(const graph_set *set) {
  const block codes = set->masks[0].local;
  vocabulary names;
  TRY(comm_agree(&set->context->comm, index_words(set->pool, &names)));
  TRY(source_read(set->split, 0, &(selection){.words = &names}, &set->masks[0], true));
  for (int64_t j = 0; j < codes.columns; j++) {
    int found = parts[(int)block_get(codes, 0, j)];
    for (int part = 0; part < PARTS; part++) block_set(set->masks[part].local, 0, j, part == found);
  }
  return SHALE_OK;
}

typedef struct {
  int64_t node, row;
} listing;

static shale_status read_listings(const graph_set *set, pool *work, source *list, share mine, listing **listings) {
  int64_t *nodes = pool_reserve(work, mine.count, sizeof *nodes);
  *listings = pool_reserve(work, mine.count, sizeof **listings);
  if (!nodes || !*listings) return SHALE_ERROR_MEMORY;
  TRY(source_read_local(list, mine.first, mine.count, NULL, SHALE_I64, nodes));
  for (int64_t i = 0; i < mine.count; i++) {
    (*listings)[i].row = mine.first + i;
    if (graph_draft_node(&set->draft, nodes[i], &(*listings)[i].node) != SHALE_OK)
      return source_locate(list, mine.first + i);
  }
  return SHALE_OK;
}

static shale_status mark(const graph_set *set, part part, const listing *listings, int64_t count, int64_t first) {
  for (int64_t i = 0; i < count; i++) {
    for (int earlier = 0; earlier <= (int)part; earlier++)
      if (block_get(set->masks[earlier].local, 0, listings[i].node - first) != 0)
        return REFUSE("%s: node %" PRId64 " is in the %s list already; list each node once",
                      source_place(set->split_lists[part], listings[i].row), listings[i].node + set->draft.first_node,
                      part_name(earlier));
    block_set(set->masks[part].local, 0, listings[i].node - first, 1);
  }
  return SHALE_OK;
}

static shale_status read_list(const graph_set *set, pool *work, part part) {
  comm *comm = &set->context->comm;
  const int64_t *starts = set->masks[part].layout.columns.starts;
  share mine = share_of(comm, set->split_lists[part]->rows);
  listing *listings = NULL;
  TRY(comm_agree(comm, read_listings(set, work, set->split_lists[part], mine, &listings)));
  route route;
  TRY(route_begin(&route, work, comm, mine.count));
  for (int64_t i = 0; i < mine.count; i++) route.ranks[i] = range_owner(starts, comm->ranks, listings[i].node);
  route_settle(&route);
  void *arrived = listings;
  TRY(route_send(&route, work, &arrived, sizeof *listings));
  return comm_agree(comm, mark(set, part, arrived, route.arrivals, starts[comm->rank]));
}

shale_status graph_split_read(graph_set *set) {
  if (set->split) return read_words(set);
  shale_status status = SHALE_OK;
  for (int part = 0; part < PARTS && status == SHALE_OK; part++) {
    block mask = set->masks[part].local;
    for (int64_t j = 0; j < mask.columns; j++) block_set(mask, 0, j, part == PART_TRAIN && !set->split_lists[part]);
    pool work = {0};
    if (set->split_lists[part]) status = read_list(set, &work, part);
    pool_release(&work);
  }
  return status;
}

shale_status graph_split_hold_out_nodes(data *data, graph_set *set) {
  comm *comm = &data->context->comm;
  const block training = set->masks[PART_TRAIN].local;
  uint8_t *fates = POOL_NEW(data->pool, uint8_t, training.columns);
  TRY(comm_agree(comm, data->pool->status));
  for (int64_t j = 0; j < training.columns; j++) fates[j] = block_get(training, 0, j) != 0 ? PART_TRAIN : PARTS;
  TRY(hold_out_choose(
      data, data->samples,
      (held_items){.fates = fates, .first_id = comm_sum_before(comm, training.columns), .count = training.columns}));
  for (int64_t j = 0; j < training.columns; j++) {
    if (fates[j] == PARTS) continue;
    block_set(training, 0, j, 0);
    block_set(set->masks[fates[j]].local, 0, j, 1);
  }
  pool_drop(data->pool, fates);
  return SHALE_OK;
}
