/* Dropout and noise. No mask is stored: the adjoint and a recomputation draw it again. */
#include "tape/passes.h"

enum { INPUT, IDS };

typedef struct {
  random_work draw;
  block step;
  bool rectifies; /* the input first */
} random_attributes;

static const operation random_operation;

static void adjoint(tape *tape, const node *node) {
  const random_attributes *random = node->attributes;
  value *result = node->outputs[0], *term = NULL;
  /* After a relu, a positive result says all that both gradients need: no mask, and no copy of the relu's result. */
  if (random->rectifies)
    term = tape_map(tape, "where(a <= 0, 0, b * $0)", VALUES(result, result->gradient),
                    SCALARS(1 / (1 - random->draw.first)));
  else
    term = tape_apply(tape, &random_operation, VALUES(result->gradient, node->inputs[IDS]), result->form, random);
  tape_add_gradient(tape, node->inputs[INPUT], term);
}

static void lower(plan *plan, const node *node) {
  const random_attributes *random = node->attributes;
  const value *result = node->outputs[0];
  const sparse_features *sparse = result->form.sparse;
  random_work draw = random->draw;
  block in[RANDOM_INPUTS] = {[RANDOM_INPUT] = local_of(node->inputs[INPUT]),
                             [RANDOM_STEP] = random->step,
                             [RANDOM_IDS] = local_of(node->inputs[IDS])};
  if (sparse) { /* the entries get the mask that they would have in a dense matrix */
    in[RANDOM_IDS] = sparse->ids;
    in[RANDOM_ROWS] = sparse->by_node.indices;
  } else {
    draw.rows = plan_global_indices(plan, plan->comm, &result->layout.rows);
    draw.columns = plan_global_indices(plan, plan->comm, &result->layout.columns);
  }
  if (random->rectifies) {
    const block rectified = plan_buffer(plan, result->local.dtype, result->local.rows, result->local.columns);
    PLAN_MAP(plan, "relu(a)", READS(in[RANDOM_INPUT]), WRITES(rectified));
    in[RANDOM_INPUT] = rectified;
  }
  plan_kernel(
      plan, (kernel){.kind = KERNEL_RANDOM, .inputs = RANDOM_INPUTS, .in = in, WRITES(result->local), .random = draw});
}

static const operation random_operation = {.name = "random",
                                           .attributes_size = sizeof(random_attributes),
                                           .adjoint = adjoint,
                                           .tangent = tangent_of_linear,
                                           .lower = lower};

static value *ids_of(tape *tape, const domain *domain) {
  if (domain_has_cells(domain)) return tape_cell_ids(tape, domain);
  if (!domain->type->ids) return tape->sample_ids;
  const block ids = domain->type->ids(tape->plan, domain);
  return ids.rows > 0 ? tape_row(tape, ids, domain) : NULL;
}

static value *draw(tape *tape, value *x, form form, random_work work) {
  value *row = form.sparse ? NULL : ids_of(tape, form.domain);
  return tape_apply(tape, &random_operation, VALUES(x, row), form,
                    &(random_attributes){.draw = work, .step = tape->step});
}

value *tape_dropout(tape *tape, value *x, double probability, int call) {
  const uint64_t key = tape_random_key(tape, PURPOSE_DROPOUT, call);
  return draw(tape, x, x->form, (random_work){.kind = RANDOM_DROPOUT, .key = key, .first = probability});
}

value *tape_normal(tape *tape, form form, double deviation, int call) {
  const uint64_t key = tape_random_key(tape, PURPOSE_NOISE, call);
  return draw(tape, NULL, form, (random_work){.kind = RANDOM_NORMAL, .key = key, .second = deviation});
}

void tape_fold_rectifiers(tape *tape) {
  tape_count_readers(tape);
  for (node *n = tape->first; n; n = n->next) {
    if (n->operation != &random_operation || !wants_gradient(n->inputs[INPUT])) continue;
    random_attributes *random = n->attributes;
    const value *x = n->inputs[INPUT];
    if (x->readers != 1 || !x->producer || !node_is_relu(x->producer) || random->draw.first == 1) continue;
    n->inputs[INPUT] = x->producer->inputs[0];
    random->rectifies = true;
  }
}
