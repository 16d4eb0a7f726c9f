/* Looking rows up by id. The work is on the table's transpose, which has a spare column for whatever is no id. */
#include "graph/steps.h"
#include "plan/sums.h"
#include "tape/operations.h"

enum { TERMS, INDICES };

typedef struct {
  int64_t idle;
  bool exact;
} lookup;

static void lower(plan *plan, const node *node) {
  const block table = node->inputs[TERMS]->local, indices = node->inputs[INDICES]->local;
  const block turned = plan_buffer(plan, table.dtype, table.columns, table.rows + 1);
  plan_transpose(plan, table, block_columns(turned, 0, table.rows), false);
  plan_fill(plan, block_columns(turned, table.rows, 1), NAN);
  plan_segment(plan,
               (lists){.count = indices.columns,
                       .entries = indices.columns,
                       .indices = block_reshape(indices, indices.columns, 1)},
               (segment){.operation = SEGMENT_SUM, .source = turned, .output = node->outputs[0]->local});
}

static block scatter(plan *plan, block terms, block indices, int64_t count) {
  const block sums = plan_buffer(plan, terms.dtype, terms.rows, count + 1);
  plan_fill(plan, sums, 0);
  plan_kernel(plan, (kernel){.kind = KERNEL_SCATTER, READS(terms, indices), WRITES(sums), .accumulate = 1});
  return block_columns(sums, 0, count);
}

/* Each term is rounded to a whole part of its channel's largest, so that doubles add them without loss. */
static block scatter_exactly(plan *plan, const value *terms, block indices, int64_t count) {
  const block wide = plan_in_dtype(plan, terms->local, SHALE_F64), largest = plan_buffer(plan, SHALE_F64, wide.rows, 1);
  const block whole = plan_buffer(plan, SHALE_F64, wide.rows, wide.columns);
  const double unit = 0x1p52 / (double)MAX(terms->form.columns, 1);
  plan_reduce_rows(plan, REDUCE_MAX_ABS, wide, largest, false);
  plan_allreduce(plan, OVER_ALL, REDUCE_MAX, largest);
  PLAN_MAP(plan, "round(safe_div(a, b) * $0)", READS(wide, largest), WRITES(whole), .map.scalars = {unit});

  const block sums = scatter(plan, whole, indices, count);
  plan_allreduce(plan, OVER_ALL, REDUCE_SUM, sums);
  PLAN_MAP(plan, "a / $0 * b", READS(sums, largest), WRITES(sums), .map.scalars = {unit});
  return sums;
}

static void lower_sums(plan *plan, const node *node) {
  const lookup *l = node->attributes;
  const value *terms = node->inputs[TERMS], *result = node->outputs[0];
  const block indices = node->inputs[INDICES]->local;
  const block sums = l->exact ? scatter_exactly(plan, terms, indices, result->form.channels)
                              : scatter(plan, terms->local, indices, result->form.channels);
  if (l->idle >= 0) plan_fill(plan, block_columns(sums, l->idle, 1), 0);
  plan_transpose(plan, sums, result->local, result->adds);
}

static void place_sums(tape *tape, node *node) {
  value *result = node->outputs[0];
  result->layout = tape_usual_layout(tape, result->form, LAYOUT_COLUMN);
  if (!((const lookup *)node->attributes)->exact) result->partial = tape_live_axes(tape, OVER_ALL);
}

static const operation sums_operation = {.name = "sum by id",
                                         .attributes_size = sizeof(lookup),
                                         .accumulates = true,
                                         .place = place_sums,
                                         .lower = lower_sums};

static void adjoint(tape *tape, const node *node) {
  value *table = node->inputs[TERMS];
  tape_add_gradient(tape, table,
                    tape_apply(tape, &sums_operation, VALUES(node->outputs[0]->gradient, node->inputs[INDICES]),
                               table->form, node->attributes));
}

static const operation lookup_operation = {
    .name = "lookup", .attributes_size = sizeof(lookup), .adjoint = adjoint, .lower = lower};

value *tape_look_up(tape *tape, value *table, value *ids, int64_t idle) {
  value *wide = tape_cast(tape, ids, SHALE_F64);
  value *indices = tape_map(tape, "where((a >= 0) * (a < $0) * (a == floor(a)), a, $0)", &wide, 1,
                            SCALARS((double)table->form.channels));
  indices = tape_stop_gradient(tape_cast(tape, indices, SHALE_I32));
  return tape_apply(tape, &lookup_operation, VALUES(table, indices),
                    form_on(tape, ids->form.domain, table->form.columns),
                    &(lookup){.idle = idle, .exact = tape->sums != SUMS_ORDINARY});
}
