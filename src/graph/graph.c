/* The graph's public functions, and its options. */
#include "graph/build.h"

void graph_draft_begin(graph_draft *draft, pool *pool, shale_context *context, options *reader) {
  *draft = (graph_draft){.pool = pool, .context = context, .device = context->device};
  draft->undirected = options_flag(reader, "undirected", false);
  draft->first_node = options_integer(reader, "first_node", 0, 0, INT64_MAX / 2);
  draft->partition = options_text(reader, "partition", "balanced");
}

static shale_status read_options(graph_draft *draft, pool *pool, shale_context *context, const char *text,
                                 bool numbered, device_choice *choice) {
  option *map = NULL;
  TRY(options_parse(pool, text, &map));
  options reader;
  options_open(&reader, map);
  graph_draft_begin(draft, pool, context, &reader);
  *choice = options_device(&reader, context->device);
  TRY(options_close(&reader));
  if (!numbered && (option_find(map, "first_node") || option_find(map, "partition")))
    return REFUSE("a graph in the caller's own partition takes neither `first_node` nor `partition`");
  return SHALE_OK;
}

shale_status graph_draft_parse(graph_draft *draft, pool *pool, shale_context *context, const char *options,
                               bool numbered) {
  device_choice choice = {0};
  TRY(comm_agree(&context->comm, read_options(draft, pool, context, options, numbered, &choice)));
  return comm_agree(&context->comm, context_device(context, choice, &draft->device));
}

shale_status graph_draft_node(const graph_draft *draft, int64_t given, int64_t *node) {
  int64_t first = draft->first_node;
  if (given >= first && given - first < draft->nodes) {
    *node = given - first;
    return SHALE_OK;
  }
  bool from_one = first == 0 && given == draft->nodes && given > 0;
  return REFUSE("there is no node %lld: the %lld nodes are numbered from %lld%s", (long long)given,
                (long long)draft->nodes, (long long)first,
                from_one ? "; if they count from 1, set `first_node: 1`" : "");
}

static shale_status take_edges(graph_draft *draft, int64_t count, const int64_t *sources, const int64_t *targets) {
  if (count < 0 || draft->nodes < 0 || draft->id_count < 0) return REFUSE("a count of nodes or edges is negative");
  if (count > 0 && (!sources || !targets)) return REFUSE("the sources or the targets of the edges are NULL");
  if (partition_is_file(draft->partition))
    return REFUSE("the partition '%s' is neither balanced nor metis; only shale_graph_read takes a file",
                  draft->partition);
  edge *edges = draft->edges = pool_reserve(draft->pool, count, sizeof(edge));
  if (!edges) return SHALE_ERROR_MEMORY;
  draft->edge_count = count;
  draft->any_order = true;
  for (int64_t e = 0; e < count; e++) {
    edges[e] = (edge){sources[e], targets[e]};
    if (!draft->ids && (graph_draft_node(draft, sources[e], &edges[e].source) != SHALE_OK ||
                        graph_draft_node(draft, targets[e], &edges[e].target) != SHALE_OK))
      return REFUSE("edge %lld of rank %d: %s", (long long)e, draft->context->comm.rank, shale_error_message());
  }
  return SHALE_OK;
}

static shale_status take_ids(graph_draft *draft, int64_t count, const int64_t *ids) {
  if (count > 0 && !ids) return REFUSE("the ids of the nodes are NULL");
  draft->id_count = count;
  draft->ids = pool_copy(draft->pool, ids, MAX(count, 0), sizeof *ids);
  return draft->pool->status;
}

shale_status shale_graph_create(shale_context *context, int64_t nodes, int64_t local_edges, const int64_t *sources,
                                const int64_t *targets, const char *options, shale_graph **graph) {
  ENTER_MAKING(graph, context, context);
  TRY(comm_check(&context->comm, "shale_graph_create(%lld, %s)", (long long)nodes, or_empty(options)));
  pool pool = {0};
  graph_draft draft = {0};
  shale_status status = graph_draft_parse(&draft, &pool, context, options, true);
  draft.nodes = nodes;
  if (status == SHALE_OK) status = comm_agree(&context->comm, take_edges(&draft, local_edges, sources, targets));
  if (status == SHALE_OK) status = graph_build(&draft, graph);
  pool_release(&pool);
  return status;
}

shale_status shale_graph_create_partitioned(shale_context *context, int64_t local_nodes, const int64_t *ids,
                                            int64_t local_edges, const int64_t *sources, const int64_t *targets,
                                            const char *options, shale_graph **graph) {
  ENTER_MAKING(graph, context, context);
  TRY(comm_check(&context->comm, "shale_graph_create_partitioned(%s)", or_empty(options)));
  pool pool = {0};
  graph_draft draft = {0};
  shale_status status = graph_draft_parse(&draft, &pool, context, options, false);
  if (status == SHALE_OK) status = comm_agree(&context->comm, take_ids(&draft, local_nodes, ids));
  if (status == SHALE_OK) status = comm_agree(&context->comm, take_edges(&draft, local_edges, sources, targets));
  if (status == SHALE_OK) status = graph_build(&draft, graph);
  pool_release(&pool);
  return status;
}

shale_graph *graph_sketch(pool *pool, shale_context *context, device *device, int64_t nodes, int64_t edges) {
  const int ranks = context->comm.ranks;
  shale_graph sketch = {.context = context, .device = device, .sketch = true, .own = nodes / ranks};
  sketch.nodes.starts = POOL_NEW(pool, int64_t, ranks + 1);
  sketch.edges.starts = POOL_NEW(pool, int64_t, ranks + 1);
  sketch.sent_counts = sketch.halo_counts = POOL_NEW(pool, int64_t, ranks);
  if (!sketch.nodes.starts || !sketch.edges.starts || !sketch.sent_counts) return NULL;
  for (int rank = 0; rank <= ranks; rank++) {
    sketch.nodes.starts[rank] = sketch.own * rank;
    sketch.edges.starts[rank] = edges / ranks * rank;
  }
  return pool_copy(pool, &sketch, 1, sizeof sketch);
}

void shale_graph_destroy(shale_graph *graph) {
  if (graph) pool_release(&graph->pool);
}

int64_t shale_graph_nodes(const shale_graph *graph) {
  return graph ? graph->nodes.starts[graph->context->comm.ranks] : 0;
}

int64_t shale_graph_edges(const shale_graph *graph) {
  return graph ? graph->edges.starts[graph->context->comm.ranks] : 0;
}

rule graph_columns(const shale_graph *graph, bool edges) {
  return rule_ranges(&graph->context->comm, OVER_ALL, edges ? graph->edges.starts : graph->nodes.starts);
}

rule graph_given_columns(const shale_graph *graph, bool edges) {
  if (!graph_reorders(graph, edges)) return graph_columns(graph, edges);
  return rule_ranges(&graph->context->comm, OVER_ALL, edges ? graph->edges.given_starts : graph->nodes.given_starts);
}
