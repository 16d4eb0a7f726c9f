/* Sparse values: where they come from, their scaling, and making them dense. None of them ever wants a gradient. */
#include "graph/steps.h"
#include "tape/operations.h"

static void lower_features(plan *plan, const node *node) {
  plan_copy(plan, node->outputs[0]->form.sparse->values, node->outputs[0]->local, false);
}

static const operation features_operation = {
    .name = "sparse features", .may_be_constant = true, .lower = lower_features};

value *tape_sparse_features(tape *tape) {
  const domain *samples = tape->domains[DOMAIN_SAMPLES];
  form result = form_on(tape, samples, samples->sparse->width);
  result.sparse = samples->sparse;
  return tape_apply(tape, &features_operation, NULL, 0, result, NULL);
}

static block sum_magnitudes(plan *plan, const value *x) {
  const block entries = x->local;
  lists of_nodes = x->form.sparse->by_node;
  of_nodes.indices = (block){0};
  const block magnitudes = plan_buffer(plan, entries.dtype, 1, entries.columns);
  const block sums = plan_buffer(plan, entries.dtype, 1, of_nodes.count);
  PLAN_MAP(plan, "abs(a)", READS(entries), WRITES(magnitudes));
  plan_segment(plan, of_nodes, (segment){.operation = SEGMENT_SUM, .source = magnitudes, .output = sums});
  return sums;
}

static void lower_division(plan *plan, const node *node) {
  const value *x = node->inputs[0], *given = node->inputs[1];
  const sparse_features *features = x->form.sparse;
  const block entries = x->local, divisors = plan_buffer(plan, entries.dtype, 1, entries.columns);
  const block figures = given ? block_reshape(given->local, 1, features->width) : sum_magnitudes(plan, x);
  const lists of_entries = {.indices = given ? features->by_node.indices : features->nodes,
                            .count = entries.columns,
                            .entries = entries.columns};
  plan_segment(plan, of_entries, (segment){.operation = SEGMENT_SUM, .source = figures, .output = divisors});
  PLAN_MAP(plan, "safe_div(a, b)", READS(entries, divisors), WRITES(node->outputs[0]->local));
}

static const operation division_operation = {
    .name = "sparse division", .may_be_constant = true, .lower = lower_division};

value *tape_divide_sparse(tape *tape, value *x, value *divisors) {
  return tape_apply(tape, &division_operation, VALUES(x, divisors), x->form, NULL);
}

static void lower_densify(plan *plan, const node *node) {
  const value *x = node->inputs[0];
  const sparse_features *features = x->form.sparse;
  const int64_t count = features->by_node.entries;
  const block dense = block_reshape(node->outputs[0]->local, block_entries(node->outputs[0]->local), 1);
  plan_fill(plan, dense, 0);
  int64_t *places = POOL_NEW(&plan->pool, int64_t, count);
  if (!places || count == 0) return;

  for (int64_t column = 0; column < features->by_node.count; column++)
    for (int64_t e = features->starts[column]; e < features->starts[column + 1]; e++)
      places[e] = column * features->width + features->features[e];
  const selector to = selector_of_list(device_mirror(plan->device, &plan->pool, places, count, sizeof *places), count);
  plan_kernel(plan, (kernel){.kind = KERNEL_COPY,
                             READS(block_reshape(x->local, count, 1)),
                             WRITES(dense),
                             .copy = {.rows = count, .columns = 1, .to_rows = to}});
}

static const operation densify_operation = {.name = "densify", .may_be_constant = true, .lower = lower_densify};

value *tape_densify(tape *tape, value *x) {
  if (!x->form.sparse) return x;
  return tape_apply(tape, &densify_operation, &x, 1, form_with_channels(x->form, x->form.channels), NULL);
}
