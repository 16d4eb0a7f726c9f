/* The one redistribution. What a rank has for another is a rectangle: the rows that they share, by the columns. Every
 * rectangle is cut into as many pieces as there are rounds, so all ranks are busy in each round, and its buffers stay
 * in the cache. Messages keep the source's orientation and dtype; the receiver transposes, casts and adds. */
#include "matrix/intersection.h"
#include "matrix/matrix.h"

enum {
  ROUND_BYTES = 2 << 20,
  ROUND_BYTES_PER_RANK = 64 << 10, /* on many ranks, rounds grow so that messages do not shrink */
  TRANSPOSED_WIDTH = 256           /* source columns in a piece, at least, since they become runs of rows */
};

enum { SOURCE, DESTINATION };

/* Axes are the source's. */
typedef struct {
  intersection rows, columns;
} rectangle;

typedef struct {
  int rank;
  rectangle whole;
  int twin;        /* sending: the first route with the same rectangle, whose message serves this one too */
  bool accumulate; /* receiving */
  block message;   /* of the present round, if it goes through a buffer */
} route;

typedef struct {
  plan *plan;
  const matrix *matrices[2];
  distribution layouts[2]; /* both along the source's axes */
  bool transposed, sums, accumulates;
  int64_t rounds;
  route *routes[2]; /* as the source and as the destination, in rank order; only the second has this rank itself */
  int route_counts[2];
  block buffers[2];
  block *messages[2];
  int *peers[2];
} movement;

static const comm *comm_of(const movement *m, int role) { return &m->matrices[role]->context->comm; }

static int64_t rectangle_entries(rectangle r) { return r.rows.count * r.columns.count; }

static rectangle piece_of(const movement *m, rectangle whole, int64_t round) {
  int64_t across = MAX(1, MIN(m->rounds, whole.columns.count / (m->transposed ? TRANSPOSED_WIDTH : 1)));
  int64_t down = m->rounds / across;
  if (round >= across * down) return (rectangle){0};
  return (rectangle){intersection_piece(whole.rows, round % down, down),
                     intersection_piece(whole.columns, round / down, across)};
}

/* What this rank, in `role`, shares along one axis with each part of the other role's rule. */
static const intersection *intersect_with_all(const movement *m, int role, const rule *source, const rule *target) {
  const rule *own = role == SOURCE ? source : target, *other = role == SOURCE ? target : source;
  intersection *all = POOL_NEW(&m->plan->pool, intersection, other->parts);
  int mine = comm_part(comm_of(m, role), own->over);
  for (int part = 0; all && part < other->parts; part++)
    all[part] = plan_intersection(m->plan, source, role == SOURCE ? mine : part, target, role == SOURCE ? part : mine);
  return all;
}

/* Of the ranks that hold copies, a receiver hears from the one in line with it on the grid, unless it sums them. */
static void find_routes(movement *m, int role) {
  const distribution *source = &m->layouts[SOURCE], *target = &m->layouts[DESTINATION], *other = &m->layouts[!role];
  const comm *grid = comm_of(m, SOURCE);
  const intersection *rows = intersect_with_all(m, role, &source->rows, &target->rows);
  const intersection *columns = intersect_with_all(m, role, &source->columns, &target->columns);
  route *routes = m->routes[role] = POOL_NEW(&m->plan->pool, route, grid->ranks);
  int *first_route = POOL_NEW(&m->plan->pool, int, grid->ranks); /* for each of the other's blocks, from 1 */
  m->messages[role] = POOL_NEW(&m->plan->pool, block, grid->ranks);
  m->peers[role] = POOL_NEW(&m->plan->pool, int, grid->ranks);
  if (!rows || !columns || !routes || !first_route) return;
  grid_axes copies = distribution_copies(source);
  for (int rank = 0; rank < grid->ranks; rank++) {
    if (role == SOURCE && rank == grid->rank) continue;
    if (!m->sums && comm_part_of(grid, copies, rank) != comm_part(grid, copies)) continue;
    int row = comm_part_of(comm_of(m, !role), other->rows.over, rank);
    int column = comm_part_of(comm_of(m, !role), other->columns.over, rank);
    rectangle whole = {rows[row], columns[column]};
    if (rectangle_entries(whole) == 0) continue;
    int *first = &first_route[row + column * other->rows.parts], index = m->route_counts[role]++;
    bool repeated = *first != 0;
    if (!repeated) *first = index + 1;
    routes[index] = (route){rank, whole, role == SOURCE ? *first - 1 : index, m->accumulates || repeated};
  }
}

/* The piece where it lies in the role's block, if it can be sent from there or received into there. */
static bool in_place(const movement *m, int role, const route *r, rectangle piece, block *result) {
  block local = m->matrices[role]->local;
  selector rows = piece.rows.positions[role], columns = piece.columns.positions[role];
  if (rows.period != 0 || columns.period != 0) return false;
  if (role == DESTINATION && (m->transposed || r->accumulate || local.dtype != m->matrices[SOURCE]->local.dtype))
    return false;
  block part = block_part(local, rows.first, piece.rows.count, columns.first, piece.columns.count);
  *result = block_reshape(part, part.rows, part.columns);
  return block_is_contiguous(part);
}

/* Gives this round's messages their places, and returns how many entries of the buffer they take. */
static int64_t place_messages(movement *m, int role, int64_t round, int *count) {
  int64_t used = 0;
  *count = 0;
  for (int i = 0; i < m->route_counts[role]; i++) {
    route *r = &m->routes[role][i];
    rectangle piece = piece_of(m, r->whole, round);
    block message;
    r->message = (block){0};
    if (rectangle_entries(piece) == 0 || r->rank == comm_of(m, role)->rank) continue;
    if (!in_place(m, role, r, piece, &message)) {
      if (r->twin == i) {
        r->message = block_reshape(block_part(m->buffers[role], used, 0, 0, 1), piece.rows.count, piece.columns.count);
        used += rectangle_entries(piece);
      }
      message = m->routes[role][r->twin].message;
    }
    m->peers[role][*count] = r->rank;
    m->messages[role][(*count)++] = message;
  }
  return used;
}

static void pack(const movement *m, const route *r, rectangle piece) {
  copy_work work = {piece.rows.count, piece.columns.count, piece.rows.positions[SOURCE],
                    piece.columns.positions[SOURCE]};
  plan_kernel(m->plan, (kernel){KERNEL_COPY, READS(m->matrices[SOURCE]->local), WRITES(r->message), .copy = work});
}

/* Writes a piece to the destination: from its message, or straight from the source if it is this rank's own. */
static void deliver(const movement *m, const route *r, rectangle piece, bool own) {
  if (rectangle_entries(piece) == 0) return;
  intersection down = m->transposed ? piece.columns : piece.rows, across = m->transposed ? piece.rows : piece.columns;
  copy_work work = {down.count, across.count, .to_rows = down.positions[DESTINATION],
                    .to_columns = across.positions[DESTINATION], .transposed = m->transposed};
  if (own) {
    work.from_rows = down.positions[SOURCE];
    work.from_columns = across.positions[SOURCE];
  }
  plan_kernel(m->plan, (kernel){KERNEL_COPY, READS(own ? m->matrices[SOURCE]->local : r->message),
                                WRITES(m->matrices[DESTINATION]->local), .accumulate = r->accumulate, .copy = work});
}

static void deliver_all(const movement *m, int64_t round) {
  for (int i = 0; i < m->route_counts[DESTINATION]; i++) {
    const route *r = &m->routes[DESTINATION][i];
    bool is_own = r->rank == comm_of(m, DESTINATION)->rank;
    if (is_own || block_entries(r->message) > 0) deliver(m, r, piece_of(m, r->whole, round), is_own);
  }
}

static void record_round(movement *m, int64_t round) {
  int counts[2];
  for (int role = SOURCE; role <= DESTINATION; role++) place_messages(m, role, round, &counts[role]);
  for (int i = 0; i < m->route_counts[SOURCE]; i++) {
    const route *r = &m->routes[SOURCE][i];
    if (block_entries(r->message) > 0) pack(m, r, piece_of(m, r->whole, round));
  }
  plan_exchange(m->plan, (exchange){EXCHANGE_MESSAGES, counts[SOURCE], counts[DESTINATION], m->messages[SOURCE],
                                    m->messages[DESTINATION], m->peers[SOURCE], m->peers[DESTINATION]});
  deliver_all(m, round);
}

static double largest_block(const distribution *d) {
  return (double)rule_largest_count(&d->rows) * (double)rule_largest_count(&d->columns);
}

/* From what every rank knows, so that all count the same. */
static int64_t count_rounds(const movement *m) {
  const comm *grid = comm_of(m, SOURCE);
  int terms = m->sums ? comm_parts(grid, distribution_copies(&m->layouts[SOURCE])) : 1;
  double sent = largest_block(&m->layouts[SOURCE]), received = largest_block(&m->layouts[DESTINATION]) * terms;
  double bytes = MAX(sent, received) * (double)dtype_size(m->matrices[SOURCE]->local.dtype);
  double round_bytes = MAX((double)ROUND_BYTES, (double)ROUND_BYTES_PER_RANK * grid->ranks);
  /* A GPU has no cache to stay in, and waits at every exchange. */
  return 1 + (int64_t)(bytes / (m->plan->device->host ? round_bytes : 16 * round_bytes));
}

static void reserve_buffer(movement *m, int role) {
  int64_t entries = 0;
  for (int64_t round = 0; round < m->rounds; round++) {
    int count = 0;
    int64_t used = place_messages(m, role, round, &count);
    entries = MAX(entries, used);
  }
  if (entries > 0) m->buffers[role] = plan_buffer(m->plan, m->matrices[SOURCE]->local.dtype, entries, 1);
}

/* Whether every rank already holds all that it needs. */
static bool needs_no_messages(const movement *m) {
  const comm *grid = comm_of(m, SOURCE);
  const distribution *source = &m->layouts[SOURCE], *target = &m->layouts[DESTINATION];
  if (m->sums) return false;
  bool one_grid = grid == comm_of(m, DESTINATION);
  return (source->rows.parts == 1 || (one_grid && rule_equal(grid, &source->rows, &target->rows))) &&
         (source->columns.parts == 1 || (one_grid && rule_equal(grid, &source->columns, &target->columns)));
}

void plan_redistribute(plan *plan, const matrix *from, const matrix *to, unsigned flags) {
  if (plan_failed(plan) || matrix_rows(from) == 0 || matrix_columns(from) == 0) return;
  movement m = {plan, {from, to}, {from->layout, to->layout}, .rounds = 1};
  m.transposed = (flags & MOVE_TRANSPOSE) != 0;
  m.sums = (flags & MOVE_SUM) != 0 && comm_parts(&from->context->comm, distribution_copies(&from->layout)) > 1;
  m.accumulates = (flags & MOVE_ACCUMULATE) != 0;
  if (m.transposed) m.layouts[DESTINATION] = (distribution){to->layout.columns, to->layout.rows};
  bool local = needs_no_messages(&m), same = block_is_same(from->local, to->local);
  if (local && same && !m.accumulates && !m.transposed) return;

  matrix saved;
  if (same && !local && block_entries(from->local) > 0) {
    saved = matrix_buffer(plan, from->context, from->local.dtype, from->layout);
    plan_copy(plan, from->local, saved.local, false);
    m.matrices[SOURCE] = &saved;
  }
  find_routes(&m, DESTINATION);
  if (local) {
    deliver_all(&m, 0);
    return;
  }
  find_routes(&m, SOURCE);
  if (plan_failed(plan)) return;
  m.rounds = count_rounds(&m);
  reserve_buffer(&m, SOURCE);
  reserve_buffer(&m, DESTINATION);
  for (int64_t round = 0; round < m.rounds && !plan_failed(plan); round++) record_round(&m, round);
}

matrix plan_in_layout(plan *plan, const matrix *from, distribution layout) {
  matrix result = *from;
  result.layout = layout;
  if (distribution_equal(&from->context->comm, &from->layout, &layout)) return result;
  result = matrix_buffer(plan, from->context, from->local.dtype, layout);
  plan_redistribute(plan, from, &result, 0);
  return result;
}

selector plan_global_indices(plan *plan, const comm *comm, const rule *axis) {
  const rule whole = rule_whole(axis->length);
  return plan_intersection(plan, &whole, 0, axis, comm_part(comm, axis->over)).positions[0];
}
