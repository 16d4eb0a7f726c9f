/* Runs a model on all ranks: keeps a recording for each recent shape of batch, and feeds batches to it. */
#ifndef MODEL_RUNNER_H
#define MODEL_RUNNER_H

#include "model/describe.h"

/* A stream is a field, or a matrix with a column for each of a domain's. A model with I inputs and O outputs has, in
 * order, these, of which any may be absent. */
static inline int stream_of_target(const shale_model *m, int output) { return m->input_count + output; }
static inline int stream_of_weights(const shale_model *m) { return m->input_count + m->output_count; }
static inline int stream_of_ids(const shale_model *m) { return stream_of_weights(m) + 1; }
static inline int stream_of_mask(const shale_model *m) { return stream_of_ids(m) + 1; }
static inline int stream_of_lengths(const shale_model *m) { return stream_of_mask(m) + 1; }
static inline int stream_count(const shale_model *m) { return stream_of_lengths(m) + 1; }

/* What streams have for the inputs. Sample weights apply only in training, and are left out. */
static inline silencing silencing_of(const shale_model *m, value *const *streams) {
  return (silencing){.mask = streams[stream_of_mask(m)], .lengths = streams[stream_of_lengths(m)]};
}

domain_kind stream_kind(const shale_model *model, int stream);

/* Streams, and the domains that they are on. */
typedef struct {
  domain domains[DOMAIN_KINDS];
  matrix *streams;    /* an absent one has no context */
  int64_t *starts;    /* the ranges of the samples over the ranks, as they are given */
  grid grid;          /* whose groups have the samples, and whose leaders the plain streams */
  grid_shape *shapes; /* of the layers' grids, by position, in a model with fields */
} batch;

static inline bool batch_is_divisible(const batch *b) { return b->domains[DOMAIN_SAMPLES].type->divisible; }
static inline int64_t batch_size(const batch *b) { return b->domains[DOMAIN_SAMPLES].given.length; }

/* The layout of a stream with these rows. */
static inline distribution batch_layout(const batch *b, domain_kind kind, int64_t rows) {
  return (distribution){rule_whole(rows), b->domains[kind].given};
}

/* Sets the domains: a graph's, or for NULL samples that each of its grid's groups has as many of as under `split`. */
void batch_set_domains(batch *batch, const shale_graph *graph, rule split);

/* Those of this rank's group. */
static inline sample_range batch_own_samples(const batch *b) {
  return group_samples(&b->grid, &b->domains[DOMAIN_SAMPLES].given, b->grid.group);
}

/* A matrix for one of the model's ends, as the batch's streams lie, with no memory yet. A failure is left in the pool.
 */
matrix batch_describe_end(const batch *batch, pool *pool, const layer *end, device *device, shale_dtype dtype,
                          int64_t rows);

/* Whether sparse features come with it that can serve as this input. */
bool batch_has_sparse(const batch *batch, const layer *input);

/* Whether a stream is an input that is the same whenever its domain is. */
bool batch_is_constant(const batch *batch, const shale_model *model, int stream);

/* An open step pauses for the caller between its parts; an open model is one without a loss. */
typedef enum {
  FOR_PREDICTION,
  FOR_EVALUATION,
  FOR_COMPARISON,
  FOR_STEP,
  FOR_MICRO_BATCH,
  FOR_OPEN_STEP,
  FOR_OPEN_MODEL
} recording_purpose;

/* A step's pauses, in order. Each purpose has some. */
typedef struct {
  int before_weighing, after_weighing, before_forward, after_loss, after_forward, before_update;
} step_pauses;

/* A plan for one purpose and one shape of batch. */
typedef struct {
  plan plan, once;
  recording_purpose purpose;
  int version;
  uint64_t identity, last_use;
  const grid *grid;
  int64_t *starts;
  matrix *feeds;        /* by stream: buffers that are filled before a run */
  uintptr_t *constants; /* by input: where the caller's matrix lay, if it is constant */
  bool primed;          /* whether `once` has run */

  /* What the caller reads or writes; the rest are {0}. The first two lists lie together, and a comparison has three
   * matrices for each output there. */
  matrix *outputs, *output_gradients, *input_gradients;
  step_pauses pauses;
  struct tiles *tiles; /* of a prediction that goes tile by tile, or NULL */
} recording;

enum { RUNNER_RECORDINGS = 6 };

typedef struct runner {
  pool call; /* rewound by each call */
  shale_model *model;
  arena arena, once_arena;
  recording recordings[RUNNER_RECORDINGS];
  uint64_t clock;

  batch all;            /* the samples of the present call, or one snapshot of them */
  supply *supply;       /* that its streams come from, or NULL */
  batch chunk;          /* some of `all` */
  int64_t chunk_first;  /* the first of that among this rank's group's */
  int64_t *cell_starts; /* the ranges of each of its streams that is a field */

  /* Describes and lowers the rest; the tape is begun, and `streams` has a leaf for each feed. */
  void (*record)(void *owner, recording *recording, tape *tape, value **streams);
  void *owner;
} runner;

/* The runner's memory goes with `pool`. Local. */
shale_status runner_init(runner *runner, pool *pool, shale_model *model);

/* ---- batch.c ---- */

/* Checks the matrices of a call against the model, and makes them runner->all. `target_rows` has the rows that each
 * target must have. Uniform. */
shale_status runner_take(runner *runner, const dataset *given, const int64_t *target_rows);

/* Checks a matrix that is to have `rows` for each column of one of the model's ends. */
shale_status runner_check(const runner *runner, const matrix *given, const char *role, int index, int64_t rows,
                          const layer *end);

/* Replaces any stream of divisible samples that lies elsewhere than the domain says by a copy, and whole samples by a
 * field where the model has one. Collective. */
shale_status runner_align(runner *runner);

/* How the columns of runner->all count for an output, or for -1 in any. */
weighing runner_weighing(const runner *runner, int output);

/* The same as runner_take for another snapshot of the call, whose memory stays. */
shale_status runner_take_snapshot(runner *runner, const dataset *given, const int64_t *target_rows);

/* Whether a stream comes from the supply; and what that knows it as. */
static inline bool stream_is_supplied(const runner *r, int stream) {
  return r->supply && r->all.streams[stream].context &&
         (stream < model_end_count(r->model) || stream == stream_of_mask(r->model));
}
static inline int stream_in_supply(const shale_model *m, int stream) {
  return stream < model_end_count(m) ? stream : SUPPLY_MASK;
}

/* ---- chunks.c ---- */

/* How samples are cut into chunks: one of the two is 0. */
typedef struct {
  int64_t each_rank; /* at most so many */
  int64_t all_ranks; /* so many, which the ranks give in turn */
} chunking;

/* What suits the model when any number would do. */
chunking runner_usual_chunking(const runner *runner);

/* Samples that are not divisible are one chunk. */
int64_t runner_count_chunks(const runner *runner, chunking chunking);

/* Sets runner->chunk. The streams must be aligned. */
void runner_select_chunk(runner *runner, chunking chunking, int64_t index);

/* Gives the chunk's supplied streams memory from a pool, and their values. Local. */
shale_status runner_supply_chunk(runner *runner, pool *pool);

/* The present chunk of a matrix that is aligned with the samples, as that stream would be. */
matrix runner_chunk_of(const runner *runner, matrix aligned, int stream);

/* ---- runner.c ---- */

/* Finds or makes the recording for a batch's shape. Collective when it makes one, which all ranks do alike. */
shale_status runner_prepare(runner *runner, recording_purpose purpose, const batch *batch, recording **result);

/* Records without agreeing or allocating the arena, to learn plan.bytes. Local. */
shale_status runner_draft(runner *runner, recording_purpose purpose, const batch *batch, recording *recording);

/* A matrix in a recording's buffer, where it lies now. */
matrix recording_resolve(const recording *recording, matrix buffer);

/* Copies between a caller's matrix and a resolved buffer: locally if the layouts agree, else collectively. */
shale_status runner_transfer(const matrix *from, const matrix *to);

/* The same for one of the model's ends, whose field the caller may hold as whole samples. */
shale_status runner_transfer_end(runner *runner, const layer *end, const matrix *from, const matrix *to);

/* Prepares a recording, transfers the streams from `first_stream` on to their feeds, and computes the recording's
 * constants if it has not yet. Collective. */
shale_status runner_feed(runner *runner, recording_purpose purpose, const batch *batch, int first_stream,
                         recording **result);

#endif
