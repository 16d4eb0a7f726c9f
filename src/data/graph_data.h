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
  const int64_t *picked; /* which of the file's they are; NULL for all */
  matrix values;
} field;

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

  bool series;                           /* of snapshots; otherwise all parts share the first features and targets */
  field features[PARTS], targets[PARTS]; /* an absent part has no snapshots */
  source *split, *split_lists[PARTS];

  shale_graph *graph;
  matrix edge_features, masks[PARTS];

  /* What the latest `dataset` points to. */
  matrix first_features, first_targets, *inputs[DOMAIN_KINDS], *targets_handle;
} graph_set;

/* The kind's first stages. */
shale_status graph_data_open(data *data, options *reader);
shale_status graph_data_load(data *data);
shale_status graph_data_reread(data *data, const port *port, shale_dtype dtype);
shale_status graph_data_adopt(data *data);

/* The method that the job's `normalize` names; "" if it gives figures instead. */
const char *graph_data_normalization(const data *data);

/* Refuses a model that the data cannot train, and tells it which inputs are constant. Uniform. */
shale_status graph_data_suit_model(data *data);

/* Warns if a file with a row for each node starts with pandas' row numbers, and those are shuffled. Uniform. */
void graph_doubt_index(source *file);

/* Opens the edges and the features, which set the node count; a path to edge features may be NULL. Collective. */
shale_status graph_set_open(graph_set *set, named_file edges, named_file features, named_file edge_features);

/* Gives set->draft, whose memory then comes from `work`, this rank's share of the edges. Collective. */
shale_status graph_set_draft(graph_set *set, pool *work);

/* Builds the graph for a model, and reads any sparse features, and the edges' in `dtype`. `hash` may be NULL, or gets
 * this rank's part of a fingerprint of the edges. Collective. */
shale_status graph_set_build(graph_set *set, const shale_model *model, shale_dtype dtype, uint64_t *hash);

/* A host matrix for the nodes or edges in the caller's order, `times` over. Collective. */
shale_status graph_set_allocate(const graph_set *set, bool edges, shale_dtype dtype, int64_t rows, int64_t times,
                                matrix *result);

/* Reads one snapshot of a file of [snapshots, nodes...] into such a matrix. Collective. */
shale_status graph_set_read_snapshot(source *source, int64_t snapshot, const matrix *to);

/* One snapshot of a field. */
matrix field_snapshot(const graph_set *set, const field *field, int64_t snapshot);

/* Fills a list with a matrix for each of the model's inputs; NULL stands for sparse features. */
void graph_set_inputs(graph_set *set, const shale_model *model, matrix *features, matrix **inputs);

/* Opens the job's `split`, without which all nodes are for training; and reads it into set->masks, which are allocated.
 * Collective. */
shale_status graph_split_open(data *data, graph_set *set, const option *node);
shale_status graph_split_read(graph_set *set);

/* Holds the job's fractions out of the training nodes, or out of its snapshots, before those are read. Collective. */
shale_status graph_split_hold_out_nodes(data *data, graph_set *set);
shale_status graph_split_hold_out_snapshots(data *data, graph_set *set);

/* Generated data depend on a node's or an edge's number alone. The last three fill what is allocated. All are local. */
int64_t graph_generated_edges(const graph_set *set); /* about how many, over all ranks */
int64_t graph_generated_share(int64_t nodes, part part);
shale_status graph_generate_edges(graph_set *set);
void graph_generate_edge_features(const graph_set *set);
void graph_generate_nodes(const graph_set *set, bool class_ids);
void graph_generate_snapshots(const graph_set *set, part part);

enum { MESH_DIMENSIONS = 3, MESH_DEGREE_LIMIT = 124 };

#endif
