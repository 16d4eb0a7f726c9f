/* Moves cells by intersecting boxes. So a halo may pass a neighbour, wrap onto its own rank or meet an empty box, and
 * corners come with it. */
#include "field/move.h"

cell_array array_of_cells(block cells, box held) {
  const int64_t x = cells.stride, y = x * held.count[2], z = y * held.count[1];
  return (cell_array){.memory = cells, .steps = {z, y, x, [AXIS_SAMPLE] = z * held.count[0], [AXIS_CHANNEL] = 1}};
}

cell_array array_of_samples(block samples, grid_shape shape, bool channels_last) {
  const int64_t cells = grid_cells(shape), x = channels_last ? samples.rows / cells : 1, y = x * shape.size[2];
  return (cell_array){
      .memory = samples,
      .steps = {y * shape.size[1], y, x, [AXIS_SAMPLE] = samples.stride, [AXIS_CHANNEL] = channels_last ? 1 : cells}};
}

/* The axes go in the order of the destination's memory, and those that run on from one another become one. */
kernel region_kernel(const int64_t counts[REGION_AXES], cell_array from, cell_array to, block *operands) {
  int order[REGION_AXES], used = 0;
  for (int axis = 0; axis < REGION_AXES; axis++) {
    if (counts[axis] == 1) continue;
    int place = used++;
    for (; place > 0 && to.steps[order[place - 1]] > to.steps[axis]; place--) order[place] = order[place - 1];
    order[place] = axis;
  }

  region_work r = {.counts = {1, 1, 1, 1, 1}, .from = {.first = from.first}, .to = {.first = to.first}};
  for (int i = 0, last = -1; i < used; i++) {
    const int axis = order[i];
    const bool runs_on = last >= 0 && from.steps[axis] == r.from.steps[last] * r.counts[last] &&
                         to.steps[axis] == r.to.steps[last] * r.counts[last];
    if (!runs_on) {
      r.from.steps[++last] = from.steps[axis];
      r.to.steps[last] = to.steps[axis];
    }
    r.counts[last] *= counts[axis];
  }

  operands[0] = from.memory;
  operands[1] = to.memory;
  return (kernel){.kind = KERNEL_REGION,
                  .inputs = block_is_given(from.memory),
                  .outputs = 1,
                  .in = &operands[0],
                  .out = &operands[1],
                  .region = r};
}

void plan_region(plan *plan, const int64_t counts[REGION_AXES], cell_array from, cell_array to, bool accumulate) {
  block operands[2];
  kernel copy = region_kernel(counts, from, to, operands);
  copy.accumulate = accumulate;
  if (region_entries(&copy.region) > 0) plan_kernel(plan, copy);
}

holding *plan_own_boxes(plan *plan, const grid *g, int64_t samples) {
  holding *all = POOL_NEW(&plan->pool, holding, g->parts);
  for (int part = 0; all && part < g->parts; part++)
    all[part] = (holding){.box = grid_box(g, part), .samples = samples};
  return all;
}

typedef struct {
  plan *plan;
  const grid *grid;
  int64_t channels;
  move_side from, to;
  const bool *wraps;
} movement;

typedef enum { PASS_COUNT, PASS_PACK, PASS_UNPACK, PASS_DIRECT } pass;

static cell_array starting_at(cell_array array, const holding *held, const holding *piece) {
  array.first += (piece->first_sample - held->first_sample) * array.steps[AXIS_SAMPLE];
  for (int axis = 0; axis < GRID_AXES; axis++)
    array.first += (piece->box.first[axis] - held->box.first[axis]) * array.steps[axis];
  return array;
}

static void copy_piece(const movement *m, const holding *piece, cell_array from, cell_array to) {
  const int64_t *count = piece->box.count;
  const int64_t counts[] = {count[0], count[1], count[2], [AXIS_SAMPLE] = piece->samples, [AXIS_CHANNEL] = m->channels};
  plan_region(m->plan, counts, from, to, false);
}

/* What one periodic image of a source has for a target goes through the message from column `at`. Returns its end. */
static int64_t pass_image(const movement *m, pass pass, const holding *image, const holding *target, block message,
                          int64_t at) {
  holding piece = {.box = box_intersection(image->box, target->box),
                   .first_sample = MAX(image->first_sample, target->first_sample)};
  piece.samples =
      MIN(image->first_sample + image->samples, target->first_sample + target->samples) - piece.first_sample;
  const int64_t columns = box_cells(piece.box) * MAX(piece.samples, 0);
  if (columns == 0 || pass == PASS_COUNT) return at + columns;

  const cell_array packed = array_of_cells(block_columns(message, at, columns), piece.box);
  copy_piece(m, &piece, pass == PASS_UNPACK ? packed : starting_at(m->from.array, image, &piece),
             pass == PASS_PACK ? packed : starting_at(m->to.array, target, &piece));
  return at + columns;
}

/* Returns the columns that go from one part to another. */
static int64_t pass_between(const movement *m, pass pass, int sender, int receiver, block message) {
  const holding *source = &m->from.holdings[sender], *target = &m->to.holdings[receiver];
  const int64_t *size = m->grid->shape.size;
  int64_t least[GRID_AXES] = {0}, most[GRID_AXES] = {0}, columns = 0;
  for (int axis = 0; axis < GRID_AXES; axis++) {
    if (!m->wraps[axis]) continue;
    least[axis] = divide_down(target->box.first[axis], size[axis]);
    most[axis] = divide_down(target->box.first[axis] + target->box.count[axis] - 1, size[axis]);
  }

  for (int64_t z = least[0]; z <= most[0]; z++)
    for (int64_t y = least[1]; y <= most[1]; y++)
      for (int64_t x = least[2]; x <= most[2]; x++) {
        holding image = *source;
        image.box.first[0] += z * size[0];
        image.box.first[1] += y * size[1];
        image.box.first[2] += x * size[2];
        columns = pass_image(m, pass, &image, target, message, columns);
      }
  return columns;
}

static void fill_outside(const movement *m) {
  const holding *own = &m->to.holdings[m->grid->part];
  for (int axis = 0; axis < GRID_AXES; axis++) {
    if (m->wraps[axis]) continue;
    const int64_t first = own->box.first[axis], end = first + own->box.count[axis];
    holding before = *own, after = *own;
    before.box.count[axis] = MAX(MIN(end, 0) - first, 0);
    after.box.first[axis] = MAX(first, m->grid->shape.size[axis]);
    after.box.count[axis] = MAX(end - after.box.first[axis], 0);
    copy_piece(m, &before, (cell_array){0}, starting_at(m->to.array, own, &before));
    copy_piece(m, &after, (cell_array){0}, starting_at(m->to.array, own, &after));
  }
}

/* Gives each part that this one sends to, or hears from, a buffer. Returns their count. */
static int list_peers(const movement *m, bool sending, block *messages, int *ranks) {
  const grid *g = m->grid;
  int count = 0;
  for (int peer = 0; peer < g->parts; peer++) {
    const int64_t columns = pass_between(m, PASS_COUNT, sending ? g->part : peer, sending ? peer : g->part, (block){0});
    if (peer == g->part || columns == 0) continue;
    messages[count] = plan_buffer(m->plan, m->from.array.memory.dtype, m->channels, columns);
    ranks[count++] = grid_rank(g, g->group, peer);
  }
  return count;
}

void plan_move_cells(plan *plan, const grid *g, int64_t channels, move_side from, move_side to,
                     const bool wraps[GRID_AXES]) {
  const movement m = {.plan = plan, .grid = g, .channels = channels, .from = from, .to = to, .wraps = wraps};
  block *sent = POOL_NEW(&plan->pool, block, g->parts), *heard = POOL_NEW(&plan->pool, block, g->parts);
  int *receivers = POOL_NEW(&plan->pool, int, g->parts), *senders = POOL_NEW(&plan->pool, int, g->parts);
  if (!plan_check(plan, SHALE_OK) || !from.holdings || !to.holdings) return;

  const exchange messages = {.kind = EXCHANGE_MESSAGES,
                             .inputs = list_peers(&m, true, sent, receivers),
                             .outputs = list_peers(&m, false, heard, senders),
                             .in = sent,
                             .out = heard,
                             .to = receivers,
                             .from = senders};
  for (int i = 0; i < messages.inputs; i++) pass_between(&m, PASS_PACK, g->part, receivers[i] % g->parts, sent[i]);
  exchange *pending = messages.inputs + messages.outputs > 0 ? plan_start_exchange(plan, messages) : NULL;
  pass_between(&m, PASS_DIRECT, g->part, g->part, (block){0});
  fill_outside(&m);
  plan_finish_exchange(plan, pending);
  for (int i = 0; i < messages.outputs; i++) pass_between(&m, PASS_UNPACK, senders[i] % g->parts, g->part, heard[i]);
}
