/* The loops of the built-in operators, and their table. */
#include "ops/operators.h"

#include "ops/list.h"

SHALE_PART(choose, aby, WHERE_FORMULA)

/* Its gradients are more of itself, so the differentiator knows them. */
static const shale_operator where_operator = {
    sizeof(shale_operator), "where", 3, {SHALE_FORMULA(choose, aby, "a != 0 ? b : y", 1)}, NULL};

#undef SHALE_UNARY
#undef SHALE_BINARY
#define SHALE_UNARY(name, ...) &name##_operator,
#define SHALE_BINARY(name, ...) &name##_operator,
const shale_operator *const builtin_operators[OPERATOR_REGISTERED] = {
#include "ops/list.h"
    &where_operator};
