/* Dropout. The mask is never stored: it follows from the seed, the step, and each entry's feature and sample. */
#include "layers/messages.h"

typedef struct {
  random_work draw;
  block ids;
} mask;

static void apply_mask(tape *tape, const mask *m, block from, block to) {
  plan_kernel(tape->plan, (kernel){KERNEL_RANDOM, READS(from, tape->step, m->ids, {0}), WRITES(to), .random = m->draw});
}

static void backward(tape *tape, const node *node) {
  const mask *m = node->state;
  value *x = node->inputs[0];
  if (x->rectified && x->consumers == 1 && m->draw.first < 1) {
    /* After a relu, a positive result says all that both gradients need: no mask, and no copy of the relu's result. */
    bool accumulate = false;
    block gradient = tape_gradient(tape, x->producer->inputs[0], &accumulate);
    PLAN_MAP(tape->plan, "where(a <= 0, 0, b * $0)", READS(node->result->matrix.local, node->result->gradient),
             WRITES(gradient), .accumulate = accumulate, .map.scalars = {1 / (1 - m->draw.first)});
    return;
  }
  block gradient = tape_gradient_begin(tape, x);
  apply_mask(tape, m, node->result->gradient, gradient);
  tape_gradient_end(tape, x, gradient);
}

/* The ids of the columns that this rank holds under a rule. */
static block ids_under(tape *tape, const domain *domain, rule columns) {
  shale_context *context = tape->model->context;
  if (domain->ids.rows == 0) return domain->ids;
  if (rule_equal(&context->comm, &columns, &domain->columns)) return domain->ids;
  matrix from = {context, tape->plan->device, {rule_whole(1), domain->columns}, domain->ids};
  matrix to = matrix_buffer(tape->plan, context, SHALE_I64, (distribution){rule_whole(1), columns});
  plan_redistribute(tape->plan, &from, &to, 0);
  return to.local;
}

/* The entries get the mask that they would have in a dense matrix. */
static value *drop_sparse(tape *tape, value *x, random_work draw) {
  value *result = tape_sparse_like(tape, x, false);
  plan_kernel(tape->plan,
              (kernel){KERNEL_RANDOM, READS(x->matrix.local, tape->step, x->sparse->ids, x->sparse->by_node.indices),
                       WRITES(result->matrix.local), .random = draw});
  return result;
}

value *tape_dropout(tape *tape, value *x, const domain *domain, double probability, int stream) {
  if (!tape->training || probability == 0) return x;
  const random_work draw = {RANDOM_DROPOUT, philox_key(tape->model->seed, PURPOSE_DROPOUT, (uint64_t)stream),
                            probability};
  if (x->sparse) return drop_sparse(tape, x, draw);
  const comm *comm = &tape->model->context->comm;
  const distribution layout = x->matrix.layout;
  node *node = NULL;
  value *result = tape_result(tape, layout, &x, 1, false, sizeof(mask), &node);
  if (!node) return result;
  mask *m = node->state;
  m->ids = ids_under(tape, domain, layout.columns);
  m->draw = draw;
  m->draw.rows = plan_global_indices(tape->plan, comm, &layout.rows);
  m->draw.columns = plan_global_indices(tape->plan, comm, &layout.columns);
  apply_mask(tape, m, x->matrix.local, result->matrix.local);
  node->backward = backward;
  node->entrywise = true;
  return result;
}

static shale_status configure(layer *layer, options *reader) {
  *(double *)layer->settings = options_real(reader, "p", 0.5, 0, 1);
  return SHALE_OK;
}

static value *record(tape *tape, const layer *layer, value *const *inputs) {
  domain columns = tape->domains[layer->kind];
  if (tape->training && layer->kind == KIND_EDGE) columns.ids = graph_edge_ids(tape->plan, tape->graph, false);
  return tape_dropout(tape, inputs[0], &columns, *(double *)layer->settings, layer->index);
}

const layer_type dropout_layer = {"dropout",       1, 1, sizeof(double), .takes_sparse = true, .configure = configure,
                                  .record = record};
