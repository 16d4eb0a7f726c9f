/* The kernels on fields. A field's block has a row for each channel, and a column for each cell of a box, in C order,
 * sample after sample. A box always has three axes: one with fewer starts with axes of one cell. */
#ifndef DEVICE_STENCILS_H
#define DEVICE_STENCILS_H

#include "base/philox.h"

enum { GRID_AXES = 3, REGION_AXES = GRID_AXES + 2 };

/* REGION: a copy between two arrays of up to five axes within in[0] and out[0], cast to the output's dtype. Places and
 * steps count entries, and the first axis changes fastest. With no input it writes zeros. */
typedef struct {
  int64_t first, steps[REGION_AXES];
} region_side;

typedef struct {
  int64_t counts[REGION_AXES];
  region_side from, to;
} region_work;

HOST_AND_DEVICE int64_t region_entries(const region_work *r) {
  return r->counts[0] * r->counts[1] * r->counts[2] * r->counts[3] * r->counts[4];
}

/* WINDOW: each cell of out[0] combines some cells of in[0], channel by channel. Along each axis a table lists the taps
 * of every output, and a cell's *terms* are all the triples of those, in order.
 *   SUM    the sum of the terms, each times its three weights.
 *   MAX    the first largest term, or NaN. out[1] gets its *code*, the sum of its weights.
 *   ROUTE  the sum of those terms whose code in[1] has at the same place. */
typedef enum { WINDOW_SUM, WINDOW_MAX, WINDOW_ROUTE } window_operation;

typedef struct {
  int64_t input;
  double weight;
} window_tap;

/* Output j has the taps from starts[j] up to starts[j + 1]. Both tables are in device memory. */
typedef struct {
  int64_t outputs, inputs;
  const int64_t *starts;
  const window_tap *taps;
} window_axis;

typedef struct {
  window_operation operation;
  window_axis axes[GRID_AXES];
} window_work;

/* CONV: out[0] is the convolution of the field in[CONV_FIELD], plus the column in[CONV_BIAS] if that is given. Tap t of
 * output j reads the input start + j stride + t dilation along each axis. Transposed, it reads the input
 * (start + j - t dilation) / stride, if that is a whole number. No tap reads outside the input, which has its padding.
 *
 * The weights are PyTorch's. Their rows are the output's channels, or if it is transposed the input's; their columns
 * are the other side's channels within a group, times the taps. On the CPU the order of an entry's terms follows from
 * the weights' shape and the strides alone.
 *
 * CONV_GRADIENT: out[0], laid out like those weights, has for each tap the sums over all cells of in[CONV_FACTORS],
 * which lies on the outputs, times what the tap reads. It may be transposed only if the strides are 1, and its rows are
 * always the channels of the factors. `pieces` and `unit` are as for GEMM, but the fixed-point sums are always int64,
 * in[CONV_LARGEST] has the largest magnitudes of the factors alone, and the field's entries are fractions already. */
enum { CONV_WEIGHTS, CONV_FIELD, CONV_BIAS, CONV_INPUTS, CONV_FACTORS = CONV_WEIGHTS, CONV_LARGEST = CONV_BIAS };

typedef struct {
  int64_t outputs, inputs, taps, stride, dilation, start;
} conv_axis;

typedef struct {
  conv_axis axes[GRID_AXES];
  int64_t groups;
  bool transposed;
  int pieces; /* 0 stands for 1 */
  double unit;
} conv_work;

HOST_AND_DEVICE int64_t conv_taps(const conv_work *w) { return w->axes[0].taps * w->axes[1].taps * w->axes[2].taps; }

/* Rounds down; the divisor is positive. */
HOST_AND_DEVICE int64_t divide_down(int64_t a, int64_t b) { return a / b - (a % b < 0); }

#endif
