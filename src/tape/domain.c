/* The types of domain: samples, their cells, and the nodes and edges of a graph. */
#include "tape/domain.h"

domain domain_of_samples(rule columns) {
  static const domain_type samples = {.noun = "sample", .divisible = true};
  return (domain){.type = &samples, .columns = columns, .given = columns};
}

static domain of_graph(const domain_type *type, const shale_graph *graph, bool edges) {
  return (domain){.type = type,
                  .columns = graph_columns(graph, edges),
                  .given = graph_given_columns(graph, edges),
                  .reorders = graph_reorders(graph, edges),
                  .unordered = edges && graph->undirected,
                  .identity = graph->sketch ? 0 : graph->serial, /* constants would take memory */
                  .graph = graph,
                  .sparse = edges ? NULL : graph->features};
}

static block node_ids(plan *plan, const domain *domain) { return domain->graph->own_ids; }

static void reorder_nodes(plan *plan, const domain *domain, bool back, block from, block to) {
  plan_graph_move(plan, domain->graph, false, back, from, to);
}

domain domain_of_nodes(const shale_graph *graph) {
  static const domain_type nodes = {.noun = "node", .ids = node_ids, .reorder = reorder_nodes};
  return of_graph(&nodes, graph, false);
}

static block edge_ids(plan *plan, const domain *domain) { return graph_edge_ids(plan, domain->graph, false); }

static void reorder_edges(plan *plan, const domain *domain, bool back, block from, block to) {
  plan_graph_move(plan, domain->graph, true, back, from, to);
}

domain domain_of_edges(const shale_graph *graph) {
  static const domain_type edges = {.noun = "edge", .ids = edge_ids, .reorder = reorder_edges};
  return of_graph(&edges, graph, true);
}

static block looped_edge_ids(plan *plan, const domain *domain) { return graph_edge_ids(plan, domain->graph, true); }

domain domain_of_looped_edges(plan *plan, const shale_graph *graph) {
  static const domain_type looped_edges = {.noun = "edge", .ids = looped_edge_ids};
  const rule own = rule_whole(graph_lists(plan, graph, true, LISTS_TARGETS).count);
  return (domain){.type = &looped_edges, .columns = own, .given = own, .graph = graph};
}

domain *domain_of_cells(pool *pool, const domain *samples, grid_shape shape) {
  static const domain_type cells = {.noun = "cell"};
  const grid resized = grid_resized(samples->grid, shape), *g = pool_copy(pool, &resized, 1, sizeof resized);
  int64_t *starts = POOL_NEW(pool, int64_t, samples->given.parts + 1);
  if (!g || !starts) return NULL;

  const rule columns = rule_of_cells(g, &samples->given, starts);
  const domain made = {.type = &cells,
                       .columns = columns,
                       .given = columns,
                       .grid = g,
                       .box = grid_own_box(g),
                       .samples = group_samples(g, &samples->given, g->group).count};
  return pool_copy(pool, &made, 1, sizeof made);
}

domain *domain_of_box(pool *pool, const domain *cells, box box) {
  domain made = *cells;
  made.box = box;
  made.columns = made.given = rule_whole(box_cells(box) * cells->samples);
  return pool_copy(pool, &made, 1, sizeof made);
}
