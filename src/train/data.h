/* A job's data: what each kind provides, and what the kinds share. */
#ifndef TRAIN_DATA_H
#define TRAIN_DATA_H

#include "base/json.h"
#include "io/sink.h"
#include "train/trainer.h"

typedef enum { PART_TRAIN, PART_VALID, PART_TEST, PARTS } part;

static inline const char *part_name(part part) {
  static const char *const names[] = {"train", "valid", "test"};
  return names[part];
}

/* What data give a model, each with a normalisation of its own. */
typedef enum { ROLE_FEATURES, ROLE_EDGE_FEATURES, ROLE_TARGETS, ROLES } role;

/* Some columns of a file. */
typedef struct {
  source *source;
  selection chosen;
} columns;

static inline int64_t columns_count(const columns *c) {
  return c->chosen.columns ? c->chosen.count : c->source->columns;
}

typedef struct data_kind data_kind;

typedef struct {
  pool *pool; /* holds all that a kind keeps */
  shale_context *context;
  const data_kind *kind;
  const option *node;       /* the job's `data` */
  const char *folder;       /* the job file's, with its slash, or "" */
  bool reads_edge_features; /* whether the job's layers name edge_input */
  bool resumes;             /* from a checkpoint, whose model has settled what the data mean */
  int ranks;                /* of the launch in question, which for `shale info` may not be the context's */

  /* Set by `open`. */
  int64_t widths[KINDS];                     /* of `input` and of `edge_input`; 0 for one that the data lack */
  int64_t samples[PARTS];                    /* 0 for an absent part. `load` may correct a count that is not 0 */
  int64_t steps;                             /* in an epoch; 0 leaves it to the batch size */
  columns *features[PARTS], *targets[PARTS]; /* of the files whose columns can be chosen, or NULL */
  columns *edge_features;                    /* likewise */
  bool targets_opened;
  vocabulary classes; /* see data_open_targets */
  json_t *notes;      /* becomes the model's metadata; it has the job's `undirected` and `first_node` already */
  void *state;

  /* Set between `open` and the rest. The model is sealed, and in `load` it is built. */
  shale_model *model;
  shale_trainer *trainer;

  json_t *fingerprint; /* see data_fingerprint */
} data;

/* What to predict from. Paths that were not given are NULL. */
typedef struct {
  shale_model *model;  /* model->metadata has the data's notes, or is NULL */
  const json_t *notes; /* the same */
  const char *features, *edges, *edge_features, *output, *id;
  source_options text;
  bool verbatim;
} prediction;

/* All are collective. */
struct data_kind {
  /* Reads its keys, closes the reader (the keys of normalisation, and classes, are taken already), and opens
   * the files to learn their extents. */
  shale_status (*open)(data *data, options *reader);

  /* What a rank needs for the trainer and, in host memory, for the data; before `load`. The model's context describes
   * `data->ranks` ranks, which need not exist: only data->context can send messages. */
  shale_status (*measure)(data *data, footprint *training, double *data_bytes);

  /* Reads and checks the data, and calls data_fingerprint and data_normalize. */
  shale_status (*load)(data *data);

  /* For data_normalize, within `load`: reads one role's matrices again, in their places and in another dtype. */
  shale_status (*reread)(data *data, role role, shale_dtype dtype);

  /* Takes over the keys in data->notes that a stored model has added, if any are its own. May be NULL. */
  shale_status (*adopt)(data *data);

  /* Trains to the end of the present epoch, and closes it. It may return SHALE_STOPPED once trainer->observer asks on
   * any rank; trainer->progress.batches then says where the next call goes on, also after a checkpoint. */
  shale_status (*train)(data *data);

  /* Leaves a part's scores in trainer->scores. */
  shale_status (*evaluate)(data *data, part part);

  /* Predicts on the training inputs, for timing, and gives the 2-norm of the outputs. */
  shale_status (*infer)(data *data, double *norm);

  /* Reads the inputs and writes the outputs, by way of prediction_open_sink. */
  shale_status (*predict)(pool *pool, const prediction *request);
};

/* A job's data are a graph if they have `edges` or generate anything but a table; a prediction, if it has edges. */
extern const data_kind table_data, graph_data;

/* Chooses the kind, reads the keys that all kinds share, and leaves `reader` open on the rest. Local. */
shale_status data_begin(data *data, options *reader);

/* Keeps with the model these keys of the data or of its training part, which say how to read inputs. Local. */
void data_note_keys(data *data, const char *const *keys, int count);

/* The path that a scalar names, relative to the job file. Local. */
shale_status data_path(const data *data, const option *node, const char **path);

/* What a path, or a mapping with `file` and a table's options, stands for. Collective. */
typedef struct {
  const char *path;
  source_options text;
} named_file;
shale_status data_name_file(const data *data, const option *node, named_file *file);

/* Opens the file there; `text` may be NULL. The node may also be {file: PATH} with text options of its own. Collective.
 */
shale_status data_open_source(data *data, const option *node, const source_options *text, source **result);

/* For `open`: if the targets are words, has `chosen` read them as class ids. The first call's words become the data's
 * classes, unless the job lists those. Collective. */
shale_status data_open_targets(data *data, columns *targets);

/* Takes the classes from a job's list; and checks them against the model, and notes them for it. Local. */
shale_status data_list_classes(data *data, const option *node);
shale_status data_note_classes(data *data);

/* For `load`: the rows of a target matrix that suit the loss and the model, or a refusal if the file has others. */
shale_status data_target_rows(const data *data, const columns *targets, int64_t *rows);

/* Checks targets on the host whose columns are whole, and are in order the file's rows from `first_row`. Class ids must
 * be in range, and other values finite, except where `weights` (NULL, or laid out alike) is 0. Collective. */
shale_status data_check_targets(const data *data, const columns *targets, int64_t first_row, const matrix *values,
                                const matrix *weights);

/* Likewise a file's sample weights, which must be 0 or more, and not all 0. Collective. */
shale_status data_check_weights(const data *data, const columns *file, const matrix *weights);

/* Notes a host matrix whose columns are whole under a name such as "train_features", so that a checkpoint of other data
 * is refused. `ids` has the global id of each local column, or is NULL for its position. Collective. */
shale_status data_fingerprint(data *data, const char *name, const matrix *values, const int64_t *ids);

/* The same for anything else: `sum` is this rank's wrapping sum of a hash (philox_draw) of each of its items. */
shale_status data_fingerprint_sum(data *data, const char *name, int64_t rows, int64_t columns, uint64_t sum);

/* Takes and checks the keys of normalisation. Local. */
shale_status data_check_scalings(options *reader);

/* Whether the job's normalisation is still to be taken from the training samples, if a model file brings `stored` ones.
 * Local. */
bool data_needs_samples(const option *node, bool stored);

/* Whether the job gives figures for any role. Local. */
bool data_gives_figures(const option *node);

/* The model's input or output for a role, or NULL if it has none. Local. */
layer *data_end_of(const data *data, role role);

/* Gives the model the figures that the job itself has, and marks what it wants fitted afresh. Call it before weights
 * are loaded, which bring a normalisation for the rest. Collective. */
shale_status data_give_scalings(data *data);

/* The training samples of one role, on the host. Figures come from the columns whose weight is not 0. */
typedef struct {
  const matrix *values, *weights; /* either may be NULL */
  const source *file;             /* NULL if they were generated */
} role_samples;

/* Fits the role's normalisation, unless it has one by now. If float32 has lost what that needs, the values are read
 * again in float64. Without values, figures that need them are left to the caller. Collective. */
shale_status data_normalize(data *data, role role, role_samples samples);

/* Whether the role has a normalisation, or will get one. Local. */
bool data_scales(const data *data, role role);

/* Whether data_normalize would fit figures for the role. Local. */
bool data_fits(const data *data, role role);

/* Makes the data mean what a model's `notes` say: its order of columns and of classes, and its kind of graph. Call it
 * between `open` and `load`. `path` names the model's file. Collective. */
shale_status data_adopt_notes(data *data, const option *notes, const char *path);

/* Likewise from layers' own files: the first layer with weights settles the features, and the last the outputs. */
shale_status data_adopt_layer_notes(data *data);

/* The names of a role's columns, or NULL. A job whose tables are not opened has only its key `columns`, which may list
 * numbers. Local. */
const json_t *data_column_names(const data *data, role role);

/* Gives a host matrix of data->pool new memory, uninitialised and of another dtype. Collective. */
shale_status data_change_dtype(data *data, matrix *values, shale_dtype dtype);

/* Moves host matrices to the model's device if all fit there beside `reserve` bytes; skips those without a context.
 * They must come from matrix_allocate on data->pool. Collective. */
shale_status data_move_to_device(data *data, matrix *matrices, int count, double reserve);

/* The keys of generated data; `size` is that of the whole launch. */
typedef struct {
  int64_t size, features, classes;
} generation;
generation data_read_generation(const data *data, options *reader);

/* Warns of outputs that are NaN. Collective. */
shale_status prediction_doubt(const prediction *request, const matrix *outputs);

/* The sink for `rows` predictions, with the model's column and class names; `ids` may be NULL. Collective. */
shale_status prediction_open_sink(pool *pool, const prediction *request, int64_t rows, source *ids, int64_t id_column,
                                  sink **result);

#endif
