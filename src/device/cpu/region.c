/* The REGION kernel: runs along the first axis, which threads share, by the loops of COPY. */
#include "device/cpu/copy.h"

enum { SHEET_COLUMNS = 64 };

/* Where a run starts on both sides, and its place along the further axes. */
typedef struct {
  int64_t from, to, at[REGION_AXES];
} position;

static position position_of(const region_work *r, int64_t run) {
  position p = {.from = r->from.first, .to = r->to.first};
  for (int axis = 1; axis < REGION_AXES; axis++) {
    p.at[axis] = run % r->counts[axis];
    p.from += p.at[axis] * r->from.steps[axis];
    p.to += p.at[axis] * r->to.steps[axis];
    run /= r->counts[axis];
  }
  return p;
}

static void advance(const region_work *r, position *p) {
  for (int axis = 1; axis < REGION_AXES; axis++) {
    p->from += r->from.steps[axis];
    p->to += r->to.steps[axis];
    if (++p->at[axis] < r->counts[axis]) return;
    p->at[axis] = 0;
    p->from -= r->counts[axis] * r->from.steps[axis];
    p->to -= r->counts[axis] * r->to.steps[axis];
  }
}

void cpu_region(const device *device, const kernel *kernel, int thread, int threads) {
  static const double zero = 0;
  const region_work *r = &kernel->region;
  const block from = kernel->inputs > 0 ? kernel->in[0] : block_of(&zero, SHALE_F64, 1, 1, 1), to = kernel->out[0];
  copy_loop *const loop = copy_loop_for(from.dtype, to.dtype, kernel->accumulate & 1);
  copy_run run = {.from_step = r->from.steps[0], .to_step = r->to.steps[0], .length = r->counts[0]};
  if (region_entries(r) == 0) return;

  int64_t first = 0, end = region_entries(r) / run.length;
  if (end >= 8 * (int64_t)threads) {
    first = share_start(end, thread, threads);
    end = share_start(end, thread + 1, threads);
  } else {
    const int64_t skipped = share_start(run.length, thread, threads);
    run.length = share_start(run.length, thread + 1, threads) - skipped;
    run.from = skipped * run.from_step;
    run.to = skipped * run.to_step;
  }

  int64_t from_columns[SHEET_COLUMNS], to_columns[SHEET_COLUMNS];
  copy_sheet sheet = {.from = block_data(from),
                      .to = block_data(to),
                      .runs = &run,
                      .from_columns = from_columns,
                      .to_columns = to_columns,
                      .run_count = 1};
  for (position p = position_of(r, first); first < end && run.length > 0; first += sheet.columns) {
    sheet.columns = (int)MIN(SHEET_COLUMNS, end - first);
    for (int j = 0; j < sheet.columns; j++, advance(r, &p)) {
      from_columns[j] = p.from;
      to_columns[j] = p.to;
    }
    loop(&sheet);
  }
}
