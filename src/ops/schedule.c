/* Turns an expression's nodes into instructions: drops what no output needs, and gives each value a place. */
#include "base/dtype.h"
#include "base/text.h"
#include "ops/tree.h"

enum { NO_PLACE = -1 };

typedef struct {
  bool needed;
  int place, last_reader;
} value;

typedef struct {
  const formula_tree *tree;
  value *values;
  program *program;
  instruction *instructions;
  int first_temporary, *vacant, vacancies;
} scheduler;

static void mark_needed(scheduler *s, const int *roots) {
  for (int n = 0; n < s->tree->count; n++) s->values[n] = (value){false, NO_PLACE, NO_NODE};
  for (int k = 0; k < s->program->outputs; k++) s->values[roots[k]].needed = true;
  for (int n = s->tree->count - 1; n >= 0; n--)
    for (int k = 0; k < SHALE_OPERANDS && s->values[n].needed; k++) {
      int operand = s->tree->nodes[n].operands[k];
      if (operand == NO_NODE || s->values[operand].last_reader != NO_NODE) continue;
      s->values[operand].needed = true;
      s->values[operand].last_reader = n;
    }
}

/* An application that is an output is computed in that output's place. */
static void place_leaves_and_roots(scheduler *s, const int *roots, program_constant *constants) {
  program *p = s->program;
  for (int n = 0; n < s->tree->count; n++) {
    if (!s->values[n].needed) continue;
    if (n < p->inputs) {
      s->values[n].place = n;
      p->used |= 1U << n;
    } else if (tree_is_constant(s->tree, n)) {
      s->values[n].place = p->inputs + p->outputs + p->constant_count;
      constants[p->constant_count++] = s->tree->nodes[n].constant;
    }
  }
  for (int k = 0; k < p->outputs; k++)
    if (s->values[roots[k]].place == NO_PLACE) s->values[roots[k]].place = p->inputs + k;
  s->first_temporary = p->places = p->inputs + p->outputs + p->constant_count;
}

static void emit(scheduler *s, const tree_node *node, int result) {
  instruction *step = &s->instructions[s->program->instruction_count++];
  *step = (instruction){node->descriptor, (int16_t)node->number, (int16_t)node->part, (int16_t)result};
  int stand_in = node->operands[node->part == 0 ? 0 : OPERAND_GRADIENT];
  for (int k = 0; k < SHALE_OPERANDS; k++)
    step->operands[k] = (int16_t)s->values[node->operands[k] == NO_NODE ? stand_in : node->operands[k]].place;
}

static void emit_application(scheduler *s, int n) {
  const tree_node *node = &s->tree->nodes[n];
  for (int k = 0; k < SHALE_OPERANDS; k++) {
    if (node->operands[k] == NO_NODE) continue;
    value *operand = &s->values[node->operands[k]];
    if (operand->last_reader != n || operand->place < s->first_temporary) continue;
    s->vacant[s->vacancies++] = operand->place;
    operand->last_reader = NO_NODE;
  }
  if (s->values[n].place == NO_PLACE)
    s->values[n].place = s->vacancies > 0 ? s->vacant[--s->vacancies] : s->program->places++;
  emit(s, node, s->values[n].place);
}

/* Any other output (an input, a constant, or a repeat) is a copy. */
static void emit_copies(scheduler *s, const int *roots) {
  for (int k = 0; k < s->program->outputs; k++) {
    tree_node copy = {
        builtin_operators[OPERATOR_identity], OPERATOR_identity, 0, {roots[k], NO_NODE, NO_NODE, NO_NODE}};
    if (s->values[roots[k]].place != s->program->inputs + k) emit(s, &copy, s->program->inputs + k);
  }
}

static void note_late_reads(program *p) {
  uint32_t read = 0;
  for (int i = p->instruction_count - 1; i >= 0; i--) {
    const instruction *step = &p->instructions[i];
    if (step->result < p->inputs + p->outputs) p->read_later[step->result - p->inputs] = read;
    for (int k = 0; k < SHALE_OPERANDS; k++)
      if (step->operands[k] < p->inputs) read |= 1U << step->operands[k];
  }
}

shale_status tree_schedule(pool *pool, const formula_tree *tree, const int *roots, int outputs,
                           const program **result) {
  scheduler s = {.tree = tree,
                 .values = POOL_NEW(pool, value, tree->count),
                 .program = POOL_NEW(pool, program, 1),
                 .instructions = POOL_NEW(pool, instruction, tree->count + outputs),
                 .vacant = POOL_NEW(pool, int, tree->count)};
  program_constant *constants = POOL_NEW(pool, program_constant, tree->count);
  if (!s.values || !s.program || !s.instructions || !s.vacant || !constants) return SHALE_ERROR_MEMORY;
  *s.program = (program){
      .inputs = tree->inputs, .outputs = outputs, .constants = constants, .instructions = s.instructions, .tree = tree};
  mark_needed(&s, roots);
  place_leaves_and_roots(&s, roots, constants);
  for (int n = tree->inputs; n < tree->count; n++)
    if (s.values[n].needed && tree->nodes[n].descriptor) emit_application(&s, n);
  emit_copies(&s, roots);
  if (s.program->places > PROGRAM_PLACE_LIMIT)
    return REFUSE("an expression or its gradient holds %d numbers and partial results at once; the limit is %d",
                  s.program->places, PROGRAM_PLACE_LIMIT);
  note_late_reads(s.program);
  *result = s.program;
  return SHALE_OK;
}

shale_status program_check_dtype(const program *program, shale_dtype dtype) {
  if (dtype_is_real(dtype)) return SHALE_OK;
  for (int i = 0; i < program->instruction_count; i++) {
    const instruction *step = &program->instructions[i];
    if (step->part != 0 || step->number == OPERATOR_add || !operator_integer_loop(step->number, dtype))
      return REFUSE("'%s' is not defined on %s, which has only comparisons, logic, where, minimum and maximum; cast to "
                    "float32 or float64 first",
                    step->descriptor->name, dtype_name(dtype));
  }
  for (int i = 0; i < program->constant_count; i++) {
    const program_constant *c = &program->constants[i];
    bool fits = c->whole && (dtype == SHALE_I64 || (c->integer >= INT32_MIN && c->integer <= INT32_MAX));
    if (c->scalar < 0 && !fits)
      return REFUSE("the number %s is not an %s; cast to float32 or float64 first", text_from_real(c->value).text,
                    dtype_name(dtype));
  }
  return SHALE_OK;
}
