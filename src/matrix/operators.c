/* The public calls on a context's operators. */
#include "base/options.h"
#include "matrix/context.h"

#include <float.h>

shale_status shale_operator_register(shale_context *context, const shale_operator *descriptor) {
  ENTER(context);
  TRY(comm_check(&context->comm, "shale_operator_register %s", descriptor && descriptor->name ? descriptor->name : ""));
  int before = context->registry.count;
  shale_status status = comm_agree(&context->comm, registry_add(&context->pool, &context->registry, descriptor));
  if (status != SHALE_OK) {
    context->registry.count = before;
    context->pool.status = SHALE_OK; /* the failure is reported, and the context lives on */
  }
  return status;
}

typedef struct {
  double low, high, tolerance;
} gradient_check;

static shale_status read_check(pool *pool, const char *text, gradient_check *check) {
  options reader;
  TRY(options_open_text(&reader, pool, text));
  check->low = options_real(&reader, "low", -3, -DBL_MAX, DBL_MAX);
  check->high = options_real(&reader, "high", 3, -DBL_MAX, DBL_MAX);
  check->tolerance = options_real(&reader, "tolerance", 1e-6, 0, 1);
  return options_close(&reader);
}

shale_status shale_operator_check(const shale_context *context, const char *name, const char *options) {
  ENTER(context, name);
  const shale_operator *descriptor = registry_at(&context->registry, registry_find(&context->registry, name));
  if (!descriptor) return registry_refuse(&context->registry, name);
  pool pool = {0};
  gradient_check check = {0};
  shale_status status = read_check(&pool, options, &check);
  pool_release(&pool);
  TRY(status);
  return operator_check(descriptor, (int)context->cpu.isa, check.low, check.high, check.tolerance);
}

const char *shale_operator_name(const shale_context *context, int index) {
  return registry_name(context ? &context->registry : NULL, index);
}

int shale_operator_arity(const shale_context *context, const char *name) {
  return registry_arity(context ? &context->registry : NULL, name);
}
