/* Messages along edges. Each operation reduces over one kind of list, and its adjoint over the transpose. */
#include "graph/steps.h"
#include "tape/passes.h"

typedef struct {
  const shale_graph *graph;
  bool looped, maximum, reproducible;
  scale_kind source_scale, target_scale;
  lists_kind forward, backward;
} passage;

/* The three operations' inputs, each of which leaves out those that it does not read. */
enum { INPUT, WEIGHTS, BIAS, HALO, RESULT, GRADIENT, OPERANDS };

/* The input's halo is a by-product. */
enum { OUTPUT_RESULT, OUTPUT_HALO };

static bool reaches_halo(const passage *p) { return p->forward == LISTS_IN_NEIGHBOURS || p->forward == LISTS_SOURCES; }

static block scales_of(plan *plan, const node *node, scale_kind kind) {
  const passage *p = node->attributes;
  return graph_scales(plan, p->graph, p->looped, kind, node->outputs[0]->form.dtype);
}

static lists lists_of(plan *plan, const passage *p, lists_kind kind) {
  return graph_lists(plan, p->graph, p->looped, kind);
}

/* Those that tie for a maximum share its gradient evenly. */
static segment share_among_ties(plan *plan, const node *node) {
  const passage *p = node->attributes;
  const block x = node->inputs[INPUT]->local, y = node->inputs[RESULT]->local;
  const block ties = plan_buffer(plan, y.dtype, y.rows, y.columns);
  const block shares = plan_buffer(plan, y.dtype, y.rows, y.columns);
  plan_segment(
      plan, lists_of(plan, p, p->forward),
      (segment){.operation = SEGMENT_TIES, .source = x, .halo = node->inputs[HALO]->local, .own = y, .output = ties});
  PLAN_MAP(plan, "safe_div(a, b)", READS(node->inputs[GRADIENT]->local, ties), WRITES(shares));
  return (segment){.operation = SEGMENT_SHARE, .source = shares, .own = x, .keys = y};
}

static void lower_input_gradient(plan *plan, const node *node) {
  const passage *p = node->attributes;
  segment work = {.operation = SEGMENT_SUM,
                  .source = node->inputs[GRADIENT]->local,
                  .weights = local_of(node->inputs[WEIGHTS]),
                  .source_scales = scales_of(plan, node, p->target_scale),
                  .target_scales = scales_of(plan, node, p->source_scale)};
  if (p->maximum) work = share_among_ties(plan, node);
  work.output = node->outputs[0]->local;
  work.accumulate = node->outputs[0]->adds;
  /* An undirected graph is its own transpose, which saves the memory and keeps the sums' order on any partition. */
  if (p->graph->undirected && p->forward == LISTS_IN_NEIGHBOURS && !p->maximum && !node->inputs[WEIGHTS])
    plan_pull(plan, p->graph, lists_of(plan, p, p->forward), work);
  else if (reaches_halo(p) && p->reproducible)
    plan_pull_back(plan, p->graph, p->looped, p->forward == LISTS_SOURCES, work);
  else if (reaches_halo(p))
    plan_push(plan, p->graph, lists_of(plan, p, p->backward), work, local_of(node->inputs[HALO]));
  else
    plan_segment(plan, lists_of(plan, p, p->backward), work);
}

static void lower_weights_gradient(plan *plan, const node *node) {
  const passage *p = node->attributes;
  plan_segment(plan, lists_of(plan, p, p->forward),
               (segment){.operation = SEGMENT_DOT,
                         .source = node->inputs[INPUT]->local,
                         .halo = node->inputs[HALO]->local,
                         .own = node->inputs[GRADIENT]->local,
                         .output = node->outputs[0]->local,
                         .accumulate = node->outputs[0]->adds});
}

static const operation input_gradient_operation = {
    .name = "messages back", .attributes_size = sizeof(passage), .accumulates = true, .lower = lower_input_gradient};
static const operation weights_gradient_operation = {
    .name = "edge products", .attributes_size = sizeof(passage), .accumulates = true, .lower = lower_weights_gradient};

static void adjoint(tape *tape, const node *node) {
  const passage *p = node->attributes;
  value *x = node->inputs[INPUT], *weights = node->inputs[WEIGHTS], *bias = node->inputs[BIAS];
  value *result = node->outputs[OUTPUT_RESULT], *halo = node->outputs[OUTPUT_HALO], *gradient = result->gradient;
  if (wants_gradient(bias))
    tape_add_gradient(tape, bias, tape_sum_columns(tape, gradient, REDUCE_SUM, gradient->form.dtype));
  if (wants_gradient(weights)) {
    value *read[OPERANDS] = {[INPUT] = x, [HALO] = halo, [GRADIENT] = gradient};
    tape_add_gradient(tape, weights, tape_apply(tape, &weights_gradient_operation, read, OPERANDS, weights->form, p));
  }
  if (wants_gradient(x)) {
    value *of_sum[OPERANDS] = {[WEIGHTS] = weights, [GRADIENT] = gradient};
    value *of_maximum[OPERANDS] = {[INPUT] = x, [HALO] = halo, [RESULT] = result, [GRADIENT] = gradient};
    value *const *read = p->maximum ? of_maximum : of_sum;
    tape_add_gradient(tape, x, tape_apply(tape, &input_gradient_operation, read, OPERANDS, x->form, p));
  }
}

static void lower(plan *plan, const node *node) {
  const passage *p = node->attributes;
  const lists lists = lists_of(plan, p, p->forward);
  const segment work = {.operation = p->maximum ? SEGMENT_MAX : SEGMENT_SUM,
                        .source = node->inputs[INPUT]->local,
                        .weights = local_of(node->inputs[WEIGHTS]),
                        .source_scales = scales_of(plan, node, p->source_scale),
                        .target_scales = scales_of(plan, node, p->target_scale),
                        .bias = local_of(node->inputs[BIAS]),
                        .output = node->outputs[OUTPUT_RESULT]->local};
  node->outputs[OUTPUT_HALO]->local = reaches_halo(p) ? plan_pull(plan, p->graph, lists, work) : (block){0};
  if (!reaches_halo(p)) plan_segment(plan, lists, work);
}

static const operation to_nodes_operation = {.name = "aggregate",
                                             .attributes_size = sizeof(passage),
                                             .may_be_constant = true,
                                             .adjoint = adjoint,
                                             .lower = lower};

/* A constant on the edges would be large, and is cheap to make again. */
static const operation to_edges_operation = {
    .name = "gather", .attributes_size = sizeof(passage), .adjoint = adjoint, .lower = lower};

static value *send(tape *tape, value *x, flow flow, lists_kind forward, lists_kind backward, const domain *to) {
  const domain *nodes = tape->domains[DOMAIN_SAMPLES];
  const passage how = {.graph = nodes->graph,
                       .looped = flow.looped,
                       .maximum = flow.maximum,
                       .reproducible = tape->sums != SUMS_ORDINARY && !nodes->graph->sketch,
                       .source_scale = flow.source_scale,
                       .target_scale = flow.target_scale,
                       .forward = forward,
                       .backward = backward};
  const form forms[] = {[OUTPUT_RESULT] = form_on(tape, to, x->form.channels), [OUTPUT_HALO] = {.dtype = tape->dtype}};
  const node *made =
      tape_add_node(tape, to == nodes ? &to_nodes_operation : &to_edges_operation,
                    VALUES([INPUT] = x, [WEIGHTS] = flow.weights, [BIAS] = flow.bias), forms, COUNT(forms), &how);
  return made ? made->outputs[OUTPUT_RESULT] : &tape->failed;
}

value *tape_aggregate(tape *tape, value *x, flow flow) {
  return send(tape, x, flow, LISTS_IN_NEIGHBOURS, LISTS_OUT_NEIGHBOURS, tape->domains[DOMAIN_SAMPLES]);
}

value *tape_scatter(tape *tape, value *x, flow flow) {
  return send(tape, x, flow, LISTS_IN_EDGES, LISTS_TARGETS, tape->domains[DOMAIN_SAMPLES]);
}

value *tape_gather(tape *tape, value *x, bool looped, bool targets) {
  if (looped && !tape->looped_edges) {
    const domain edges = domain_of_looped_edges(tape->plan, tape->domains[DOMAIN_SAMPLES]->graph);
    tape->looped_edges = pool_copy(&tape->plan->pool, &edges, 1, sizeof edges);
  }
  const domain *to = looped ? tape->looped_edges : tape->domains[DOMAIN_EDGES];
  if (!to) return &tape->failed;
  if (targets) return send(tape, x, (flow){.looped = looped}, LISTS_TARGETS, LISTS_IN_EDGES, to);
  return send(tape, x, (flow){.looped = looped}, LISTS_SOURCES, LISTS_OUT_EDGES, to);
}

bool node_is_gather(const node *node) { return node->operation == &to_edges_operation; }

value *tape_gather_like(tape *tape, const node *gather, value *x) {
  const passage *p = gather->attributes;
  return tape_gather(tape, x, p->looped, p->forward == LISTS_TARGETS);
}

value *tape_aggregate_product(tape *tape, value *weights, value *x, flow flow) {
  /* An input that needs no gradient is aggregated once a step, and a product twice. */
  int64_t before = x->form.channels, after = weights->form.channels;
  if (weights->needs_gradient && !x->needs_gradient) after *= 2;
  if (!flow.maximum && (x->form.sparse || (after <= before && !(x->constant && tape->once))))
    return tape_aggregate(tape, tape_linear(tape, weights, x, NULL), flow);
  value *bias = flow.bias;
  flow.bias = NULL;
  return tape_linear(tape, weights, tape_aggregate(tape, tape_densify(tape, x), flow), bias);
}
