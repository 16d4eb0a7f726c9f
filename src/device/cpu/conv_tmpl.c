/* The CONV kernel. A thread takes a block of cells through its panels of weights, and then runs the epilogue on it.
 *
 * A cell's terms go tap by tap, and within a tap channel by channel, in slices of a fixed depth. A transposed
 * convolution with strides has *phases*: classes of cells that the same taps reach. */
#include "device/cpu/conv.h"

enum { EPILOGUE_ENTRIES = 8192, PACKING_COST = 48 /* in cells */ };

typedef struct {
  const kernel *kernel;
  const conv_work *work;
  paneling paneling;
  int64_t periods[GRID_AXES], phases;
  int64_t panel, phase; /* at hand */
  int64_t residues[GRID_AXES];
  int64_t packed; /* which of their pairs the sweep has all the terms of, or -1 */
  sweep sweep;
} worker;

/* A narrow panel has LINE terms of each row in turn. */
static void pack_narrow(sweep *s, strided a, int64_t count) {
  real *to = s->panel + s->depth * s->rows;
  for (int64_t first = 0; first < count; first += LINE)
    for (int64_t row = 0; row < s->rows; row++)
      for (int64_t k = first; k < first + LINE; k++) *to++ = *strided_at(a, row, k).data;
}

/* Packs some channels of a tap. A transposed panel's rows lie across the weights' columns. */
static void pack_weights(worker *w, panel p, int64_t tap, int64_t channel, int64_t count) {
  sweep *s = &w->sweep;
  const block weights = w->kernel->in[CONV_WEIGHTS];
  const int64_t across = conv_taps(w->work) * weights.stride;
  const real *data = (const real *)block_data(weights) + tap * weights.stride;
  const bool turned = w->work->transposed && s->kind != SWEEP_LANEWISE;
  const strided a = turned ? (strided){.data = data + p.channel + channel + p.row % w->paneling.rows * across,
                                       .down = across,
                                       .across = 1}
                           : (strided){.data = data + p.row + channel * across, .down = 1, .across = across};
  if (s->kind == SWEEP_NARROW) {
    pack_narrow(s, a, count);
    return;
  }
  if (!turned) {
    sweep_pack(s, a.data, across, count);
    return;
  }

  real *to = sweep_next_column(s);
  switch (sweep_vectors(s)) {
  case 1: pack_panel(to, LANES, a, p.rows, count); break;
#if TILE_VECTORS == 4
  case 2: pack_panel(to, (int64_t)2 * LANES, a, p.rows, count); break;
  case 3: pack_panel(to, (int64_t)3 * LANES, a, p.rows, count); break;
#endif
  case TILE_VECTORS: pack_panel(to, TILE_ROWS, a, p.rows, count); break;
  default: pack_panel(to, STRIP_ROWS, a, p.rows, count);
  }
}

/* Whether a tap reaches the cells of the present phase; and if so where it reads, from where a cell does. */
static bool tap_reaches(const worker *w, int64_t tap, int64_t *offset) {
  int64_t at[GRID_AXES];
  locate_tap(w->work, tap, at);
  for (int axis = 0; axis < GRID_AXES; axis++) {
    if ((w->residues[axis] + at[axis]) % w->periods[axis] != 0) return false;
    at[axis] = (w->residues[axis] + at[axis]) / w->periods[axis];
  }
  *offset = input_column(w->work, 0, at) * w->kernel->in[CONV_FIELD].stride;
  return true;
}

static void begin_slice(worker *w, panel p, bool first) {
  const block bias = w->kernel->in[CONV_BIAS];
  sweep *s = &w->sweep;
  s->depth = s->run_count = 0;
  s->add = !first || w->kernel->accumulate;
  memset(s->start, 0, sizeof s->start);
  if (first && block_is_given(bias))
    memcpy(s->start, (const real *)block_data(bias) + p.row, (size_t)p.rows * sizeof(real));
}

/* Does the cells that are listed. Transposed, the taps go backwards, so that those of a row read on from one another.
 */
static void convolve_listed(worker *w) {
  sweep *s = &w->sweep;
  if (w->packed != w->panel * w->phases + w->phase) {
    const panel p = panel_at(w->paneling, w->panel);
    const int64_t taps = conv_taps(w->work), channels = w->paneling.channels;
    w->packed = w->panel * w->phases + w->phase;
    s->rows = p.rows;
    s->b = field_entries(w->kernel) + p.channel;
    s->c = (real *)block_data(w->kernel->out[0]) + p.row;
    begin_slice(w, p, true);

    for (int64_t turn = 0, offset = 0; turn < taps; turn++) {
      const int64_t tap = w->work->transposed ? taps - 1 - turn : turn;
      if (!tap_reaches(w, tap, &offset)) continue;
      for (int64_t channel = 0, count = 0; channel < channels; channel += count) {
        if (s->depth == SWEEP_DEPTH) {
          INSTANCE(conv_sweep)(s);
          begin_slice(w, p, false);
          w->packed = -1;
        }
        count = MIN(channels - channel, SWEEP_DEPTH - s->depth);
        pack_weights(w, p, tap, channel, count);
        sweep_add_terms(s, offset + channel, count);
      }
    }
  }
  INSTANCE(conv_sweep)(s);
  s->lines = 0;
}

/* Lists those of the present phase among `count` cells of one row of the grid. */
static void list_row(worker *w, int64_t column, int64_t count) {
  const conv_work *work = w->work;
  int64_t at[GRID_AXES], skipped = 0;
  const int64_t sample = locate_output(work, column, at);
  for (int axis = 0; axis < GRID_AXES; axis++) {
    const conv_axis *a = &work->axes[axis];
    if (!work->transposed) {
      at[axis] = a->start + at[axis] * a->stride;
      continue;
    }
    const int64_t place = a->start + at[axis] - w->residues[axis];
    at[axis] = -divide_down(-place, a->stride);
    skipped = at[axis] * a->stride - place;
    if (skipped > 0 && axis < GRID_AXES - 1) return;
  }

  sweep *s = &w->sweep;
  const int64_t b_stride = w->kernel->in[CONV_FIELD].stride, c_stride = w->kernel->out[0].stride;
  const int64_t period = w->periods[GRID_AXES - 1], b_step = work->axes[GRID_AXES - 1].stride / period * b_stride;
  int64_t b = input_column(work, sample, at) * b_stride, c = (column + skipped) * c_stride;
  for (int64_t left = divide_up(count - skipped, period); left > 0;) {
    const int64_t first = s->lines, taken = MIN(left, SWEEP_LINES - first);
#pragma omp simd
    for (int64_t j = 0; j < taken; j++) {
      s->b_at[first + j] = b + j * b_step;
      s->c_at[first + j] = c + j * period * c_stride;
    }
    b += taken * b_step;
    c += taken * period * c_stride;
    left -= taken;
    s->lines += taken;
    if (s->lines == SWEEP_LINES) convolve_listed(w);
  }
}

static void convolve_block(worker *w, int64_t first, int64_t end) {
  const int64_t width = w->work->axes[GRID_AXES - 1].outputs;
  for (w->phase = 0; w->phase < w->phases; w->phase++) {
    for (int64_t axis = GRID_AXES - 1, rest = w->phase; axis >= 0; rest /= w->periods[axis--])
      w->residues[axis] = rest % w->periods[axis];
    for (int64_t column = first, count = 0; column < end; column += count) {
      count = MIN(end - column, width - column % width);
      list_row(w, column, count);
    }
    if (w->sweep.lines > 0) convolve_listed(w);
  }
}

/* Threads form a grid, with so many down the panels as leaves each the least to multiply and to pack. */
static int count_down(int64_t panels, int64_t cells, int threads) {
  int best = 1;
  int64_t least = INT64_MAX;
  for (int down = 1; down <= threads; down++) {
    const int64_t cost = divide_up(panels, down) * (divide_up(cells, threads / down) + PACKING_COST);
    if (threads % down != 0 || cost + cost / 16 >= least) continue;
    best = down;
    least = cost;
  }
  return best;
}

static void begin(worker *w, const kernel *kernel) {
  const conv_work *work = w->work = &kernel->conv;
  w->kernel = kernel;
  w->paneling = cut_into_panels(kernel, false);
  w->phases = 1;
  for (int axis = 0; axis < GRID_AXES; axis++)
    w->phases *= w->periods[axis] = work->transposed ? work->axes[axis].stride : 1;
  w->packed = -1;
  w->sweep.lines = 0;
  w->sweep.fixed = false;
  w->sweep.kind = w->paneling.kind;
  w->sweep.step = w->paneling.kind == SWEEP_LANEWISE ? kernel->in[CONV_FIELD].stride : 1;
}

void INSTANCE(cpu_conv)(const device *device, const kernel *kernel, int thread, int threads) {
  worker w; /* far too large to clear */
  begin(&w, kernel);
  const int64_t cells = kernel->out[0].columns;
  const int down = count_down(w.paneling.count, cells, threads), across = threads / down;
  const int64_t first_panel = share_start(w.paneling.count, thread % down, down);
  const int64_t end_panel = share_start(w.paneling.count, thread % down + 1, down);
  const int64_t first = share_start(cells, thread / down, across), end = share_start(cells, thread / down + 1, across);
  if (first_panel == end_panel || first == end) return;

  const int64_t row = panel_at(w.paneling, first_panel).row, rows = panel_at(w.paneling, end_panel).row - row;
  const int64_t batch = MAX(EPILOGUE_ENTRIES / rows, 1);

  /* Weights that are packed once and for all need no long block to repay that. */
  const bool stays_packed =
      (end_panel - first_panel) * w.phases == 1 && conv_taps(w.work) * w.paneling.channels <= SHALLOW;
  const int64_t blocks = divide_up(end - first, stays_packed ? MIN(batch, SWEEP_LINES) : SWEEP_LINES * w.phases);
  const int64_t width = divide_up(divide_up(end - first, blocks), LINE_MULTIPLE) * LINE_MULTIPLE;
  for (int64_t column = first; column < end; column += width) {
    const int64_t stop = MIN(column + width, end);
    for (w.panel = first_panel; w.panel < end_panel; w.panel++) convolve_block(&w, column, stop);
    for (int64_t j = column; kernel->epilogue && j < stop; j += batch)
      cpu_run_window(device, kernel->epilogue, (window){row, rows, j, MIN(batch, stop - j)});
  }
}
