/* The built-in operators by number, and the registry that adds a caller's own. */
#ifndef OPS_OPERATORS_H
#define OPS_OPERATORS_H

#include "base/memory.h"

#include <shale/operator.h>

/* OPERATOR_add and so on, in the order of the list. `where` has the value WHERE_FORMULA, in which its three operands
 * are a, b and y. */
#pragma push_macro("SHALE_UNARY")
#pragma push_macro("SHALE_BINARY")
#undef SHALE_UNARY
#undef SHALE_BINARY
#define SHALE_UNARY(name, ...) OPERATOR_##name,
#define SHALE_BINARY(name, ...) OPERATOR_##name,
enum {
#include "ops/list.h"
  OPERATOR_where,
  OPERATOR_REGISTERED /* any that is not built in */
};
#pragma pop_macro("SHALE_UNARY")
#pragma pop_macro("SHALE_BINARY")

#define WHERE_FORMULA a != 0 ? b : y

enum { OPERATOR_NAME_LIMIT = 63 };
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyz_0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"

/* A gradient that is just "g" or "0" costs nothing, and has no loops. */
static inline bool formula_is(const shale_formula *formula, const char *text) { return !strcmp(formula->text, text); }

extern const shale_operator *const builtin_operators[OPERATOR_REGISTERED];

/* The value's loop on int32 or int64, or NULL. Besides the exact operators there is a wrapping add. */
shale_loop *operator_integer_loop(int number, shale_dtype dtype);

/* Compares the gradients with finite differences, by the float64 loops of one instruction set. */
shale_status operator_check(const shale_operator *descriptor, int isa, double low, double high, double tolerance);

/* The operators that a caller has registered, beside the built-in ones. Starts as {0}; NULL stands for an empty one. */
typedef struct {
  const struct shale_operator **operators;
  int count;
} registry;

/* Checks a descriptor and keeps a pointer to it. */
shale_status registry_add(pool *pool, registry *registry, const shale_operator *descriptor);

/* Operator number `index`, built-in ones first, or NULL past the last. */
const shale_operator *registry_at(const registry *registry, int index);

/* The number of the named operator, or -1. */
int registry_find(const registry *registry, const char *name);

/* Refuses a name that registry_find does not know, and suggests the nearest. */
shale_status registry_refuse(const registry *registry, const char *name);

/* The number of operands that the named operator takes, or 0 if there is none of that name. */
int registry_arity(const registry *registry, const char *name);

/* The name of operator number `index`, built-in ones first, or NULL past the last. */
const char *registry_name(const registry *registry, int index);

#endif
