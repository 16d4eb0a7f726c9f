/* The halo plan: which nodes each rank needs from the others. */
#include "graph/build.h"

static shale_status number_locally(shale_graph *graph, graph_draft *draft, id_table *halo) {
  const int64_t first = graph->nodes.starts[draft->context->comm.rank], end = first + graph->own;
  edge *edges = draft->edges;
  for (int64_t e = 0; e < draft->edge_count; e++)
    if ((edges[e].source < first || edges[e].source >= end) && id_table_add(halo, edges[e].source) < 0)
      return SHALE_ERROR_MEMORY;
  if (graph->own + MAX(halo->count, draft->edge_count) >= INT32_MAX)
    return REFUSE("a rank would own %lld nodes and %lld edges, and its limit is 2^31 in all; use more ranks",
                  (long long)graph->own, (long long)draft->edge_count);
  /* In rising order, the nodes of each rank lie together. */
  id_table_sort(halo);
  for (int64_t e = 0; e < draft->edge_count; e++) {
    int64_t source = edges[e].source;
    edges[e].source = source < first || source >= end ? graph->own + id_table_find(halo, source) : source - first;
    edges[e].target -= first;
  }
  return SHALE_OK;
}

shale_status graph_find_halo(shale_graph *graph, graph_draft *draft, int64_t **sent) {
  comm *comm = &draft->context->comm;
  id_table halo = {draft->pool};
  TRY(comm_agree(comm, number_locally(graph, draft, &halo)));
  graph->halo = halo.count;
  for (int64_t i = 0; i < halo.count; i++)
    graph->halo_counts[range_owner(graph->nodes.starts, comm->ranks, halo.ids[i])]++;
  comm_alltoall(comm, graph->halo_counts, graph->sent_counts, sizeof(int64_t));
  for (int rank = 0; rank < comm->ranks; rank++) graph->sent_count += graph->sent_counts[rank];
  int64_t *asked = *sent = POOL_NEW(&graph->pool, int64_t, graph->sent_count);
  TRY(comm_agree(comm, asked ? SHALE_OK : SHALE_ERROR_MEMORY));
  comm_alltoallv(comm, halo.ids, graph->halo_counts, asked, graph->sent_counts, sizeof *asked);
  id_table_release(&halo);
  for (int64_t i = 0; i < graph->sent_count; i++) asked[i] -= graph->nodes.starts[comm->rank];
  graph->sent = selector_of_list(device_mirror(graph->device, &graph->pool, asked, graph->sent_count, sizeof *asked),
                                 graph->sent_count);
  return comm_agree(comm, graph->pool.status);
}
