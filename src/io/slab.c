/* Passes a matrix between its ranks and a file: straight from the local block if it can, else through matrix_move. */
#include "io/slab.h"

typedef struct {
  const matrix *whole;
  const slab_walk *walk;
  bool filling;
  comm *comm;
  int64_t lines, length;           /* of the whole matrix */
  int64_t slab_lines, slab_length; /* of the largest slab */
  void *staging;
} passage;

static passage passage_of(const matrix *whole, const slab_walk *walk, bool filling) {
  passage p = {whole, walk, filling, &whole->context->comm};
  p.lines = walk->lines_are_columns ? matrix_columns(whole) : matrix_rows(whole);
  p.length = walk->lines_are_columns ? matrix_rows(whole) : matrix_columns(whole);
  int64_t entries = SLAB_BYTES / (int64_t)dtype_size(walk->dtype);
  if (p.length > 0 && walk->least_lines > entries / p.length)
    entries =
        MAX(MIN(walk->least_lines, LARGE_SLAB_BYTES / (int64_t)dtype_size(walk->dtype) / p.length) * p.length, entries);
  p.slab_length = walk->whole_lines ? p.length : MIN(p.length, entries);
  p.slab_lines = MIN(p.lines, MAX(1, entries / MAX(p.length, 1)));
  return p;
}

static const rule *rule_of_lines(const passage *p) {
  return p->walk->lines_are_columns ? &p->whole->layout.columns : &p->whole->layout.rows;
}

/* Whether each rank's block is a run of whole lines. Copies are each read by their holder only if that is cheap. */
static bool is_direct(const passage *p) {
  const rule *lines = rule_of_lines(p);
  int parts = p->whole->layout.rows.parts * p->whole->layout.columns.parts;
  return !p->walk->in_turn && p->whole->device->host && lines->parts == parts &&
         (lines->kind != RULE_CYCLIC || parts == 1) && (parts == p->comm->ranks || p->slab_lines == p->lines);
}

/* Whether slabs can be parts of the block itself. */
static bool is_in_place(const passage *p) {
  block local = p->whole->local;
  return p->walk->lines_are_columns && local.dtype == p->walk->dtype && (p->filling || block_is_contiguous(local));
}

static void copy_block(const passage *p, block from, block to) {
  kernel copy = {KERNEL_COPY, 1,   1,
                 &from,       &to, .copy = {to.rows, to.columns, .transposed = !p->walk->lines_are_columns}};
  device_launch(p->whole->device, &copy);
}

static shale_status pass_own(const passage *p, int64_t first_line, int64_t line, int64_t lines, int64_t first) {
  int64_t length = MIN(p->slab_length, p->length - first);
  block local = p->whole->local, staged = block_of(p->staging, p->walk->dtype, length, lines, length);
  block part = p->walk->lines_are_columns ? block_part(local, first, length, line, lines)
                                          : block_part(local, line, lines, first, length);
  if (p->staging && !p->filling) copy_block(p, part, staged);
  TRY(p->walk->visit(p->walk->argument, &(slab){first_line + line, first, p->staging ? staged : part}));
  if (p->staging && p->filling) copy_block(p, staged, part);
  return SHALE_OK;
}

static int64_t first_held(const comm *comm, const rule *rule) {
  int part = comm_part(comm, rule->over);
  return rule_count(rule, part) > 0 ? rule_global(rule, part, 0) : 0;
}

static shale_status pass_direct(const passage *p) {
  if (!p->filling && comm_part(p->comm, distribution_copies(&p->whole->layout)) > 0) return SHALE_OK;
  int64_t first_line = first_held(p->comm, rule_of_lines(p));
  int64_t lines = p->walk->lines_are_columns ? p->whole->local.columns : p->whole->local.rows;
  for (int64_t line = 0; line < lines; line += p->slab_lines)
    for (int64_t first = 0; first < p->length; first += p->slab_length)
      TRY(pass_own(p, first_line, line, MIN(p->slab_lines, lines - line), first));
  return SHALE_OK;
}

/* One slab for each rank: together they are `spread`, whose corner is at `first` of `line`. */
static shale_status pass_round(const passage *p, distribution spread, int64_t line, int64_t first) {
  shale_context *context = p->whole->context;
  matrix staged = matrix_describe(context, &context->cpu, p->walk->dtype, spread);
  staged.local =
      block_of(p->staging, p->walk->dtype, staged.local.rows, staged.local.columns, MAX(staged.local.rows, 1));
  int64_t length = spread.rows.length, lines = spread.columns.length;
  bool transposed = !p->walk->lines_are_columns;
  matrix view = transposed ? matrix_view(p->whole, line, lines, first, length)
                           : matrix_view(p->whole, first, length, line, lines);
  unsigned flags = transposed ? MOVE_TRANSPOSE : 0;
  slab piece = {line + first_held(p->comm, &spread.columns), first + first_held(p->comm, &spread.rows), staged.local};
  if (!p->filling) TRY(matrix_move(&view, &staged, flags));
  bool visits = p->walk->in_turn || block_entries(piece.values) > 0;
  TRY(comm_agree(p->comm, visits ? p->walk->visit(p->walk->argument, &piece) : SHALE_OK));
  return p->filling ? matrix_move(&staged, &view, flags) : SHALE_OK;
}

static shale_status pass_in_rounds(const passage *p) {
  int64_t ranks = p->comm->ranks;
  if (p->slab_length == p->length) {
    for (int64_t line = 0; line < p->lines; line += ranks * p->slab_lines) {
      rule lines = rule_even(p->comm, OVER_ALL, MIN(ranks * p->slab_lines, p->lines - line));
      TRY(pass_round(p, (distribution){rule_whole(p->length), lines}, line, 0));
    }
    return SHALE_OK;
  }
  for (int64_t line = 0; line < p->lines; line++)
    for (int64_t first = 0; first < p->length; first += ranks * p->slab_length) {
      rule parts = rule_even(p->comm, OVER_ALL, MIN(ranks * p->slab_length, p->length - first));
      TRY(pass_round(p, (distribution){parts, rule_whole(1)}, line, first));
    }
  return SHALE_OK;
}

static shale_status pass(passage p) {
  if (p.lines == 0 || p.length == 0) return SHALE_OK;
  pool pool = {0};
  bool direct = is_direct(&p);
  if (!direct || !is_in_place(&p))
    p.staging = pool_reserve(&pool, p.slab_lines * p.slab_length, dtype_size(p.walk->dtype));
  shale_status status = comm_agree(p.comm, direct && pool.status == SHALE_OK ? pass_direct(&p) : pool.status);
  if (!direct && status == SHALE_OK) status = pass_in_rounds(&p);
  pool_release(&pool);
  return status;
}

shale_status slabs_fill(const matrix *to, const slab_walk *walk) { return pass(passage_of(to, walk, true)); }

shale_status slabs_drain(const matrix *from, const slab_walk *walk) { return pass(passage_of(from, walk, false)); }
