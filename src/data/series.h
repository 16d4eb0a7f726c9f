/* Time series, of fields, plain samples or graphs: their keys, their runs, and what is held out of them. */
#ifndef DATA_SERIES_H
#define DATA_SERIES_H

#include "data/data.h"
#include "data/rows.h"

typedef struct {
  int history, steps[PARTS];
} series_shape;

static inline int series_span(const series_shape *s, part part) { return s->history + s->steps[part]; }

/* Takes `history` and `rollout` from the data's reader, and each part's own `rollout`. Local. */
series_shape series_read_shape(data *data, options *reader);

/* Whether a file has an axis of runs before that of time; or is one run; or is one of several that each are. */
typedef enum { RUNS_ON_AXIS, RUNS_NONE, RUNS_BY_FILE } run_layout;

/* Takes the key `runs`, and `rollout` too. Local. */
run_layout series_read_runs(options *reader);

/* Refuses a file whose axis of runs is named as time is, unless the part's keys insist. Local. */
shale_status series_check_runs(const option *part, const source *states);

/* Adds a stretch for each of a collection's runs, whose rows are numbered from `first_row`. Local. */
void series_list_runs(pool *pool, const source *states, bool by_file, int64_t first_row, stretch_list *runs);

/* Keeps with the model how to read its input from a series. Local. */
void series_note(data *data, const series_shape *shape, const source *states, run_layout runs);

/* Gives the trainer its rollout. `channels` are those of a state. Uniform. */
shale_status series_suit_model(data *data, const series_shape *shape, int64_t channels, const char *file);

/* Turns each part's runs into the stretches that it has windows of: it holds the job's fractions out of the training
 * part, and drops runs that are too short. `files` names each part's. Collective. */
shale_status series_share_runs(data *data, const series_shape *shape, const char *const files[PARTS],
                               stretch_list runs[PARTS]);

/* Such as "runs.npy: run 2, time 5", counting from 0. Local. */
const char *series_place(const source *states, int64_t row);

#endif
