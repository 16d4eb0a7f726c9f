/* Builds an expression's nodes, merging equal ones. */
#include "ops/tree.h"

formula_tree *tree_create(pool *pool, int inputs, int capacity) {
  formula_tree *tree = POOL_NEW(pool, formula_tree, 1);
  tree_node *nodes = pool_reserve(pool, inputs + capacity, sizeof(tree_node));
  if (!tree || !nodes) return NULL;
  *tree = (formula_tree){.nodes = nodes, .inputs = inputs, .count = inputs};
  for (int i = 0; i < inputs; i++) nodes[i] = (tree_node){.operands = {NO_NODE, NO_NODE, NO_NODE, NO_NODE}};
  return tree;
}

static bool same_constant(const program_constant *a, const program_constant *b) {
  return a->scalar == b->scalar && a->integer == b->integer && a->whole == b->whole && a->value == b->value &&
         !signbit(a->value) == !signbit(b->value);
}

static bool same_node(const tree_node *a, const tree_node *b) {
  if (a->descriptor != b->descriptor) return false;
  if (!a->descriptor) return same_constant(&a->constant, &b->constant);
  return a->part == b->part && memcmp(a->operands, b->operands, sizeof a->operands) == 0;
}

int tree_add(formula_tree *tree, const tree_node *node) {
  int earliest = tree->inputs;
  for (int k = 0; k < SHALE_OPERANDS; k++) earliest = MAX(earliest, node->operands[k] + 1);
  for (int i = earliest; i < tree->count; i++)
    if (same_node(&tree->nodes[i], node)) return i;
  tree->nodes[tree->count] = *node;
  return tree->count++;
}

int tree_constant(formula_tree *tree, program_constant constant) {
  return tree_add(tree, &(tree_node){.operands = {NO_NODE, NO_NODE, NO_NODE, NO_NODE}, .constant = constant});
}

int tree_apply(formula_tree *tree, int builtin, int first, int second, int third) {
  return tree_add(tree, &(tree_node){builtin_operators[builtin], builtin, 0, {first, second, third, NO_NODE}});
}
