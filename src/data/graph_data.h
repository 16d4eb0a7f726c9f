/* The data of a graph job. */
#ifndef DATA_GRAPH_DATA_H
#define DATA_GRAPH_DATA_H

#include "data/data.h"
#include "io/graph_file.h"

typedef enum { GENERATE_MESH, GENERATE_SKEWED, GENERATE_NOTHING } generator;

/* Node tensors, as one matrix in which each rank has its nodes' columns for one snapshot after another. */
typedef struct {
  columns file;
  int64_t snapshots;
  matrix values;
} node_values;

/* A graph and what comes with it, for training or for a prediction. */
typedef struct {
  pool *pool;
  shale_context *context;
  graph_draft draft;
  edge_file edges;
  const char *owners;       /* the partition file, or NULL */
  columns edge_columns;     /* of the edge features; without those, its source is NULL */
  bool reads_edge_features; /* the model does */
  bool sparse;              /* the features stay so, in the graph */

  generator generator;
  generation generation;
  double degree;

  bool has_snapshots; /* its features have an axis of those */
  node_values features, targets;
  source *split, *split_lists[PARTS];

  shale_graph *graph;
  const grid *node_grid; /* if it has snapshots */
  matrix edge_features, masks[PARTS];

  /* What the latest `dataset` points to. */
  matrix given_features, given_targets, *inputs[DOMAIN_KINDS], *targets_handle;
} graph_set;

/* ---- graph_open.c: for both kinds of data. All are collective ---- */

/* Starts a set from the keys that say how a graph is made. */
shale_status graph_set_begin(data *data, options *reader, graph_set **result);

/* Takes the keys of generated data, and closes the reader. */
shale_status graph_set_open_generated(data *data, graph_set *set, options *reader, int64_t *snapshots);

/* Opens a job's files, of which the last may be NULL; `like` arranges the features. The first set gives the ports
 * their widths and names. */
typedef struct {
  const option *edges, *features, *edge_features;
} graph_keys;
shale_status graph_set_open_keys(data *data, graph_set *set, graph_keys keys, collection_request like);

/* Refuses a key of the other kind. */
shale_status graph_refuse_mixture(const option *stray);

/* Takes over the stored model's word that the graph is undirected. */
shale_status graph_set_adopt(data *data, graph_set *set);

/* Refuses a model that the data cannot train, and tells it which inputs are constant. */
shale_status graph_suit_model(data *data, bool constant_features);

/* What a step needs, and this rank's bytes of the graph and its edge features. */
shale_status graph_set_measure(data *data, const graph_set *set, footprint *training, double *bytes);

/* ---- graph_load.c: likewise ---- */

/* Builds the graph, and notes it and its edge features in the fingerprint, with a suffix to the names, unless that is
 * NULL. */
shale_status graph_set_load(data *data, graph_set *set, const char *suffix);

/* Allocates node values, in place of any that they have, and reads them if they have a file. */
shale_status graph_set_read_values(const graph_set *set, node_values *values, shale_dtype dtype, int64_t rows,
                                   bool finite);
shale_status graph_set_reread_edges(graph_set *set, shale_dtype dtype);

enum { GRAPH_SET_MATRICES = 3 + PARTS };
void graph_set_list_matrices(graph_set *set, matrix *list[GRAPH_SET_MATRICES]);

/* Replaces matrices of nodes, which may be absent, by ones in the graph's order; and last, all of the set's own. */
shale_status graph_set_arrange_values(const graph_set *set, matrix *const *list, int count);
shale_status graph_set_arrange(graph_set *set);

/* ---- graph_set.c ---- */

/* The nodes of a file of snapshots. Local. */
int64_t graph_snapshot_nodes(const source *file);

/* Warns if a file with a row for each node starts with pandas' row numbers, and those are shuffled. Uniform. */
void graph_doubt_index(source *file);

/* Opens the edges and the features, which set the node count; a path to edge features may be NULL. Collective. */
shale_status graph_set_open(graph_set *set, named_file edges, const collection_request *features,
                            named_file edge_features);

/* Gives set->draft, whose memory then comes from `work`, this rank's share of the edges. Collective. */
shale_status graph_set_draft(graph_set *set, pool *work);

/* Builds the graph for a model, and reads any sparse features, and the edges' in `dtype`. `hash` may be NULL, or gets
 * this rank's part of a fingerprint of the edges. Collective. */
shale_status graph_set_build(graph_set *set, const shale_model *model, shale_dtype dtype, uint64_t *hash);

/* A host matrix for the nodes or edges in the caller's order, `times` over. Collective. */
shale_status graph_set_allocate(const graph_set *set, bool edges, shale_dtype dtype, int64_t rows, int64_t times,
                                matrix *result);

/* The nodes or the edges as the cells of one sample, so that such a matrix can pass for a field. Collective. */
shale_status graph_set_find_grid(const graph_set *set, bool edges, const grid **result);

/* Reads one snapshot of a file of [snapshots, nodes...] into such a matrix's block. Collective. */
shale_status graph_set_read_snapshot(const graph_set *set, source *source, int64_t snapshot, block to);

/* One snapshot of some values. */
matrix graph_set_snapshot(const graph_set *set, const node_values *values, int64_t snapshot);

/* Fills a list with a matrix for each of the model's inputs; NULL stands for sparse features. */
void graph_set_inputs(graph_set *set, const shale_model *model, matrix *features, matrix **inputs);

/* For the trainer; it lasts until the set's next. */
dataset graph_set_dataset(graph_set *set, const shale_model *model, matrix features, matrix targets);

/* Predicts from such a dataset, and adds the output to a 2-norm. Collective. */
shale_status graph_infer(const data *data, const dataset *samples, double *norm);

/* Opens the job's `split`, without which all nodes are for training; and reads it into set->masks, which are allocated.
 * Collective. */
shale_status graph_split_open(data *data, graph_set *set, const option *node);
shale_status graph_split_read(graph_set *set);

/* Holds the job's fractions out of the training nodes. Collective. */
shale_status graph_split_hold_out_nodes(data *data, graph_set *set);

/* Generated data depend on a node's or an edge's number alone. The last three fill what is allocated. All are local. */
int64_t graph_generated_edges(const graph_set *set); /* about how many, over all ranks */
int64_t graph_generated_share(int64_t nodes, part part);
shale_status graph_generate_edges(graph_set *set);
void graph_generate_edge_features(const graph_set *set);
void graph_generate_nodes(const graph_set *set, bool class_ids);
void graph_generate_snapshots(const graph_set *set, part part, const node_values *features, const node_values *targets);

enum { MESH_DIMENSIONS = 3, MESH_DEGREE_LIMIT = 124 };

#endif
