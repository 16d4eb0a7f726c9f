/* Reverse-mode differentiation of a program. */
#include "ops/tree.h"

/* A forward node makes its own copy, and for each of two operands a gradient and a sum. */
enum { NODES_PER_FORWARD_NODE = 5 };

typedef struct {
  int value;    /* its node in the new tree */
  int gradient; /* the sum of what has reached it, or NO_NODE */
} counterpart;

static int zero(formula_tree *tree) { return tree_constant(tree, (program_constant){.scalar = -1, .whole = true}); }

/* The root is not recomputed: it is an input. Nodes that no gradient reads are dropped by the scheduler. */
static void copy_forward(formula_tree *tree, const formula_tree *forward, counterpart *parts) {
  for (int n = 0; n < forward->count; n++) {
    tree_node node = forward->nodes[n];
    for (int k = 0; k < SHALE_OPERANDS; k++)
      if (node.operands[k] != NO_NODE) node.operands[k] = parts[node.operands[k]].value;
    int value = n < forward->inputs ? n : n == forward->root ? forward->inputs : tree_add(tree, &node);
    parts[n] = (counterpart){value, NO_NODE};
  }
}

/* What node `n` sends to its operand `k`, or NO_NODE for nothing. */
static int operand_gradient(formula_tree *tree, const tree_node *node, const counterpart *parts, int n, int k) {
  int g = parts[n].gradient, first = parts[node->operands[0]].value;
  if (node->number == OPERATOR_where)
    return k == 0 ? NO_NODE : tree_apply(tree, OPERATOR_where, first, k == 1 ? g : zero(tree), k == 1 ? zero(tree) : g);
  const shale_formula *formula = &node->descriptor->parts[k + 1];
  if (formula_is(formula, "0")) return NO_NODE;
  if (formula_is(formula, "g")) return g;
  tree_node gradient = {node->descriptor, node->number, k + 1, {NO_NODE, NO_NODE, NO_NODE, g}};
  if (formula->reads & SHALE_READS_a) gradient.operands[0] = first;
  if (formula->reads & SHALE_READS_b) gradient.operands[1] = parts[node->operands[1]].value;
  if (formula->reads & SHALE_READS_y) gradient.operands[OPERAND_RESULT] = parts[n].value;
  return tree_add(tree, &gradient);
}

static void propagate(formula_tree *tree, const formula_tree *forward, counterpart *parts) {
  parts[forward->root].gradient = forward->inputs + 1;
  for (int n = forward->root; n >= forward->inputs; n--) {
    const tree_node *node = &forward->nodes[n];
    if (!node->descriptor || parts[n].gradient == NO_NODE) continue;
    for (int k = 0; k < node->descriptor->arity; k++) {
      int share = operand_gradient(tree, node, parts, n, k), *sum = &parts[node->operands[k]].gradient;
      if (share != NO_NODE) *sum = *sum == NO_NODE ? share : tree_apply(tree, OPERATOR_add, *sum, share, NO_NODE);
    }
  }
}

shale_status program_differentiate(pool *pool, const program *forward, uint32_t wanted, const program **result) {
  const formula_tree *source = forward->tree;
  formula_tree *tree = tree_create(pool, source->inputs + 2, NODES_PER_FORWARD_NODE * source->count + 1);
  counterpart *parts = POOL_NEW(pool, counterpart, source->count);
  if (!tree || !parts) return SHALE_ERROR_MEMORY;
  copy_forward(tree, source, parts);
  propagate(tree, source, parts);
  int roots[PROGRAM_INPUT_LIMIT] = {0}, outputs = 0;
  for (int i = 0; i < source->inputs; i++)
    if (wanted >> i & 1) roots[outputs++] = parts[i].gradient == NO_NODE ? zero(tree) : parts[i].gradient;
  return tree_schedule(pool, tree, roots, outputs, result);
}
