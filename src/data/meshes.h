/* Snapshots, or a time series, on one mesh or on several. A step takes one snapshot, or one window. */
#ifndef DATA_MESHES_H
#define DATA_MESHES_H

#include "data/graph_data.h"
#include "data/series.h"

/* One entry of a part: a mesh, and what a file has on it. The *rows* of a part count through its entries' snapshots. */
typedef struct {
  graph_set *set;
  node_values features, targets; /* a series has its states in the first */
  int64_t first_row;
} mesh_entry;

typedef struct {
  snapshot_list snapshots;
  data *data;
  part part;
  mesh_entry *entries; /* a part that is held out has those of training */
  int entry_count;
  int64_t *first_rows; /* of those, and their end */
  stretch_list rows;
  int span;
  block input, targets; /* room for a window's */
} mesh_part;

typedef struct {
  graph_set **sets;
  int set_count;
  bool is_series, wide[2]; /* the second: whether its input, and its targets, want float64 */
  series_shape shape;
  mesh_part parts[PARTS];
} meshes;

/* The kind's first stages. */
shale_status meshes_open(data *data, options *reader);
shale_status meshes_bind(data *data);

/* The entry that has one of a part's items, and which of its snapshots that is. */
const mesh_entry *mesh_part_locate(const mesh_part *part, int64_t item, int64_t *snapshot);

#endif
