/* Runs a model on all ranks: keeps a recording for each recent shape of batch, and feeds samples to it. */
#ifndef LAYERS_RUNNER_H
#define LAYERS_RUNNER_H

#include "layers/layer.h"

/* A stream is a matrix with a column for each sample (or edge). A model with I inputs and O outputs has, in order,
 * these, of which any may be absent. */
static inline int stream_of_target(const shale_model *m, int output) { return m->input_count + output; }
static inline int stream_of_weights(const shale_model *m) { return m->input_count + m->output_count; }
static inline int stream_of_ids(const shale_model *m) { return stream_of_weights(m) + 1; }
static inline int stream_count(const shale_model *m) { return stream_of_ids(m) + 1; }

/* The samples of one call. */
typedef struct samples {
  const shale_graph *graph;
  matrix *streams; /* an absent one has no context */
  int64_t *starts; /* the samples' ranges over the ranks */
} samples;

/* An open step pauses for the caller between its parts; an open model is one without a loss. */
typedef enum { FOR_PREDICTION, FOR_EVALUATION, FOR_STEP, FOR_OPEN_STEP, FOR_OPEN_MODEL } recording_purpose;

/* A plan for one purpose and one shape of batch. */
typedef struct {
  plan plan, once;
  recording_purpose purpose;
  int version;
  uint64_t graph, last_use;
  int64_t *starts;
  matrix *feeds;                                        /* by stream: buffers that the caller fills before a run */
  uintptr_t *constants;                                 /* by input: where the caller's matrix lay, if it is constant */
  matrix *outputs, *output_gradients, *input_gradients; /* those that the caller reads or writes; the rest are {0} */
  int after_loss, after_forward, before_update;         /* a step's pauses */
  bool primed;                                          /* whether `once` has run */
} recording;

enum { RUNNER_RECORDINGS = 6 };

typedef struct runner {
  pool call; /* rewound by each call */
  shale_model *model;
  arena arena, once_arena;
  recording recordings[RUNNER_RECORDINGS];
  uint64_t clock;
  samples samples, chunk;
  /* Records the rest of a plan; the tape is ready, and `streams` has a value for each feed. */
  void (*record)(void *owner, recording *recording, tape *tape, value **streams);
  void *owner;
} runner;

/* The runner's memory goes with `pool`. Local. */
shale_status runner_init(runner *runner, pool *pool, shale_model *model);

/* Checks the matrices of a call against the model, and notes them in runner->samples. `target_rows` has the rows that
 * each target must have; all but `inputs` may be NULL. Uniform. */
shale_status runner_take(runner *runner, const shale_graph *graph, shale_matrix *const *inputs,
                         shale_matrix *const *targets, const int64_t *target_rows, const matrix *weights,
                         const matrix *ids);

/* Checks a matrix that is to have `rows` for each of the call's samples, or edges. */
shale_status runner_check(const runner *runner, const matrix *given, const char *role, int index, int64_t rows,
                          tensor_kind kind);

/* The layout of a stream of these samples. */
distribution samples_layout(const samples *samples, const comm *comm, tensor_kind kind, int64_t rows);

/* Whether their graph has sparse features that can serve as this input. */
bool samples_have_sparse(const samples *samples, const layer *input);

/* How many samples a rank should take at a time when any number would do. */
int64_t runner_chunk_limit(const runner *runner);

/* Replaces any stream whose samples lie elsewhere than runner->samples.starts says by a copy. Collective. */
shale_status runner_align(runner *runner);

/* Sets runner->chunk to at most `limit` samples of each rank, from `first` on; false if no rank has any left. The
 * streams must be aligned. A graph is one chunk. */
bool runner_chunk(runner *runner, int64_t first, int64_t limit);

/* The present chunk of a matrix that is aligned with the samples. */
matrix runner_chunk_of(const runner *runner, matrix aligned, int64_t first);

/* Finds or makes the recording for these samples' shape. Collective when it makes one, which all ranks do alike. */
shale_status runner_prepare(runner *runner, recording_purpose purpose, const samples *samples, recording **result);

/* Records without agreeing or allocating the arena, to learn plan.bytes. Local. */
shale_status runner_draft(runner *runner, recording_purpose purpose, const samples *samples, recording *recording);

/* A matrix in a recording's buffer, where it lies now. */
matrix recording_resolve(const recording *recording, matrix buffer);

/* Copies between a caller's matrix and a resolved buffer: locally if the layouts agree, else collectively. */
shale_status runner_transfer(const matrix *from, const matrix *to);

/* Transfers every stream to its feed, and computes the recording's constants if it has not yet. */
shale_status runner_feed(const runner *runner, recording *recording, const samples *samples);

#endif
