/* Messages along edges, on the tape. Each operation reduces over one kind of list, and its gradient over the transpose.
 */
#include "layers/messages.h"

#include "graph/steps.h"

typedef struct {
  flow flow;
  lists_kind forward, backward;
  block halo; /* of the input */
} passage;

static bool reaches_halo(const passage *p) { return p->forward == LISTS_IN_NEIGHBOURS || p->forward == LISTS_SOURCES; }

static block local_of(const value *v) { return v ? v->matrix.local : (block){0}; }

static block scales_of(const tape *tape, const flow *f, scale_kind kind) {
  return graph_scales(tape->plan, tape->graph, f->looped, kind, tape->model->dtype);
}

static lists lists_of(const tape *tape, const flow *f, lists_kind kind) {
  return graph_lists(tape->plan, tape->graph, f->looped, kind);
}

/* Those that tie for a maximum share its gradient evenly. */
static block share_among_ties(tape *tape, const node *node) {
  const passage *p = node->state;
  const block y = node->result->matrix.local;
  block ties = plan_buffer(tape->plan, y.dtype, y.rows, y.columns);
  block shares = plan_buffer(tape->plan, y.dtype, y.rows, y.columns);
  plan_segment(tape->plan, lists_of(tape, &p->flow, p->forward),
               (segment){SEGMENT_TIES, node->inputs[0]->matrix.local, p->halo, .own = y, .output = ties});
  PLAN_MAP(tape->plan, "safe_div(a, b)", READS(node->result->gradient, ties), WRITES(shares));
  return shares;
}

static void input_gradient(tape *tape, const node *node) {
  const passage *p = node->state;
  const flow *f = &p->flow;
  segment work = {SEGMENT_SUM, node->result->gradient, .weights = local_of(f->weights),
                  .source_scales = scales_of(tape, f, f->target_scale),
                  .target_scales = scales_of(tape, f, f->source_scale)};
  if (f->maximum)
    work = (segment){SEGMENT_SHARE, share_among_ties(tape, node), .own = node->inputs[0]->matrix.local,
                     .keys = node->result->matrix.local};
  work.output = tape_gradient(tape, node->inputs[0], &work.accumulate);
  /* An undirected graph is its own transpose, which saves the memory and keeps the sums' order on any partition. */
  if (tape->graph->undirected && p->forward == LISTS_IN_NEIGHBOURS && !f->maximum && !f->weights)
    plan_pull(tape->plan, tape->graph, lists_of(tape, f, p->forward), work);
  else if (reaches_halo(p))
    plan_push(tape->plan, tape->graph, lists_of(tape, f, p->backward), work, f->maximum ? p->halo : (block){0});
  else
    plan_segment(tape->plan, lists_of(tape, f, p->backward), work);
}

static void backward(tape *tape, const node *node) {
  const passage *p = node->state;
  const flow *f = &p->flow;
  if (f->bias) tape_bias_gradient(tape, f->bias, node->result->gradient);
  if (f->weights && f->weights->needs_gradient) {
    segment work = {SEGMENT_DOT, node->inputs[0]->matrix.local, p->halo, .own = node->result->gradient};
    work.output = tape_gradient(tape, f->weights, &work.accumulate);
    plan_segment(tape->plan, lists_of(tape, f, p->forward), work);
  }
  if (node->inputs[0]->needs_gradient) input_gradient(tape, node);
}

static value *pass(tape *tape, value *x, passage how) {
  const flow *f = &how.flow;
  const lists lists = lists_of(tape, f, how.forward);
  const bool to_edges = how.forward == LISTS_SOURCES || how.forward == LISTS_TARGETS;
  distribution layout = tape_layout(tape, to_edges ? KIND_EDGE : KIND_SAMPLE, false, matrix_rows(&x->matrix));
  if (to_edges && f->looped) layout.columns = rule_whole(lists.count);
  value *inputs[3] = {x};
  int count = 1;
  if (f->weights) inputs[count++] = f->weights;
  if (f->bias) inputs[count++] = f->bias;
  node *node = NULL;
  /* A constant edge tensor would be large, and is cheap to make again. */
  value *result = tape_result(tape, layout, inputs, count, !to_edges, sizeof how, &node);
  if (!node) return result;
  segment work = {f->maximum ? SEGMENT_MAX : SEGMENT_SUM,
                  x->matrix.local,
                  .weights = local_of(f->weights),
                  .source_scales = scales_of(tape, f, f->source_scale),
                  .target_scales = scales_of(tape, f, f->target_scale),
                  .bias = local_of(f->bias),
                  .output = result->matrix.local};
  if (reaches_halo(&how))
    how.halo = plan_pull(tape_plan(tape, result), tape->graph, lists, work);
  else
    plan_segment(tape_plan(tape, result), lists, work);
  *(passage *)node->state = how;
  node->backward = backward;
  return result;
}

value *tape_graph_row(tape *tape, tensor_kind kind, block row) {
  const shale_model *model = tape->model;
  matrix m = matrix_describe(model->context, model->device, model->dtype, tape_layout(tape, kind, false, 1));
  m.local = block_columns(row, 0, m.local.columns);
  value *result = tape_value(tape, m);
  result->constant = true;
  return result;
}

value *tape_aggregate(tape *tape, value *x, flow flow) {
  return pass(tape, x, (passage){flow, LISTS_IN_NEIGHBOURS, LISTS_OUT_NEIGHBOURS});
}

value *tape_scatter(tape *tape, value *x, flow flow) {
  return pass(tape, x, (passage){flow, LISTS_IN_EDGES, LISTS_TARGETS});
}

value *tape_gather(tape *tape, value *x, bool looped, bool targets) {
  return pass(tape, x,
              targets ? (passage){{looped}, LISTS_TARGETS, LISTS_IN_EDGES}
                      : (passage){{looped}, LISTS_SOURCES, LISTS_OUT_EDGES});
}

typedef struct {
  bool edges, back;
} reordering;

static void reorder_backward(tape *tape, const node *node) {
  const reordering *r = node->state;
  block gradient = tape_gradient_begin(tape, node->inputs[0]);
  plan_graph_move(tape->plan, tape->graph, r->edges, !r->back, node->result->gradient, gradient);
  tape_gradient_end(tape, node->inputs[0], gradient);
}

value *tape_reorder(tape *tape, value *x, tensor_kind kind, bool back) {
  const reordering r = {kind == KIND_EDGE, back};
  if (!tape->graph || !graph_reorders(tape->graph, r.edges)) return x;
  rule columns = back ? graph_given_columns(tape->graph, r.edges) : graph_columns(tape->graph, r.edges);
  node *node = NULL;
  value *result = tape_result(tape, (distribution){x->matrix.layout.rows, columns}, &x, 1, true, sizeof r, &node);
  if (!node) return result;
  *(reordering *)node->state = r;
  if (x->needs_gradient) node->backward = reorder_backward;
  plan_graph_move(tape_plan(tape, result), tape->graph, r.edges, back, x->matrix.local, result->matrix.local);
  return result;
}

value *tape_aggregate_product(tape *tape, value *weights, value *x, flow flow) {
  /* An input that needs no gradient is aggregated once a step, and a product twice. */
  int64_t before = matrix_rows(&x->matrix), after = matrix_rows(&weights->matrix);
  if (weights->needs_gradient && !x->needs_gradient) after *= 2;
  if (!flow.maximum && (x->sparse || (after <= before && !(x->constant && tape->once))))
    return tape_aggregate(tape, tape_linear(tape, weights, x, NULL), flow);
  value *bias = flow.bias;
  flow.bias = NULL;
  return tape_linear(tape, weights, tape_aggregate(tape, tape_densify(tape, x), flow), bias);
}
