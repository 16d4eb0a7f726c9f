/* A job's data: what each kind provides, and what the kinds share. */
#ifndef DATA_DATA_H
#define DATA_DATA_H

#include "data/port.h"
#include "io/collection.h"
#include "train/trainer.h"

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

  /* Set by data_begin. The ports are the inputs, then the outputs, and then one for any edge features. */
  port *ports, *inputs, *outputs, *edges;
  int port_count, input_count, output_count;
  double fractions[PARTS]; /* to hold out of the training part; 0 for a part that is not made so */
  json_t *notes;           /* become the model's */
  int stream_wish;         /* the key `stream`: 0 or 1, or -1 to leave it to the memory */

  /* Set by `open`. */
  int64_t samples[PARTS];   /* 0 for an absent part. `load` may correct a count that is not 0 */
  int64_t steps;            /* in an epoch; 0 leaves it to the batch size */
  bool can_stream, streams; /* samples are then read from their files as they are needed */
  void *state;

  /* Set by data_bind, between `open` and the rest. The model is sealed, and in `load` it is built. */
  shale_model *model;
  shale_trainer *trainer; /* or NULL */
  shale_dtype dtype;      /* the model's */
  device *device;

  bool unwanted[PARTS]; /* `load` may leave these out */
  json_t *fingerprint;  /* see data_fingerprint */
} data;

/* All are collective. */
struct data_kind {
  /* Reads its keys, closes the reader (the keys of normalisation, and classes, are taken already), and opens
   * the files to learn their extents. */
  shale_status (*open)(data *data, options *reader);

  /* Once data_bind has given it a trainer, settles what depends on that. It may correct the counts. May be NULL. */
  shale_status (*bind)(data *data);

  /* What a rank needs for the trainer and, in host memory, for the data; before `load`. The model's context describes
   * `data->ranks` ranks, which need not exist: only data->context can send messages. */
  shale_status (*measure)(data *data, footprint *training, double *data_bytes);

  /* Reads and checks the data, and calls data_fingerprint and data_normalize. */
  shale_status (*load)(data *data);

  /* For data_normalize, within `load`: reads one port's matrices again, in their places and in another dtype. */
  shale_status (*reread)(data *data, const port *port, shale_dtype dtype);

  /* Takes over the keys in data->notes that a stored model has added, if any are its own. May be NULL. */
  shale_status (*adopt)(data *data);

  /* A part that has been loaded, for the trainer; it lasts until the next call. Local. */
  dataset (*samples)(data *data, part part);

  /* Predicts on the training inputs, for timing, and gives the 2-norm of the outputs. */
  shale_status (*infer)(data *data, double *norm);
};

/* Samples that stand alone; windows of a time series; one graph whose nodes are split into parts; and snapshots, or a
 * series, on graphs. */
extern const data_kind table_data, series_data, graph_data, mesh_data;

static inline bool data_is_graph(const data *data) { return data->kind == &graph_data || data->kind == &mesh_data; }

/* ---- data.c ---- */

/* Whether the training part is a time series. Local. */
bool data_has_series(const data *data);

/* Chooses the kind, reads the keys that all kinds share, and leaves `reader` open on the rest. `inputs` and `outputs`
 * are the job's keys, or NULL. Local. */
shale_status data_begin(data *data, const option *inputs, const option *outputs, options *reader);

/* Keeps with the model these keys of the data or of its training part, which say how to read inputs. Local. */
void data_note_keys(data *data, const char *const *keys, int count);

/* Notes a host matrix whose columns are whole under a name such as "train_features", so that a checkpoint of other data
 * is refused. Collective. */
shale_status data_fingerprint(data *data, const char *name, const matrix *values);

/* The same for anything else: `sum` is this rank's wrapping sum of a hash (philox_draw) of each of its items. */
shale_status data_fingerprint_sum(data *data, const char *name, int64_t rows, int64_t columns, uint64_t sum);

/* That sum for such a matrix, whose samples have numbers that are `shift` past their places in it. Local. */
uint64_t data_hash(const matrix *values, int64_t shift);

/* Takes the key `stream`. Local. */
void data_read_stream(data *data, options *reader);

/* For `open`: notes whether a file lets the data be streamed, and refuses it if not and they must be. Local. */
shale_status data_allow_streaming(data *data, const source *file);

/* Warns if streaming would decompress far more of a file than the rows that are wanted together. Uniform. */
void data_advise_on_chunks(const data *data, const source *file, int64_t rows);

/* Moves host matrices to the model's device if all fit there beside `reserve` bytes; skips those without a context.
 * They must come from matrix_allocate on data->pool. Collective. */
shale_status data_move_to_device(data *data, matrix *const *matrices, int count, double reserve);

/* The keys of generated data; `size` is that of the whole launch. */
typedef struct {
  int64_t size, features, classes;
} generation;
generation data_read_generation(const data *data, options *reader);

/* ---- files.c ---- */

/* The path that a scalar names, relative to the job file. Local. */
shale_status data_path(const data *data, const option *node, const char **path);

/* Completes a request from a path, a list of them, or a mapping with `file`, `variables` and a table's options. What it
 * has already serves where those are silent, and says how samples and variables are to be arranged. Collective. */
shale_status data_arrange_file(const data *data, const option *node, collection_request *file);

/* The same where only one whole file can serve. Collective. */
typedef struct {
  const char *path;
  source_options text;
} named_file;
shale_status data_name_single_file(const data *data, const option *node, named_file *file);

/* Opens the first; `like` is such a request, or NULL. Collective. */
shale_status data_open_source(data *data, const option *node, const collection_request *like, source **result);

/* How a port's variables are to be arranged. For an output, the inputs must be open. Local. */
collection_request data_arrangement_of(const data *data, const port *port);

/* Gives a field the shape of a file's samples, in its own order and with so many times their channels. Local. */
void port_take_shape(port *input, const source *file, int64_t times);

/* ---- variables.c: all but one are local ---- */

/* Keeps with the model which variables a port's file has. */
void port_note_variables(pool *pool, port *port, const source *file);

/* Refuses a later file whose variables are not arranged as the notes have them, and warns of other units. With
 * `by_place` their names do not count. Collective. */
shale_status variables_check(pool *pool, const json_t *notes, role role, const source *file, bool by_place);

/* The request for a path, which finds the variables that an input's notes name. */
shale_status variables_recall(pool *pool, const json_t *notes, const end_facts *input, const char *const *path,
                              collection_request *request);

/* A port's variables as the notes have them, or NULL. `listed` tells whether they were made channels. */
const json_t *variables_in(const json_t *notes, role role, bool *listed);

/* Gives a port the variables of a stored model's notes on it, unless it has data of its own; and refuses those if they
 * are the same in another order. `path` names the model's file. */
shale_status variables_adopt(const data *data, port *port, const json_t *stored, const char *path);

/* Reads one of those. Its texts are borrowed. */
collection_member variable_from_note(const json_t *note);

/* The name of one of an output's channels or columns: from a header, a variable, or else its number; and its units, or
 * NULL. */
const char *port_channel_name(pool *pool, const port *output, int64_t index);
const char *port_channel_units(const port *output, int64_t index);

/* ---- ports.c: all are local ---- */

shale_status data_find_ports(data *data, const option *inputs, const option *outputs);

/* Refuses a key that names ports, if any is not an input or, for ROLE_TARGETS, an output. */
shale_status data_check_names(const data *data, role role, const option *node);

/* For data, such as "generated tables", that have one input and one target. */
shale_status data_require_single_ports(const data *data, const char *subject);

/* Gives each port its end of a sealed model, and each output its loss. The trainer and the losses may be NULL. */
shale_status data_bind(data *data, shale_model *model, shale_trainer *trainer, const loss *losses);

/* ---- hold_out.c ---- */

/* Reads data->fractions. Local. */
shale_status hold_out_read(data *data);

static inline bool data_holds_out(const data *data) {
  return data->fractions[PART_VALID] > 0 || data->fractions[PART_TEST] > 0;
}

/* Shares counts[PART_TRAIN] items, such as "samples", among the training part and those held out of it. Local. */
shale_status hold_out_count(const data *data, const char *items, int64_t counts[PARTS]);

/* The part of each item, given those counts: `fates` has one for each of this rank's, whose ids rise from `first_id`.
 * Items that are marked PARTS stay so, and do not count. With `replicated`, every rank has all. Collective. */
typedef struct {
  uint8_t *fates;
  int64_t first_id, count;
  bool replicated;
} held_items;
shale_status hold_out_choose(const data *data, const int64_t counts[PARTS], held_items items);

/* ---- targets.c ---- */

/* For `open`: if the targets are words, has `chosen` read them as class ids. The first call's words become the port's
 * classes, unless the job lists those. Collective. */
shale_status data_open_targets(data *data, port *output, columns *targets);

/* Takes the classes from the job's key; and checks a port's against the model, and notes them for it. Local. */
shale_status data_list_classes(data *data, const option *node);
shale_status data_note_classes(data *data, port *output);

/* Refuses a file that has other targets a sample than the loss and the model take. Local. */
shale_status data_check_target_count(const port *output, const columns *targets);

/* Whether a field's labels may be numbers that `classes` lists. Local. */
bool data_may_name_cells(const port *output);

/* Turns those into class ids, if they are. The weights may be NULL. Collective. */
shale_status data_name_cells(port *output, const columns *file, const matrix *labels, const matrix *weights);

/* Checks targets on the host whose columns are whole, and are the file's rows in order from `first_row`. Class ids must
 * be in range, and other values finite, except where `weights` (NULL, or laid out alike) is 0. Collective. */
shale_status data_check_targets(const port *output, const columns *targets, int64_t first_row, const matrix *values,
                                const matrix *weights);

/* Likewise a file's sample weights, which must be 0 or more, and not all 0. Collective. */
shale_status data_check_weights(const columns *file, const matrix *weights);

/* Collective. */
bool data_has_any_weight(const matrix *weights);

/* ---- scaling.c ---- */

/* Takes and checks the keys of normalisation. Local. */
shale_status data_check_scalings(const data *data, options *reader);

/* Their key for a role, such as "normalize". */
const char *data_scaling_key(role role);

/* What the job says of a port's normalisation, or NULL. Local. */
const option *data_scaling_of(const data *data, const port *port);

/* Whether the job's normalisation is still to be taken from the training samples, if a model file brings `stored` ones.
 * Local. */
bool data_needs_samples(const option *node, bool stored);

/* Whether the job gives figures for any port. Local. */
bool data_gives_figures(const option *node);

/* Gives the model the figures that the job itself has, and marks what it wants fitted afresh. Call it before weights
 * are loaded, which bring a normalisation for the rest. Collective. */
shale_status data_give_scalings(data *data);

/* A survey that another port may use again. It starts as {0}. */
typedef struct {
  survey found;
  survey_use use;
  shale_dtype dtype;
} kept_survey;

/* The training samples of one port. Figures come from the columns whose weight is not 0. */
typedef struct {
  sample_pieces pieces; /* {0} if there are none */
  shale_dtype dtype;    /* that they are held in */
  int repeats;          /* of their features in the port's; 0 stands for 1 */
  const source *file;   /* NULL if they were generated */
  kept_survey *kept;    /* may be NULL */
} port_samples;

/* Fits the port's normalisation, unless it has one by now. If float32 has lost what that needs, the values are read
 * again in float64. Without values, figures that need them are left to the caller. Collective. */
shale_status data_normalize(data *data, const port *port, port_samples samples);

/* Whether the port has a normalisation, or will get one. Local. */
bool data_scales(const data *data, const port *port);

/* Whether data_normalize would fit figures for the port. Local. */
bool data_fits(const data *data, const port *port);

/* ---- notes.c ---- */

/* Makes the data mean what the model's notes say: its order of columns and of classes, and its kind of graph. Call it
 * between `open` and `load`. `path` names the model's file. Collective. */
shale_status data_adopt_notes(data *data, const char *path);

/* Likewise from layers' own files: the first layer with weights settles the features, and the last the outputs. */
shale_status data_adopt_layer_notes(data *data);

/* The names of a port's columns, or NULL. A job whose tables are not opened has only its key `columns`, which may list
 * numbers. Local. */
const json_t *port_column_names(const port *port);

#endif
