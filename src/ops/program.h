/* Programs: expressions compiled to a list of operator applications, and their gradients. */
#ifndef OPS_PROGRAM_H
#define OPS_PROGRAM_H

#include "ops/operators.h"

enum {
  PROGRAM_INPUT_LIMIT = 26, /* a gradient has two more */
  PROGRAM_SCALARS = 4,
  PROGRAM_TEXT_LIMIT = 4096,
  PROGRAM_DEPTH_LIMIT = 100,
  PROGRAM_PLACE_LIMIT = 512
};

/* places[result] = part `part` of the operator (its value, or an operand's gradient) on places[operands[...]].
 * An operand that the formula does not read repeats one that it does. The result's place may be an operand's. */
typedef struct {
  const shale_operator *descriptor;
  int16_t number; /* OPERATOR_add..., or OPERATOR_REGISTERED */
  int16_t part, result, operands[SHALE_OPERANDS];
} instruction;

typedef struct {
  int scalar; /* the number of the map kernel's scalar, or -1 for a literal */
  bool whole; /* whether `integer` is the literal, exactly */
  double value;
  int64_t integer;
} program_constant;

/* A program works on numbered places: its inputs, then its outputs, then its constants, then temporaries. It writes
 * each output's place exactly once, and no input's or constant's. */
typedef struct program {
  int inputs, outputs;
  uint32_t used; /* a bit for each input that is read; the others need not exist */
  int constant_count, instruction_count, places;
  const program_constant *constants;
  const instruction *instructions;
  uint32_t read_later[PROGRAM_INPUT_LIMIT]; /* for each output, the inputs that are read after it is written */
  const struct formula_tree *tree;          /* what it was made from */
} program;

/* Compiles an expression over `inputs` inputs, called a, b, c... `$0` to `$3` stand for the map kernel's scalars.
 * Several, with semicolons between them, give as many outputs. Allocates from `pool` only. */
shale_status program_compile(pool *pool, const registry *registry, const char *text, int inputs,
                             const program **result);

/* The same for text that a user wrote, which is one expression, and may not name the scalars. */
shale_status program_compile_public(pool *pool, const registry *registry, const char *text, int inputs,
                                    const program **result);

/* The gradient of a one-output program. Its inputs are the forward inputs, then the forward result, then the gradient
 * of that result; it has an output for each bit of `wanted`, in order. It reads the forward result in place of the
 * inputs where it can, and recomputes what else it needs. */
shale_status program_differentiate(pool *pool, const program *forward, uint32_t wanted, const program **result);

/* The operands that a tangent may read, numbered from 0 to `count` - 1. A tangent that is 0 has the number -1. */
typedef struct {
  int count, values[PROGRAM_INPUT_LIMIT], tangents[PROGRAM_INPUT_LIMIT], result;
  int kept[PROGRAM_INPUT_LIMIT]; /* is set to those that become the new program's inputs */
} tangent_operands;

/* The derivative of a one-output program in one direction, or NULL if that is 0. It is a program like any other. */
shale_status program_tangent(pool *pool, const program *forward, tangent_operands *operands, const program **result);

/* Refuses, naming the operator or number at fault, a program that is not exact on an integer dtype. */
shale_status program_check_dtype(const program *program, shale_dtype dtype);

/* Whether the program is just this part of this operator, as in program_is(p, OPERATOR_relu, 0) for relu(a).
 * Its one instruction tells which inputs it reads. */
static inline bool program_is(const program *p, int number, int part) {
  return p->instruction_count == 1 && p->constant_count == 0 && p->instructions[0].number == number &&
         p->instructions[0].part == part;
}

#endif
