/* A model's outputs for the rows of files. */
#ifndef DATA_PREDICTION_H
#define DATA_PREDICTION_H

#include "data/rows.h"
#include "io/collection.h"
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
  vocabulary variables; /* of the first input, in place of those that the model remembers; or {0} */
  bool verbatim;
  int steps; /* for which the output is fed back to the first input, or 0 */
} prediction;

/* Gives each of the model's ends its notes; the caller goes on to give the paths. Local. */
shale_status prediction_list_ends(pool *pool, prediction *request);

/* Has a classifier's outputs written as probabilities: by `function`, which is softmax or sigmoid, or if that is NULL
 * by the one that the loss implies. Collective. */
shale_status prediction_ask_probabilities(pool *pool, prediction *request, const char *function);

/* Each reads the inputs and writes the outputs. Collective. */
shale_status table_predict(pool *pool, const prediction *request);
shale_status graph_predict(pool *pool, const prediction *request);

/* ---- For those two ---- */

/* How the first input's file is read: a sample is `history` rows, or is one that has them all. */
typedef struct {
  int history;
  bool is_series;
  stretch_list runs; /* that have a sample */
} input_windows;

/* If the model was trained on a series: the states that its input has, and the axes that one had in the file; otherwise
 * 0. Local. */
int prediction_history(const prediction *request);
int prediction_state_axes(const prediction *request);

/* The request that finds an input's variables. Collective. */
shale_status prediction_name_input(pool *pool, const prediction *request, const end_file *input,
                                   collection_request *file);

/* Compares the variables that were found with those of training. Collective. */
shale_status prediction_check_input(pool *pool, const prediction *request, const end_file *input, const source *file);

/* Whether a file that is no input as it stands has an axis of runs, and so must be opened again. Local. */
bool prediction_has_runs(const prediction *request, const source *file);

/* Lists a file's samples, once the first two members are set. Collective. */
shale_status prediction_list_windows(pool *pool, const prediction *request, const source *file, input_windows *windows);

/* Refuses steps for a model whose output is not the next state of its first input. Uniform. */
shale_status prediction_check_steps(const prediction *request, const end_file *input);

/* Drops the oldest state of an input on the host, and adds the one in an output. Local. */
void prediction_feed_back(const prediction *request, const matrix *output, const matrix *input);

/* What a sink is to hold, besides an output's values. */
typedef struct {
  int64_t rows;
  int steps;
  grid_shape grid;   /* {0} for plain samples */
  field_order order; /* of that */
  const source *origin;
  grid_shape origin_grid;
  field_order origin_order;
  int64_t skipped;
  columns ids; /* whose source may be NULL */
} sink_contents;

/* It has the model's names of columns, classes and variables. Collective. */
shale_status prediction_open_sink(pool *pool, const prediction *request, const end_file *output,
                                  const sink_contents *contents, sink **result);

/* The loss that an output was trained with; {0} if the model does not say, as one that a program trained does not.
 * Local. */
loss prediction_noted_loss(pool *pool, const end_file *output);

/* Makes an output's values what is to be written, and warns of any that are not finite. Collective. */
shale_status prediction_finish(const end_file *output, matrix *values);

#endif
