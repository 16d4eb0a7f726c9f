/* Graphs in files: edges, owners and sparse features. */
#ifndef IO_GRAPH_FILE_H
#define IO_GRAPH_FILE_H

#include "graph/build.h"
#include "io/source.h"

/* An open file of edges. It is the same on all ranks. */
typedef struct {
  const char *name;
  int64_t edges; /* that it lists */
  int64_t nodes; /* that it says there are, or -1 */
  source *source;
  int64_t ends[2];      /* the columns of the source and the target */
  source *values;       /* a row for each edge: a table's further columns, or a matrix's values; or NULL */
  const char *unused;   /* why those are no edge features, or NULL */
  bool said_undirected; /* by the file */
  bool across;          /* an array of 2 x E */
  input *lux;
} edge_file;

/* `text` may be NULL. Collective. */
shale_status edge_file_open(pool *pool, shale_context *context, const char *path, const source_options *text,
                            edge_file *file);

/* Warns that the file's `values` are passed over, for a reason such as "the graph is undirected". Uniform. */
void edge_file_pass_over_values(edge_file *file, const char *reason);

/* Gives a draft, whose `nodes` is set, this rank's share of the edges. Collective. */
shale_status edge_file_read(const edge_file *file, graph_draft *draft);

/* Sets draft->owners from a file with a rank for each node. Collective. */
shale_status graph_read_owners(graph_draft *draft, const char *path);

/* Gives a graph the features in a sparse source, which has a row for each node. Collective. */
shale_status graph_read_features(shale_graph *graph, source *source);

/* Puts the place of a row before the present message, and refuses it. Local. */
shale_status source_locate(source *source, int64_t row);

/* This rank's even share of a file's rows. */
typedef struct {
  int64_t first, count;
} share;

static inline share share_of(const comm *comm, int64_t rows) {
  rule even = rule_even(comm, OVER_ALL, rows);
  return (share){rule_global(&even, comm->rank, 0), rule_count(&even, comm->rank)};
}

#endif
