/* One part's samples, of tables or of a series. They lie whole in memory, or are *supplied*: made from the rows of
 * files when they are needed. Either way they can be gone through piece by piece. */
#ifndef DATA_PART_H
#define DATA_PART_H

#include "data/data.h"
#include "data/rows.h"

/* A part has a matrix for each *stream*: the inputs and the outputs, in the ports' order, and then these. */
static inline int data_stream_of_weights(const data *data) { return data->input_count + data->output_count; }
static inline int data_stream_of_mask(const data *data) { return data_stream_of_weights(data) + 1; }
static inline int data_stream_of_lengths(const data *data) { return data_stream_of_mask(data) + 1; }
static inline int data_stream_count(const data *data) { return data_stream_of_lengths(data) + 1; }

/* A sample has so many of its window's items, from a *level* on, joined along the channels. */
typedef struct {
  const row_reader *reader;
  int first_level, levels;
} supplied_end;

typedef struct {
  supply supply;
  data *data;
  matrix *streams, **handles; /* an absent one has no context */
  matrix **predicted;         /* by part_infer */

  /* If it is supplied, the ends and the mask are only described. Weights and lengths are in memory even so. */
  supplied_end *ends; /* NULL if it is not */
  int span;
  const int64_t *starts; /* the ranges of the samples over the ranks */
  matrix mask;           /* of one sample in each group, or {0} */
  survey *surveys;       /* of the outputs, once they are known */
} part_samples;

/* Starts one with no streams. A failure is left in the data's pool. Local. */
part_samples part_begin(data *data);

/* Has it supplied, once `ends`, `span`, `starts` and `mask` are set; and again when a reader's dtype has changed.
 * Collective. */
shale_status part_supply(part_samples *part);

/* Reads the mask for such a part. Collective. */
shale_status part_read_mask(data *data, source *file, grid_shape shape, matrix *mask);

/* About what an epoch keeps for each sample: its id, key and places; and what streaming adds to that. */
enum { SHUFFLE_BYTES = 64, STREAMED_SAMPLE_BYTES = 16 };

/* What a rank needs to stream samples of which it holds so many bytes, in batches of which it has so many. */
double part_streaming_bytes(const data *data, double sample_bytes, int64_t batch_share);

/* Some samples of each group. Their numbers in the part are `shift` past those in the piece. */
typedef struct {
  const matrix *streams;
  int64_t shift;
} piece;

enum { ALL_ENDS = -1 };
int64_t part_count_pieces(const part_samples *part);

/* Of the ends, only one need have values. What it takes comes from the pool. Collective. */
shale_status part_get_piece(const part_samples *part, pool *pool, int64_t index, int end, piece *result);

/* How a port's columns count in a piece. */
weighing piece_weighing(const data *data, piece piece, const port *port);

/* Calls `visit` for each piece, with a pool for the while. Collective. */
shale_status part_visit(const part_samples *part, int end,
                        shale_status (*visit)(void *argument, pool *pool, piece piece), void *argument);

/* As data_fingerprint, for a stream. Collective. */
shale_status part_fingerprint(const part_samples *part, int stream, const char *name);

/* A port's samples, but for their file. They refer to this. */
typedef struct {
  const part_samples *part;
  const port *port;
} part_port;
port_samples part_port_samples(const part_port *of);

/* For the trainer. */
dataset part_dataset(part_samples *part);

/* Predicts on the inputs, and gives the 2-norm of the outputs. Collective. */
shale_status part_infer(part_samples *part, double *norm);

#endif
