/* Takes a graph's nodes in turn, and gathers the reasons for those that it refuses. */
#include "model/onnx/lowering.h"

#include <inttypes.h>
#include <string.h>

enum { LEAST_WORK = 1 << 22, WORK_PER_BYTE = 4, MENTION_LIMIT = 1 << 17 };

shale_status lowering_charge(lowering *lowering, int64_t entries) {
  const int64_t limit = LEAST_WORK + WORK_PER_BYTE * lowering->file->bytes;
  if (entries > limit - lowering->work)
    return REFUSE("the constants to compute are past the limit of %" PRId64 " entries for a file of this size", limit);
  lowering->work += entries;
  return SHALE_OK;
}

static shale_status count_mentions(lowering *lowering, size_t count) {
  lowering->mentions += (int64_t)count;
  if (lowering->mentions <= MENTION_LIMIT) return SHALE_OK;
  return REFUSE("past the limit of %d inputs and outputs of all nodes together", MENTION_LIMIT);
}

shale_status lowering_settle(lowering *lowering, unsigned origin) {
  if (origin & FROM_BATCH) return REFUSE("it depends on the number of samples in a batch");
  if (origin & FROM_OPEN_GRID) return REFUSE("it depends on the size of an axis that the file leaves open");
  lowering->fixes_grids |= origin != 0;
  return SHALE_OK;
}

shale_status lowering_define(lowering *lowering, const char *name, operand *x) {
  const operand *named = names_add(lowering->pool, &lowering->operands, name, x);
  if (!named) return SHALE_ERROR_MEMORY;
  return named == x ? SHALE_OK : REFUSE("two tensors are called '%.100s'", name);
}

shale_status lowering_find(lowering *lowering, const char *name, operand **x) {
  *x = names_find(&lowering->operands, name);
  if (!*x) return REFUSE("nothing before it gives '%.100s'", name);
  if ((*x)->state != OPERAND_UNCOVERED) return SHALE_OK;
  return REFUSE("'%.100s' is an output of %s that is not covered", name, (*x)->maker);
}

static shale_status define_initializers(lowering *lowering, const Wire__Graph *graph) {
  if (graph->n_initializers > NODE_LIMIT) return REFUSE("past the limit of %d stored tensors", NODE_LIMIT);
  TRY(count_mentions(lowering, graph->n_initializers));
  operand *all = POOL_NEW(lowering->pool, operand, (int64_t)graph->n_initializers);
  for (size_t i = 0; all && i < graph->n_initializers; i++) {
    const char *name = or_empty(graph->initializers[i]->name);
    const shale_status status = onnx_file_constant(lowering->file, graph->initializers[i], &all[i].constant);
    if (status != SHALE_OK) return FAIL(status, "the tensor '%.100s': %s", name, shale_error_message());
    all[i].state = OPERAND_CONSTANT;
    all[i].type = all[i].constant.type;
    all[i].constant.name = name;
    TRY(lowering_define(lowering, name, &all[i]));
  }
  return lowering->pool->status;
}

/* Other operators read a copy that has the repeated entries. */
static shale_status prepare_input(graph_node *node, operand **x) {
  if (node->row->lower != lower_concat) TRY(lowering_settle(node->lowering, (*x)->doubt));
  if ((*x)->state != OPERAND_COMPUTED || node->row->takes_repeats || !view_repeats(&(*x)->view)) return SHALE_OK;
  *x = pool_copy(node->lowering->pool, *x, 1, sizeof **x);
  return *x ? view_fill(node->sketches, &(*x)->view, ~0U) : SHALE_ERROR_MEMORY;
}

/* Sets `*blocked` if an input comes from a node that was refused. */
static shale_status find_inputs(graph_node *node, bool *blocked) {
  const operator_row *row = node->row;
  if (node->wire->n_inputs < (size_t)row->least_inputs || node->wire->n_inputs > (size_t)row->most_inputs)
    return REFUSE("it has %zu inputs; expected %d to %d", node->wire->n_inputs, row->least_inputs, row->most_inputs);
  node->input_count = (int)node->wire->n_inputs;
  node->inputs = POOL_NEW(node->lowering->pool, operand *, node->input_count);
  if (!node->inputs) return SHALE_ERROR_MEMORY;

  for (int i = 0; i < node->input_count; i++) {
    const bool optional = i >= row->least_inputs && row->most_inputs < MODEL_LAYER_LIMIT;
    if (optional && !*node->wire->inputs[i]) continue;
    TRY(lowering_find(node->lowering, node->wire->inputs[i], &node->inputs[i]));
    *blocked |= node->inputs[i]->state == OPERAND_FAILED;
    TRY(prepare_input(node, &node->inputs[i]));
  }
  return SHALE_OK;
}

static shale_status check_outputs(const graph_node *node) {
  for (const operand *x = node->outputs; x < node->outputs + node->output_count; x++) {
    TRY(tensor_check(shape_of(x)));
    if (x->state == OPERAND_COMPUTED && tensor_entries(shape_of(x)) == 0) return REFUSE("its result has no entries");
  }
  return SHALE_OK;
}

static shale_status lower_node(graph_node *node, bool *blocked) {
  const char *domain = or_empty(node->wire->domain);
  if (*domain && strcmp(domain, "ai.onnx") != 0)
    return REFUSE("operators of the domain '%.60s' are not covered", domain);
  node->row = operator_find(or_empty(node->wire->kind));
  if (!node->row) return REFUSE("the operator is not covered");
  if (node->output_count == 0) return REFUSE("it has no output");
  TRY(node_check_attributes(node));
  TRY(find_inputs(node, blocked));
  if (*blocked) return SHALE_OK;
  TRY(node->row->lower(node));
  return check_outputs(node);
}

static void note_reason(lowering *lowering, const char *node, const char *kind) {
  lowering->refused_nodes++;
  for (reason *r = lowering->reasons; r < lowering->reasons + lowering->reason_count; r++)
    if (strcmp(r->kind, kind) == 0 && strcmp(r->text, shale_error_message()) == 0) {
      r->count++;
      return;
    }
  const char *text =
      lowering->reason_count < REASON_LIMIT ? pool_format(lowering->pool, "%s", shale_error_message()) : NULL;
  if (text)
    lowering->reasons[lowering->reason_count++] = (reason){.node = node, .kind = kind, .text = text, .count = 1};
}

static const char *find_scopes(const Wire__Node *wire) {
  for (size_t i = 0; i < wire->n_notes; i++)
    if (strcmp(or_empty(wire->notes[i]->key), "pkg.torch.onnx.name_scopes") == 0) return wire->notes[i]->value;
  return NULL;
}

/* A refusal of the node is noted, and the walk goes on. */
static shale_status take_node(lowering *lowering, const Wire__Node *wire) {
  if (++lowering->nodes > NODE_LIMIT) return REFUSE("past the limit of %d nodes", NODE_LIMIT);
  TRY(count_mentions(lowering, wire->n_inputs + wire->n_outputs));
  graph_node node = {.lowering = lowering, .sketches = &lowering->sketches, .wire = wire};
  node.output_count = (int)wire->n_outputs;
  node.outputs = POOL_NEW(lowering->pool, operand, node.output_count);
  if (!node.outputs) return SHALE_ERROR_MEMORY;

  bool blocked = false;
  const char *name = wire->name && *wire->name ? wire->name : wire->n_outputs > 0 ? wire->outputs[0] : "";
  lowering->sketches.node = name;
  lowering->sketches.scopes = find_scopes(wire);
  const shale_status status = lower_node(&node, &blocked);
  TRY(lowering->pool->status);
  if (status != SHALE_ERROR_INPUT) TRY(status);
  if (status != SHALE_OK) note_reason(lowering, name, or_empty(wire->kind));
  if (lowering->sketches.count > SKETCH_LIMIT) return REFUSE("past the limit of %d layers", MODEL_LAYER_LIMIT);

  for (int i = 0; i < node.output_count; i++) {
    operand *x = &node.outputs[i];
    if (status != SHALE_OK || blocked) *x = (operand){.state = OPERAND_FAILED};
    x->maker = or_empty(wire->kind);
    if (*wire->outputs[i]) TRY(lowering_define(lowering, wire->outputs[i], x));
  }
  return SHALE_OK;
}

static shale_status take_nodes(lowering *lowering, const Wire__Graph *graph) {
  if (graph->n_nodes > NODE_LIMIT) return REFUSE("past the limit of %d nodes", NODE_LIMIT);
  TRY(define_initializers(lowering, graph));
  for (size_t i = 0; i < graph->n_nodes; i++) TRY(take_node(lowering, graph->nodes[i]));
  return SHALE_OK;
}

/* Only with a constant condition, as where an exporter asks whether an extent is 1. */
shale_status lower_if(graph_node *node) {
  lowering *lowering = node->lowering;
  constant condition;
  TRY(node_weight(node, 0, NULL, &condition));
  const Wire__Attribute *branch = node_attribute(node, constant_at(&condition, 0) != 0 ? "then_branch" : "else_branch");
  if (!branch || tensor_entries(condition.shape) != 1) return REFUSE("it needs one condition and two branches");
  if (lowering->depth == BRANCH_DEPTH_LIMIT) return REFUSE("past the limit of %d nested branches", BRANCH_DEPTH_LIMIT);

  const Wire__Graph *graph = NULL;
  TRY(onnx_file_branch(lowering->file, branch, &graph));
  if (graph->n_outputs != (size_t)node->output_count) return REFUSE("its branch has %zu outputs", graph->n_outputs);
  lowering->depth++;
  const shale_status status = take_nodes(lowering, graph);
  lowering->depth--;
  TRY(status);

  for (int i = 0; i < node->output_count; i++) {
    operand *result = NULL;
    TRY(lowering_find(lowering, or_empty(graph->outputs[i]->name), &result));
    node->outputs[i] = *result;
  }
  return SHALE_OK;
}

shale_status lowering_walk(lowering *lowering, const Wire__Graph *graph) {
  enum { ROOM = ERROR_CAPACITY - 250 };
  TRY(take_nodes(lowering, graph));
  TRY(lowering->pool->status);
  if (lowering->refused_nodes == 0) return SHALE_OK;

  int left = lowering->refused_nodes;
  error_set("cannot be imported");
  for (const reason *r = lowering->reasons; r < lowering->reasons + lowering->reason_count; r++) {
    if (r > lowering->reasons && strlen(shale_error_message()) + strlen(r->text) + MIN(strlen(r->node), 60) > ROOM)
      break;
    error_set("%s%s node '%.60s' (%.40s", shale_error_message(), r == lowering->reasons ? ":" : ";", r->node, r->kind);
    if (r->count > 1) error_set("%s, and %d more", shale_error_message(), r->count - 1);
    error_set("%s): %s", shale_error_message(), r->text);
    left -= r->count;
  }
  return left > 0 ? REFUSE("%s; and %d further nodes", shale_error_message(), left) : SHALE_ERROR_INPUT;
}
