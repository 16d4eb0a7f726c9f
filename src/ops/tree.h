/* An expression as nodes, each after its operands and none twice: what the parser and the differentiator build. */
#ifndef OPS_TREE_H
#define OPS_TREE_H

#include "ops/program.h"

enum { NO_NODE = -1 };

/* The positions of an operator's result, and of that result's gradient, among a formula's operands. */
enum { OPERAND_RESULT = 2, OPERAND_GRADIENT = 3 };

/* An application, or with no descriptor an input or a constant. Operands that are not read are NO_NODE. */
typedef struct {
  const shale_operator *descriptor;
  int number, part, operands[SHALE_OPERANDS];
  program_constant constant;
} tree_node;

/* The first nodes are the inputs. */
typedef struct formula_tree {
  tree_node *nodes;
  int inputs, count, root;
} formula_tree;

/* Room for `capacity` nodes beside the inputs, which the caller must not exceed. NULL if memory ran out. */
formula_tree *tree_create(pool *pool, int inputs, int capacity);

/* Each returns the number of a node, which is new unless an equal one exists. */
int tree_add(formula_tree *tree, const tree_node *node);
int tree_constant(formula_tree *tree, program_constant constant);
int tree_apply(formula_tree *tree, int builtin, int first, int second, int third);

static inline bool tree_is_constant(const formula_tree *tree, int node) {
  return node >= tree->inputs && !tree->nodes[node].descriptor;
}

/* Adds the nodes of a gradient's C text, which are at most twice its characters. Returns the last, or NO_NODE if the
 * text has something that is not known here. */
int tree_read_formula(formula_tree *tree, const char *text, const int operands[SHALE_OPERANDS]);

/* The program that computes the nodes `roots`, and nothing that they do not need. */
shale_status tree_schedule(pool *pool, const formula_tree *tree, const int *roots, int outputs, const program **result);

#endif
