/* The CONV_GRADIENT kernel. A slice of cells is packed from the factors, and swept over the taps and channels.
 *
 * Threads share *items*: a few lines of one panel of one piece. Slices start with their piece, so no bit depends on the
 * threads. */
#include "device/cpu/conv.h"

typedef struct {
  const kernel *kernel;
  const conv_work *work;
  paneling paneling;
  int64_t lines, items; /* of a panel */
  int64_t first_listed, end_listed;
  sweep sweep;
} worker;

/* Lines go tap by tap, so that a tile reads neighbouring channels. */
static void list_lines(worker *w, int64_t first, int64_t end) {
  const int64_t channels = w->paneling.channels, taps = conv_taps(w->work), c_stride = w->kernel->out[0].stride;
  sweep *s = &w->sweep;
  if (first == w->first_listed && end == w->end_listed) return;
  w->first_listed = first;
  w->end_listed = end;

  s->lines = 0;
  for (int64_t tap = first / channels; tap * channels < end; tap++) {
    int64_t at[GRID_AXES];
    locate_tap(w->work, tap, at);
    const int64_t offset = input_column(w->work, 0, at) * w->kernel->in[CONV_FIELD].stride;
    const int64_t from = MAX(first - tap * channels, 0), count = MIN(channels, end - tap * channels) - from;
    int64_t *b_at = s->b_at + s->lines, *c_at = s->c_at + s->lines;
#pragma omp simd
    for (int64_t j = 0; j < count; j++) {
      b_at[j] = offset + from + j;
      c_at[j] = ((from + j) * taps + tap) * c_stride;
    }
    s->lines += count;
  }
}

static void scale_to_units(worker *w, panel p) {
  sweep *s = &w->sweep;
  const int64_t height = sweep_vectors(s) * LANES;
  for (int64_t i = 0; i < height; i += LANES) {
    const real *of_rows = (const real *)block_data(w->kernel->in[CONV_LARGEST]) + p.row + i;
    const vector largest = vector_load_part(of_rows, first_lanes(p.rows - i));
    for (real *at = s->panel + i; at < s->panel + s->depth * height; at += height)
      vector_store(at, made_odd(fraction_of(vector_load(at), largest) * (real)w->work->unit));
  }
}

static void pack_cells(worker *w, panel p, int64_t column, int64_t end) {
  const conv_work *work = w->work;
  const block factors = w->kernel->in[CONV_FACTORS];
  sweep *s = &w->sweep;
  s->rows = p.rows;
  s->depth = s->run_count = 0;
  for (int64_t count = 0; column < end; column += count) {
    int64_t at[GRID_AXES];
    const int64_t sample = locate_output(work, column, at);
    count = MIN(end - column, work->axes[GRID_AXES - 1].outputs - at[GRID_AXES - 1]);
    if (s->fixed) count = MIN(count, FIXED_RUN - s->depth % FIXED_RUN);
    for (int axis = 0; axis < GRID_AXES; axis++) at[axis] = work->axes[axis].start + at[axis] * work->axes[axis].stride;
    sweep_pack(s, (const real *)block_data(factors) + p.row + column * factors.stride, factors.stride, count);
    sweep_add_terms(s, input_column(work, sample, at) * w->kernel->in[CONV_FIELD].stride, count);
  }
  if (s->fixed) scale_to_units(w, p);
}

/* Adds the terms of some cells to the items from `first` to `end` of one piece. */
static void add_slice(worker *w, block sums, int64_t first, int64_t end, int64_t column, int64_t end_column) {
  sweep *s = &w->sweep;
  for (int64_t index = first / w->items; index * w->items < end; index++) {
    const panel p = panel_at(w->paneling, index);
    const int64_t end_line = MIN((end - index * w->items) * LINE_MULTIPLE, w->lines);
    pack_cells(w, p, column, end_column);
    s->b = field_entries(w->kernel) + p.channel;
    s->c = block_data(block_part(sums, p.row, p.rows, 0, sums.columns));
    for (int64_t line = MAX(first - index * w->items, 0) * LINE_MULTIPLE; line < end_line; line += SWEEP_LINES) {
      list_lines(w, line, MIN(line + SWEEP_LINES, end_line));
      INSTANCE(conv_sweep)(s);
    }
  }
}

static void begin(worker *w, const kernel *kernel) {
  w->kernel = kernel;
  w->work = &kernel->conv;
  w->paneling = cut_into_panels(kernel, true);
  w->lines = conv_taps(w->work) * w->paneling.channels;
  w->items = divide_up(w->lines, LINE_MULTIPLE);
  w->first_listed = w->end_listed = 0;
  w->sweep.fixed = w->work->unit != 0;
  w->sweep.kind = w->paneling.kind;
  w->sweep.step = w->work->axes[GRID_AXES - 1].stride * kernel->in[CONV_FIELD].stride;
  memset(w->sweep.start, 0, sizeof w->sweep.start);
}

void INSTANCE(cpu_conv_gradient)(const device *device, const kernel *kernel, int thread, int threads) {
  worker w; /* far too large to clear */
  begin(&w, kernel);
  const int pieces = MAX(kernel->conv.pieces, 1);
  const int64_t cells = kernel->in[CONV_FACTORS].columns, each = w.paneling.count * w.items;
  const int64_t first = share_start(each * pieces, thread, threads),
                end = share_start(each * pieces, thread + 1, threads);
  for (int piece = (int)(first / each); first < end && piece * each < end; piece++) {
    const int64_t start = share_start(cells, piece, pieces), count = share_start(cells, piece + 1, pieces) - start;
    const int slices = (int)MAX(divide_up(count, w.lines <= SHALLOW ? SHALLOW : SWEEP_DEPTH), 1);
    for (int slice = 0; slice < slices; slice++) {
      w.sweep.add = slice > 0 || kernel->accumulate;
      add_slice(&w, block_columns(kernel->out[0], piece * w.lines, w.lines), MAX(first - piece * each, 0),
                MIN(end - piece * each, each), start + share_start(count, slice, slices),
                start + share_start(count, slice + 1, slices));
    }
  }
}
