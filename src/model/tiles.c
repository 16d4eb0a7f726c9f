/* Cuts a rank's box of the outputs into *pieces*, each of which comes from one tile. */
#include "model/tiles.h"

#include "model/reach.h"

/* How much more work the margins may make. */
static const double MOST_WORK = 1.3;

/* One axis of a box. All its tiles have one size, so one recording serves them. */
typedef struct {
  model_axis model;
  int64_t first, end, piece; /* of the outputs; `piece` is the length of all but the last */
  int64_t dropped;           /* the steps by which a tile is shorter than the axis */
} cut_axis;

typedef struct {
  cut_axis axes[GRID_AXES];
} cut_box;

typedef struct tiles {
  cut_box cut;
  box own;                /* of the outputs */
  box held;               /* of the inputs, after the exchange */
  matrix *haloed, *feeds; /* by stream: that box, and a tile's part of it */
  matrix *results;        /* of a tile, by output */
  int pause;              /* between the exchange and the model */
} tiles;

/* A tile is never short beside its margins, so what is reflected at a true end is not spoilt from the other. */
static cut_box cut_into(const model_reach *reach, box outputs, const int64_t pieces[GRID_AXES]) {
  cut_box cut;
  for (int axis = 0; axis < GRID_AXES; axis++) {
    const model_axis m = reach->axes[axis];
    const int64_t piece = MAX((outputs.count[axis] + pieces[axis] - 1) / pieces[axis], 1);
    const int64_t margins = m.margins[0] + m.margins[1], needed = MAX(piece, 2 * margins) + margins + m.output_step - 1;
    cut.axes[axis] = (cut_axis){.model = m,
                                .first = outputs.first[axis],
                                .end = outputs.first[axis] + outputs.count[axis],
                                .piece = piece,
                                .dropped = m.can_be_cut ? MAX(m.outputs - needed, 0) / m.output_step : 0};
  }
  return cut;
}

/* The tile for the piece that starts at these outputs, on the input's grid or on the output's. */
static box tile_at(const cut_box *cut, const int64_t first[GRID_AXES], bool of_inputs) {
  box tile;
  for (int axis = 0; axis < GRID_AXES; axis++) {
    const cut_axis *a = &cut->axes[axis];
    const int64_t step = of_inputs ? a->model.input_step : a->model.output_step;
    int64_t steps = divide_down(first[axis] - a->model.margins[0], a->model.output_step);
    if (!a->model.wraps || a->dropped == 0) steps = MIN(MAX(steps, 0), a->dropped);
    tile.first[axis] = steps * step;
    tile.count[axis] = (of_inputs ? a->model.inputs : a->model.outputs) - a->dropped * step;
  }
  return tile;
}

static int64_t pieces_along(const cut_axis *a) { return (a->end - a->first + a->piece - 1) / a->piece; }

static int64_t count_pieces(const cut_box *cut) {
  return pieces_along(&cut->axes[0]) * pieces_along(&cut->axes[1]) * pieces_along(&cut->axes[2]);
}

static box piece_at(const cut_box *cut, int64_t index) {
  box piece;
  for (int axis = GRID_AXES - 1; axis >= 0; index /= pieces_along(&cut->axes[axis--])) {
    const cut_axis *a = &cut->axes[axis];
    piece.first[axis] = a->first + index % pieces_along(a) * a->piece;
    piece.count[axis] = MIN(a->piece, a->end - piece.first[axis]);
  }
  return piece;
}

static box inputs_of_all(const cut_box *cut) {
  if (count_pieces(cut) == 0) return (box){0};
  box all = tile_at(cut, piece_at(cut, 0).first, true);
  const box last = tile_at(cut, piece_at(cut, count_pieces(cut) - 1).first, true);
  for (int axis = 0; axis < GRID_AXES; axis++) all.count[axis] += last.first[axis] - all.first[axis];
  return all;
}

static double tile_cells(const cut_box *cut) { return (double)box_cells(tile_at(cut, (int64_t[GRID_AXES]){0}, false)); }

/* Cuts the largest box further, where that wastes least, until a tile is small enough or would waste too much. */
static void choose_pieces(const shale_model *model, const model_reach *reach, const grid *g,
                          int64_t pieces[GRID_AXES]) {
  const double entries = model->tile_entries > 0 ? (double)model->tile_entries : model->device->host ? 0x1p24 : 0x1p27;
  box largest = {0};
  for (int part = 0; part < g->parts; part++)
    if (box_cells(grid_box(g, part)) > box_cells(largest)) largest = grid_box(g, part);

  for (double cells = (double)box_cells(largest); cells * reach->entries > entries;) {
    double least = model->tile_entries > 0 ? INFINITY : MOST_WORK * (double)box_cells(largest), best_cells = cells;
    int best = -1;
    for (int axis = 0; axis < GRID_AXES; axis++) {
      pieces[axis] *= 2;
      const cut_box cut = cut_into(reach, largest, pieces);
      const double work = tile_cells(&cut) * (double)count_pieces(&cut);
      pieces[axis] /= 2;
      if (tile_cells(&cut) >= cells || work >= least) continue;
      best = axis;
      best_cells = tile_cells(&cut);
      least = work;
    }
    if (best < 0) return;
    pieces[best] *= 2;
    cells = best_cells;
  }
}

static bool holds_field(const shale_model *model, int stream) {
  return stream >= model->input_count || layer_is_field(model->inputs[stream]);
}

/* Every part gets a plain input whole, as a field of one cell. */
static void record_exchange(const shale_model *model, tape *tape, tiles *t, const model_reach *reach, const box *wanted,
                            value **streams) {
  const grid_shape point = {.axes = reach->input.axes, .size = {1, 1, 1}};
  const int parts = tape->domains[DOMAIN_SAMPLES]->grid->parts;
  box *all = POOL_NEW(&tape->plan->pool, box, parts);
  for (int part = 0; all && part < parts; part++) all[part] = box_of_all(point);

  const bool wraps[] = {reach->axes[0].wraps, reach->axes[1].wraps, reach->axes[2].wraps};
  for (int i = 0; i < stream_count(model); i++) {
    if (!streams[i]) continue;
    const bool field = holds_field(model, i);
    value *x = field ? streams[i] : tape_unfold(tape, streams[i], tape_cells(tape, point), ORDER_CHANNELS_LAST);
    streams[i] = tape_halo(tape, x, field ? wanted : all, wraps);
    if (field && tape_is_sound(tape)) t->held = streams[i]->form.domain->box;
  }
  tape_deliver(tape, streams, stream_count(model), t->haloed);
  tape_lower(tape);
}

static matrix held_buffer(tape *tape, value **made, const domain *on, int64_t channels, shale_dtype dtype) {
  form like = form_on(tape, on, channels);
  like.dtype = dtype;
  *made = tape_buffer(tape, like);
  plan_hold(tape->plan, (*made)->local);
  return value_matrix(tape, *made);
}

static void record_tile(const shale_model *model, recording *r, tiles *t, grid_shape shape, value **streams) {
  const grid alone = grid_unsplit(model->context, 1, 0);
  domain domains[DOMAIN_KINDS] = {[DOMAIN_SAMPLES] = domain_of_samples(rule_whole(1))};
  domains[DOMAIN_SAMPLES].grid = &alone;
  tape tape;
  model_begin_tape(&tape, model, &r->plan, NULL, domains);
  for (int i = 0; i < stream_count(model); i++) {
    if (!streams[i]) continue;
    const domain *on = holds_field(model, i) ? tape_cells(&tape, shape) : tape.domains[DOMAIN_SAMPLES];
    t->feeds[i] = held_buffer(&tape, &streams[i], on, streams[i]->form.channels, streams[i]->form.dtype);
  }

  t->pause = plan_pause(&r->plan);
  model_record_prediction(&tape, model, streams, silencing_of(model, streams), false, t->results);
  for (int i = 0; i < stream_count(model); i++)
    if (streams[i]) plan_hold(&r->plan, t->haloed[i].local);
  for (int i = 0; i < model->output_count; i++) plan_hold(&r->plan, r->outputs[i].local);
}

void tiles_record(const runner *runner, recording *recording, tape *tape, value **streams) {
  const shale_model *model = runner->model;
  pool *pool = &recording->plan.pool;
  model_reach reach;
  if (!model->has_fields || streams[stream_of_lengths(model)] ||
      !model_find_reach(model, pool, runner->all.shapes, &reach))
    return;
  const grid outputs = grid_resized(recording->grid, reach.output);
  int64_t pieces[] = {1, 1, 1};
  choose_pieces(model, &reach, &outputs, pieces);
  if (pieces[0] * pieces[1] * pieces[2] == 1) return;

  const tiles made = {.cut = cut_into(&reach, grid_own_box(&outputs), pieces),
                      .own = grid_own_box(&outputs),
                      .haloed = POOL_NEW(pool, matrix, stream_count(model)),
                      .feeds = POOL_NEW(pool, matrix, stream_count(model)),
                      .results = POOL_NEW(pool, matrix, model->output_count)};
  tiles *t = recording->tiles = pool_copy(pool, &made, 1, sizeof made);
  box *wanted = POOL_NEW(pool, box, outputs.parts);
  if (!tape_is_sound(tape)) return;
  for (int part = 0; part < outputs.parts; part++) {
    const cut_box cut = cut_into(&reach, grid_box(&outputs, part), pieces);
    wanted[part] = inputs_of_all(&cut);
  }

  /* A mask on the outputs' grid alone has no say in a prediction. */
  value **mask = &streams[stream_of_mask(model)];
  if (*mask && (*mask)->form.domain != tape_cells(tape, reach.input)) *mask = NULL;
  record_exchange(model, tape, t, &reach, wanted, streams);
  for (int i = 0; i < model->output_count; i++) {
    const layer *output = model->outputs[i];
    recording->outputs[i] =
        held_buffer(tape, &(value *){0}, tape_cells(tape, reach.output), output->width, end_dtype(output));
  }

  const box tile = tile_at(&t->cut, (int64_t[GRID_AXES]){0}, true);
  if (tape_is_sound(tape))
    record_tile(model, recording, t, grid_shape_of(reach.input.axes, tile.count + grid_first_axis(reach.input)),
                streams);
}

/* One sample of a box. */
typedef struct {
  block cells;
  box box;
  int64_t sample;
} place;

static cell_array array_at(place p, box region) {
  cell_array array = array_of_cells(p.cells, p.box);
  array.first = p.sample * array.steps[AXIS_SAMPLE];
  for (int axis = 0; axis < GRID_AXES; axis++)
    array.first += (region.first[axis] - p.box.first[axis]) * array.steps[axis];
  return array;
}

static void copy_region(device *device, box region, place from, place to) {
  const int64_t *count = region.count;
  const int64_t counts[] = {count[0], count[1], count[2], [AXIS_SAMPLE] = 1, [AXIS_CHANNEL] = to.cells.rows};
  block operands[2];
  const kernel copy = region_kernel(counts, array_at(from, region), array_at(to, region), operands);
  device_launch(device, &copy);
}

static void run_tile(const shale_model *model, recording *r, int64_t sample, box piece) {
  const tiles *t = r->tiles;
  const box point = {.count = {1, 1, 1}}, read = tile_at(&t->cut, piece.first, true);
  for (int i = 0; i < stream_count(model); i++) {
    if (!t->feeds[i].context) continue;
    const bool field = holds_field(model, i);
    const place from = {
        .cells = plan_resolve(&r->plan, t->haloed[i].local), .box = field ? t->held : point, .sample = sample};
    const place to = {.cells = plan_resolve(&r->plan, t->feeds[i].local), .box = field ? read : point};
    copy_region(model->device, to.box, from, to);
  }

  plan_run_part(&r->plan, t->pause, PLAN_END);
  for (int i = 0; i < model->output_count; i++) {
    const place from = {.cells = plan_resolve(&r->plan, t->results[i].local),
                        .box = tile_at(&t->cut, piece.first, false)};
    const place to = {.cells = plan_resolve(&r->plan, r->outputs[i].local), .box = t->own, .sample = sample};
    copy_region(model->device, piece, from, to);
  }
}

void tiles_run(const runner *runner, recording *recording) {
  const tiles *t = recording->tiles;
  plan_run_part(&recording->plan, 0, t->pause);
  runner->model->tiled_runs++;
  for (int64_t sample = 0; sample < batch_own_samples(&runner->chunk).count; sample++)
    for (int64_t index = 0; index < count_pieces(&t->cut); index++)
      run_tile(runner->model, recording, sample, piece_at(&t->cut, index));
}
