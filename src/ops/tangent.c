/* Forward-mode differentiation of a program. An operator's gradient is linear in g, so with an operand's tangent for g
 * it is that operand's term of the result's tangent. */
#include "ops/tree.h"

/* Nodes of the new tree. */
typedef struct {
  int value, tangent;
} counterpart;

static int count_nodes(const formula_tree *forward) {
  int count = 1;
  for (const tree_node *node = forward->nodes; node < forward->nodes + forward->count; node++) {
    count += 2;
    for (int k = 0; node->descriptor && node->number != OPERATOR_where && k < node->descriptor->arity; k++)
      count += 2 * (int)strlen(node->descriptor->parts[k + 1].text);
  }
  return count;
}

static int tangent_of_where(formula_tree *tree, const tree_node *node, const counterpart *parts) {
  const int first = parts[node->operands[1]].tangent, second = parts[node->operands[2]].tangent;
  if (first == NO_NODE && second == NO_NODE) return NO_NODE;
  const int zero = tree_constant(tree, (program_constant){.scalar = -1, .whole = true});
  return tree_apply(tree, OPERATOR_where, parts[node->operands[0]].value, first == NO_NODE ? zero : first,
                    second == NO_NODE ? zero : second);
}

static shale_status add_terms(formula_tree *tree, const tree_node *node, const counterpart *parts, counterpart *own) {
  const shale_operator *descriptor = node->descriptor;
  int operands[] = {parts[node->operands[0]].value, descriptor->arity > 1 ? parts[node->operands[1]].value : NO_NODE,
                    [OPERAND_RESULT] = own->value, [OPERAND_GRADIENT] = NO_NODE};
  for (int k = 0; k < descriptor->arity; k++) {
    const shale_formula *formula = &descriptor->parts[k + 1];
    operands[OPERAND_GRADIENT] = parts[node->operands[k]].tangent;
    if (operands[OPERAND_GRADIENT] == NO_NODE || formula_is(formula, "0")) continue;
    const int term = tree_read_formula(tree, formula->text, operands);
    if (term == NO_NODE)
      return REFUSE("the operator '%s' cannot be differentiated again; write its gradient, '%.200s', with only real "
                    "arithmetic, comparisons, ?: and the functions of shale/maths.h",
                    descriptor->name, formula->text);
    own->tangent = own->tangent == NO_NODE ? term : tree_apply(tree, OPERATOR_add, own->tangent, term, NO_NODE);
  }
  return SHALE_OK;
}

static shale_status propagate(formula_tree *tree, const formula_tree *forward, counterpart *parts, int result) {
  for (int n = forward->inputs; n <= forward->root; n++) {
    const tree_node *node = &forward->nodes[n];
    tree_node copy = *node;
    for (int k = 0; k < SHALE_OPERANDS; k++)
      if (node->operands[k] != NO_NODE) copy.operands[k] = parts[node->operands[k]].value;
    parts[n] = (counterpart){.value = n == forward->root ? result : tree_add(tree, &copy), .tangent = NO_NODE};
    if (!node->descriptor) continue;
    if (node->number == OPERATOR_where)
      parts[n].tangent = tangent_of_where(tree, node, parts);
    else
      TRY(add_terms(tree, node, parts, &parts[n]));
  }
  return SHALE_OK;
}

/* Keeps only the nodes that the root needs, the inputs too, so that repeated derivatives stay small. */
static shale_status compact(pool *pool, formula_tree *tree, int *kept) {
  int *numbers = POOL_NEW(pool, int, tree->count), count = 0, inputs = 0;
  if (!numbers) return SHALE_ERROR_MEMORY;
  numbers[tree->root] = 1;
  for (int n = tree->root; n >= 0; n--)
    for (int k = 0; numbers[n] && k < SHALE_OPERANDS; k++)
      if (tree->nodes[n].operands[k] != NO_NODE) numbers[tree->nodes[n].operands[k]] = 1;

  for (int n = 0; n <= tree->root; n++) {
    if (!numbers[n]) continue;
    if (n < tree->inputs && inputs == PROGRAM_INPUT_LIMIT)
      return REFUSE("an expression's derivative would read over %d values; split it into several layers", inputs);
    if (n < tree->inputs) kept[inputs++] = n;
    tree_node *node = &tree->nodes[numbers[n] = count++];
    *node = tree->nodes[n];
    for (int k = 0; k < SHALE_OPERANDS; k++)
      if (node->operands[k] != NO_NODE) node->operands[k] = numbers[node->operands[k]];
  }
  *tree = (formula_tree){.nodes = tree->nodes, .inputs = inputs, .count = count, .root = count - 1};
  return SHALE_OK;
}

shale_status program_tangent(pool *pool, const program *forward, tangent_operands *operands, const program **result) {
  const formula_tree *source = forward->tree;
  formula_tree *tree = tree_create(pool, operands->count, count_nodes(source));
  counterpart *parts = POOL_NEW(pool, counterpart, source->count);
  *result = NULL;
  if (!tree || !parts) return SHALE_ERROR_MEMORY;

  for (int i = 0; i < source->inputs; i++)
    parts[i] = (counterpart){.value = operands->values[i], .tangent = operands->tangents[i]};
  TRY(propagate(tree, source, parts, operands->result));
  tree->root = parts[source->root].tangent;
  if (tree->root == NO_NODE) return SHALE_OK;
  TRY(compact(pool, tree, operands->kept));
  return tree_schedule(pool, tree, &tree->root, 1, result);
}
