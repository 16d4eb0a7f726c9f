/* What a graph makes for plans when one first asks: the looped and transposed graphs, scales, and the edges' ids. */
#include "graph/build.h"

#include <math.h>

/* Computing the interior apart pays if it has at least this share of the entries. */
enum { LEAST_INTERIOR_PERCENT = 10 };

static void add_loops(shale_graph *graph) {
  const adjacency *plain = &graph->plain;
  int64_t *starts = POOL_NEW(&graph->pool, int64_t, graph->own + 1);
  if (!starts) return;
  for (int64_t node = 0; node < graph->own; node++) starts[node + 1] = starts[node] + graph->looped.degrees[node];
  int32_t *sources = pool_reserve(&graph->pool, starts[graph->own], sizeof *sources);
  if (!sources) return;
  for (int64_t node = 0, at = 0; node < graph->own; node++) {
    for (int64_t e = plain->starts[node]; e < plain->starts[node + 1]; e++)
      if (plain->sources[e] != node) sources[at++] = plain->sources[e];
    sources[at++] = (int32_t)node;
  }
  graph->looped.starts = starts;
  graph->looped.sources = sources;
}

/* Whether all that was just made is whole. The graph stays usable if not. */
static bool succeeded(plan *plan, shale_graph *graph) {
  shale_status status = graph->pool.status;
  graph->pool.status = SHALE_OK;
  return plan_check(plan, status);
}

/* A caller cannot tell what a graph has cached, so it may do so although it is constant. NULL after a failure, and
 * for a sketch. */
static adjacency *adjacency_of(plan *plan, const shale_graph *constant, bool looped, shale_graph **graph) {
  *graph = (shale_graph *)constant;
  if (constant->sketch) return NULL;
  if (looped && !constant->looped.starts) add_loops(*graph);
  return !succeeded(plan, *graph) ? NULL : looped ? &(*graph)->looped : &(*graph)->plain;
}

static bool is_boundary(const shale_graph *graph, const adjacency *a, int64_t node) {
  for (int64_t e = a->starts[node]; e < a->starts[node + 1]; e++)
    if (a->sources[e] >= graph->own) return true;
  return false;
}

static void split_interior(shale_graph *graph, const adjacency *a, lists *result) {
  int64_t counts[2] = {0}, entries[2] = {0};
  for (int64_t node = 0; node < graph->own; node++) {
    bool boundary = is_boundary(graph, a, node);
    counts[boundary]++;
    entries[boundary] += a->starts[node + 1] - a->starts[node];
  }
  if (100 * entries[0] < LEAST_INTERIOR_PERCENT * result->entries) return;
  result->interior_entries = entries[0];
  int32_t *table = pool_reserve(&graph->pool, 2 * graph->own, sizeof *table);
  if (!table) return;
  int32_t *next[2] = {table, table + 2 * counts[0]}, before[2] = {0};
  for (int64_t node = 0; node < graph->own; node++) {
    bool boundary = is_boundary(graph, a, node);
    *next[boundary]++ = (int32_t)node;
    *next[boundary]++ = before[boundary];
    before[boundary] += (int32_t)(a->starts[node + 1] - a->starts[node]);
  }
  block both = block_reshape(row_mirror(graph->device, &graph->pool, table, SHALE_I32, 2 * graph->own), 2, graph->own);
  result->interior = block_columns(both, 0, counts[0]);
  result->boundary = block_columns(both, counts[0], counts[1]);
}

int64_t lists_longest(const int64_t *starts, int64_t count) {
  int64_t longest = 0;
  for (int64_t list = 0; list < count; list++) longest = MAX(longest, starts[list + 1] - starts[list]);
  return longest;
}

static lists in_neighbours(shale_graph *graph, const adjacency *a) {
  int64_t entries = a->starts[graph->own];
  lists result = {.starts = row_mirror(graph->device, &graph->pool, a->starts, SHALE_I64, graph->own + 1),
                  .indices = row_mirror(graph->device, &graph->pool, a->sources, SHALE_I32, entries),
                  .positions = row_mirror(graph->device, &graph->pool, a->edges, SHALE_I32, entries),
                  .count = graph->own,
                  .entries = entries,
                  .longest = lists_longest(a->starts, graph->own)};
  if (graph->halo > 0) split_interior(graph, a, &result);
  return result;
}

lists lists_transpose(device *device, pool *pool, const int64_t *starts, int64_t count, const int32_t *keys,
                      int64_t key_count, const int32_t *numbers) {
  int64_t entries = starts[count], *bounds = POOL_NEW(pool, int64_t, key_count + 2);
  int32_t *indices = pool_reserve(pool, entries, sizeof *indices);
  int32_t *positions = pool_reserve(pool, entries, sizeof *positions);
  if (!bounds || !indices || !positions) return (lists){0};
  for (int64_t e = 0; e < entries; e++) bounds[keys[e] + 2]++;
  for (int64_t key = 0; key < key_count; key++) bounds[key + 2] += bounds[key + 1];
  for (int64_t list = 0; list < count; list++)
    for (int64_t e = starts[list]; e < starts[list + 1]; e++) {
      int64_t at = bounds[keys[e] + 1]++;
      indices[at] = (int32_t)list;
      positions[at] = numbers ? numbers[e] : (int32_t)e;
    }
  return (lists){.starts = row_mirror(device, pool, bounds, SHALE_I64, key_count + 1),
                 .indices = row_mirror(device, pool, indices, SHALE_I32, entries),
                 .positions = row_mirror(device, pool, positions, SHALE_I32, entries),
                 .count = key_count,
                 .entries = entries,
                 .own_entries = bounds[MIN(count, key_count)],
                 .longest = lists_longest(bounds, key_count)};
}

static lists edge_ends(shale_graph *graph, const adjacency *a, bool targets) {
  int64_t count = a->starts[graph->own];
  int32_t *ends = pool_reserve(&graph->pool, count, sizeof *ends);
  for (int64_t node = 0; ends && node < graph->own; node++)
    for (int64_t e = a->starts[node]; e < a->starts[node + 1]; e++)
      ends[edge_of(a, e)] = targets ? (int32_t)node : a->sources[e];
  return (lists){
      .indices = row_mirror(graph->device, &graph->pool, ends, SHALE_I32, count), .count = count, .entries = count};
}

static lists cached_lists(plan *plan, shale_graph *graph, adjacency *a, lists_kind kind) {
  if (block_is_given(a->lists[kind].indices)) return a->lists[kind];
  lists made = kind == LISTS_IN_NEIGHBOURS    ? in_neighbours(graph, a)
               : kind != LISTS_OUT_NEIGHBOURS ? edge_ends(graph, a, kind == LISTS_TARGETS)
                                              : lists_transpose(graph->device, &graph->pool, a->starts, graph->own,
                                                                a->sources, graph->own + graph->halo, a->edges);
  if (succeeded(plan, graph)) a->lists[kind] = made;
  return a->lists[kind];
}

lists graph_lists(plan *plan, const shale_graph *graph, bool looped, lists_kind kind) {
  shale_graph *keeper = NULL;
  adjacency *a = adjacency_of(plan, graph, looped, &keeper);
  if (!a) return (lists){.count = graph->edges.starts[1] + (looped ? graph->own : 0)};
  if (kind != LISTS_IN_EDGES && kind != LISTS_OUT_EDGES) return cached_lists(plan, keeper, a, kind);
  lists nodes = cached_lists(plan, keeper, a, kind == LISTS_IN_EDGES ? LISTS_IN_NEIGHBOURS : LISTS_OUT_NEIGHBOURS);
  return (lists){.starts = nodes.starts,
                 .indices = nodes.positions,
                 .count = nodes.count,
                 .entries = nodes.entries,
                 .own_entries = nodes.own_entries,
                 .longest = nodes.longest};
}

transpose graph_transpose(plan *plan, const shale_graph *graph, bool looped) {
  shale_graph *keeper = NULL;
  adjacency *a = adjacency_of(plan, graph, looped, &keeper);
  if (a && !block_is_given(a->transpose.lists.starts)) adjacency_transpose(keeper, a);
  return a && succeeded(plan, keeper) ? a->transpose : (transpose){0};
}

block graph_scales(plan *plan, const shale_graph *graph, bool looped, scale_kind kind, shale_dtype dtype) {
  shale_graph *keeper = NULL;
  adjacency *a = adjacency_of(plan, graph, looped, &keeper);
  if (!a || kind == SCALE_NONE) return block_of(NULL, dtype, 1, graph->own, 1);
  if (block_is_given(a->scales[kind][dtype])) return a->scales[kind][dtype];
  int64_t count = graph->own + graph->halo;
  void *scales = pool_reserve(&keeper->pool, count, dtype_size(dtype));
  for (int64_t node = 0; scales && node < count; node++) {
    double degree = a->degrees[node], scale = degree == 0 ? 0 : 1 / (kind == SCALE_ROOT ? sqrt(degree) : degree);
    if (dtype == SHALE_F32)
      ((float *)scales)[node] = (float)scale;
    else
      ((double *)scales)[node] = scale;
  }
  block made = row_mirror(graph->device, &keeper->pool, scales, dtype, count);
  if (succeeded(plan, keeper)) a->scales[kind][dtype] = made;
  return made;
}

static block mark_loops(shale_graph *graph, shale_dtype dtype) {
  const adjacency *a = &graph->plain;
  const int64_t edges = a->starts[graph->own], count = edges + graph->own;
  const block marks = block_of(pool_reserve(&graph->pool, count, dtype_size(dtype)), dtype, 1, count, 1);
  if (!block_data(marks)) return (block){0};
  for (int64_t node = 0; node < graph->own; node++) {
    int64_t last_loop = -1;
    for (int64_t e = a->starts[node]; e < a->starts[node + 1]; e++) {
      block_set(marks, 0, edge_of(a, e), a->sources[e] != node);
      if (a->sources[e] == node) last_loop = MAX(last_loop, edge_of(a, e));
    }
    if (last_loop >= 0) block_set(marks, 0, last_loop, 1);
    block_set(marks, 0, edges + node, last_loop < 0);
  }
  return row_mirror(graph->device, &graph->pool, block_data(marks), dtype, count);
}

void graph_loop_marks(plan *plan, const shale_graph *graph, shale_dtype dtype, block *kept, block *missing) {
  shale_graph *keeper = NULL;
  adjacency *a = adjacency_of(plan, graph, false, &keeper);
  if (a && !block_is_given(a->loop_marks[dtype])) {
    block made = mark_loops(keeper, dtype);
    if (succeeded(plan, keeper)) a->loop_marks[dtype] = made;
  }
  const rule edges = graph_columns(graph, true);
  const block both = a && !plan_failed(plan) ? a->loop_marks[dtype] : block_of(NULL, dtype, 1, 0, 1);
  *kept = block_columns(both, 0, rule_count(&edges, graph->context->comm.rank));
  *missing = block_columns(both, kept->columns, graph->own);
}

block graph_edge_ids(plan *plan, const shale_graph *graph, bool looped) {
  shale_graph *keeper = NULL;
  adjacency *a = adjacency_of(plan, graph, looped, &keeper);
  if (!a) return (block){0};
  if (block_is_given(a->ids)) return a->ids;
  int64_t *ids = pool_reserve(&keeper->pool, a->starts[graph->own], sizeof *ids);
  /* Duplicates of an edge are told apart by how many came before. */
  int32_t *earlier = POOL_NEW(&keeper->pool, int32_t, graph->own + graph->halo);
  for (int64_t node = 0; ids && earlier && node < graph->own; node++) {
    for (int64_t e = a->starts[node]; e < a->starts[node + 1]; e++) {
      int32_t source = a->sources[e];
      uint64_t bits =
          philox_draw((uint64_t)earlier[source]++, (uint64_t)graph->ids[source], (uint64_t)graph->ids[node]);
      ids[edge_of(a, e)] = (int64_t)(bits >> 1);
    }
    for (int64_t e = a->starts[node]; e < a->starts[node + 1]; e++) earlier[a->sources[e]] = 0;
  }
  block made = earlier ? row_mirror(graph->device, &keeper->pool, ids, SHALE_I64, a->starts[graph->own]) : (block){0};
  pool_drop(&keeper->pool, earlier);
  if (succeeded(plan, keeper)) a->ids = made;
  return a->ids;
}
