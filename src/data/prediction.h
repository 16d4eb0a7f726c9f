/* A model's outputs for the rows of files. */
#ifndef DATA_PREDICTION_H
#define DATA_PREDICTION_H

#include "data/port.h"
#include "io/sink.h"
#include "model/model.h"

/* An input or an output of the model, and its file. */
typedef struct {
  end_facts end;
  const char *path;    /* NULL for an output that is not wanted */
  const json_t *notes; /* the model's on it, or NULL; */
  const option *keys;  /* and the same as options */
  bool shares_file;    /* with another input */
  shale_model *squash; /* turns an output's logits into probabilities, if those are wanted; or NULL */
  bool probabilities;  /* whether they are */
} end_file;

/* Paths that were not given are NULL. */
typedef struct {
  shale_context *context;
  shale_model *model;
  end_file *inputs, *outputs; /* all of the model's, though edge features are read by way of the graph */
  int input_count, output_count;
  const char *edges, *edge_features, *id, *mask, *lengths;
  source_options text;
  bool verbatim;
} prediction;

/* Gives each of the model's ends its notes; the caller goes on to give the paths. Local. */
shale_status prediction_list_ends(pool *pool, prediction *request);

/* Has a classifier's outputs written as probabilities: by `function`, which is softmax or sigmoid, or if that is NULL
 * by the one that the loss implies. Collective. */
shale_status prediction_ask_probabilities(pool *pool, prediction *request, const char *function);

/* Each reads the inputs and writes the outputs. Collective. */
shale_status table_predict(pool *pool, const prediction *request);
shale_status graph_predict(pool *pool, const prediction *request);

/* ---- For those two; both are collective ---- */

/* The sink for `rows` predictions, on a grid or on {0}, with the model's column and class names. Without ids, their
 * source is NULL. */
shale_status prediction_open_sink(pool *pool, const prediction *request, const end_file *output, int64_t rows,
                                  grid_shape grid, columns ids, sink **result);

/* Makes an output's values what is to be written, and warns of any that are not finite. */
shale_status prediction_finish(const end_file *output, matrix *values);

#endif
