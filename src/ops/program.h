/* Programs: expressions compiled to a list of operator applications, and their gradients. */
#ifndef OPS_PROGRAM_H
#define OPS_PROGRAM_H

#include "base/memory.h"

enum { PROGRAM_INPUT_LIMIT = 26, PROGRAM_SCALARS = 4 };

/* The operators that a caller has registered, beside the built-in ones. Starts as {0}. */
typedef struct {
  const struct shale_operator **operators;
  int count;
} registry;

typedef struct program {
  int inputs, outputs;
  uint32_t used; /* a bit for each input that is read; the others need not exist */
} program;

/* Compiles an expression over `inputs` inputs, called a, b, c... `$0` to `$3` stand for the map kernel's scalars.
 * Allocates from `pool` only. */
shale_status program_compile(pool *pool, const registry *registry, const char *text, int inputs,
                             const program **result);

/* The gradient of a one-output program. Its inputs are the forward inputs, then the forward result, then the gradient
 * of that result; it has an output for each bit of `wanted`, in order. It reads the forward result in place of the
 * inputs where it can, and recomputes what else it needs. */
shale_status program_differentiate(pool *pool, const program *forward, uint32_t wanted, const program **result);

/* The number of operands that the named operator takes, or 0 if there is none of that name. */
int registry_arity(const registry *registry, const char *name);

/* The name of operator number `index`, built-in ones first, or NULL past the last. */
const char *registry_name(const registry *registry, int index);

#endif
