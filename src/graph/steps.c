/* Segment kernels, halo exchanges, and moves between the caller's order and the graph's. */
#include "graph/steps.h"

static void plan_listed(plan *plan, lists lists, segment work, block columns) {
  block in[SEGMENT_INPUTS] = {[SEGMENT_SOURCE] = work.source,
                              [SEGMENT_HALO] = work.halo,
                              [SEGMENT_STARTS] = lists.starts,
                              [SEGMENT_INDICES] = lists.indices,
                              [SEGMENT_COLUMNS] = columns,
                              [SEGMENT_WEIGHTS] = work.weights,
                              [SEGMENT_POSITIONS] = lists.positions,
                              [SEGMENT_SOURCE_SCALES] = work.source_scales,
                              [SEGMENT_TARGET_SCALES] = work.target_scales,
                              [SEGMENT_BIAS] = work.bias,
                              [SEGMENT_OWN] = work.own,
                              [SEGMENT_KEYS] = work.keys};
  plan_kernel(plan, (kernel){KERNEL_SEGMENT, .inputs = SEGMENT_INPUTS, .in = in, WRITES(work.output),
                             .accumulate = work.accumulate,
                             .segment = {.operation = work.operation,
                                         .lists = lists.count,
                                         .entries = lists.entries,
                                         .longest = lists.longest}});
}

void plan_segment(plan *plan, lists lists, segment work) { plan_listed(plan, lists, work, (block){0}); }

/* Cuts a block into a message for each rank that has a count, and returns how many. This rank's own part is not one. */
static int cut_messages(const comm *comm, block whole, const int64_t *counts, block *parts, int *ranks, block *own) {
  int count = 0;
  int64_t first = 0;
  for (int rank = 0; rank < comm->ranks; first += counts[rank++]) {
    if (rank == comm->rank) *own = block_columns(whole, first, counts[rank]);
    if (rank == comm->rank || counts[rank] == 0) continue;
    parts[count] = block_columns(whole, first, counts[rank]);
    ranks[count++] = rank;
  }
  return count;
}

/* Starts sending the columns of `from`, which lie rank by rank, as those of `to` will. */
static exchange *start_messages(plan *plan, block from, const int64_t *to_counts, block to,
                                const int64_t *from_counts) {
  int ranks = plan->comm->ranks, *peers = POOL_NEW(&plan->pool, int, 2 * (int64_t)ranks);
  block *parts = POOL_NEW(&plan->pool, block, 2 * (int64_t)ranks), stays = {0}, stayed = {0};
  if (!peers || !parts) return NULL;
  exchange messages = {EXCHANGE_MESSAGES, .in = parts, .out = parts + ranks, .to = peers, .from = peers + ranks};
  messages.inputs = cut_messages(plan->comm, from, to_counts, parts, peers, &stays);
  messages.outputs = cut_messages(plan->comm, to, from_counts, parts + ranks, peers + ranks, &stayed);
  plan_copy(plan, stays, stayed, false);
  return messages.inputs + messages.outputs > 0 ? plan_start_exchange(plan, messages) : NULL;
}

static block plan_pack(plan *plan, block from, selector columns, int64_t count) {
  block packed = plan_buffer(plan, from.dtype, from.rows, count);
  plan_kernel(plan, (kernel){KERNEL_COPY, READS(from), WRITES(packed),
                             .copy = {.rows = from.rows, .columns = count, .from_columns = columns}});
  return packed;
}

static void plan_unpack(plan *plan, block packed, selector columns, block to, bool accumulate) {
  if (packed.columns > 0)
    plan_kernel(plan, (kernel){KERNEL_COPY, READS(packed), WRITES(to), .accumulate = accumulate,
                               .copy = {.rows = to.rows, .columns = packed.columns, .to_columns = columns}});
}

block plan_pull(plan *plan, const shale_graph *graph, lists lists, segment work) {
  block packed = plan_pack(plan, work.source, graph->sent, graph->sent_count);
  block halo = graph->halo > 0 ? plan_buffer(plan, packed.dtype, packed.rows, graph->halo) : (block){0};
  exchange *messages = start_messages(plan, packed, graph->sent_counts, halo, graph->halo_counts);
  if (block_is_given(lists.interior)) {
    int64_t entries = lists.entries;
    lists.count = lists.interior.columns;
    lists.entries = lists.interior_entries;
    plan_listed(plan, lists, work, lists.interior);
    lists.count = lists.boundary.columns;
    lists.entries = entries - lists.interior_entries;
  }
  plan_finish_exchange(plan, messages);
  work.halo = halo;
  plan_listed(plan, lists, work, lists.boundary);
  return halo;
}

void plan_push(plan *plan, const shale_graph *graph, lists lists, segment work, block own_halo) {
  segment outside = work;
  struct lists of_halo = lists;
  of_halo.starts = block_columns(lists.starts, graph->own, graph->halo + 1);
  of_halo.count = graph->halo;
  of_halo.entries -= lists.own_entries;
  if (block_is_given(work.target_scales))
    outside.target_scales = block_columns(work.target_scales, graph->own, graph->halo);
  outside.own = own_halo;
  outside.output = plan_buffer(plan, work.output.dtype, work.output.rows, graph->halo);
  outside.accumulate = false;
  plan_segment(plan, of_halo, outside);

  block arrived = plan_buffer(plan, work.output.dtype, work.output.rows, graph->sent_count);
  exchange *messages = start_messages(plan, outside.output, graph->halo_counts, arrived, graph->sent_counts);
  lists.count = graph->own;
  lists.entries = lists.own_entries;
  plan_segment(plan, lists, work);
  plan_finish_exchange(plan, messages);
  /* Rank by rank, since several may have the same node in their halos. */
  int64_t first = 0;
  for (int rank = 0; rank < plan->comm->ranks; first += graph->sent_counts[rank++])
    plan_unpack(plan, block_columns(arrived, first, graph->sent_counts[rank]),
                selector_of_list(graph->sent.table + first, graph->sent_counts[rank]), work.output, true);
}

/* Fills `to` with a column for each outward edge. `cut` picks what this rank gives for its cut edges. */
static void fetch_outward(plan *plan, const shale_graph *graph, block from, selector cut, block to) {
  const outward_edges *outward = &graph->outward;
  const block packed = plan_pack(plan, from, cut, outward->cut_count);
  plan_finish_exchange(plan, start_messages(plan, packed, outward->cut_counts, to, outward->counts));
}

/* A block with those columns after its own. */
static block with_outward(plan *plan, const shale_graph *graph, block own, selector cut) {
  if (own.rows == 0 || graph->outward.count + graph->outward.cut_count == 0) return own;
  const block all = plan_buffer(plan, own.dtype, own.rows, own.columns + graph->outward.count);
  plan_copy(plan, own, block_columns(all, 0, own.columns), false);
  fetch_outward(plan, graph, own, cut, block_columns(all, own.columns, graph->outward.count));
  return all;
}

void plan_pull_back(plan *plan, const shale_graph *graph, bool looped, bool of_edges, segment work) {
  transpose t = graph_transpose(plan, graph, looped);
  if (of_edges) t.lists.indices = t.lists.positions;
  work.halo = plan_buffer(plan, work.source.dtype, work.source.rows, graph->outward.count);
  fetch_outward(plan, graph, work.source, of_edges ? t.cut_edges : t.cut_targets, work.halo);
  if (block_is_given(work.source_scales))
    work.source_scales = with_outward(plan, graph, block_columns(work.source_scales, 0, graph->own), t.cut_targets);
  work.keys = with_outward(plan, graph, work.keys, t.cut_targets);
  work.weights = with_outward(plan, graph, work.weights, t.cut_edges);
  plan_segment(plan, t.lists, work);
}

void plan_graph_move(plan *plan, const shale_graph *graph, bool edges, bool back, block from, block to) {
  const route *route = edges ? &graph->edges.route : &graph->nodes.route;
  const int64_t *table = route_order(route, &plan->pool);
  selector order =
      selector_of_list(device_mirror(plan->device, &plan->pool, table, route->count, sizeof *table), route->count);
  if (back) {
    block packed = plan_buffer(plan, to.dtype, to.rows, to.columns);
    plan_finish_exchange(plan, start_messages(plan, from, route->from_counts, packed, route->to_counts));
    plan_unpack(plan, packed, order, to, false);
  } else {
    block packed = plan_pack(plan, from, order, route->count);
    plan_finish_exchange(plan, start_messages(plan, packed, route->to_counts, to, route->from_counts));
  }
}
