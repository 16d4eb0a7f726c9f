/* The public calls on a context's operators. */
#include "base/options.h"
#include "matrix/context.h"

#include <float.h>

shale_status shale_operator_register(shale_context *context, const shale_operator *descriptor) {
  if (!context) return REFUSE("the context is NULL");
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
  const shale_operator *descriptor;
  isa isa;
  double low, high, tolerance;
  shale_status status;
} gradient_check;

static void run_check(void *argument, int thread, int threads) {
  gradient_check *c = argument;
  c->status = operator_check(c->descriptor, (int)c->isa, c->low, c->high, c->tolerance);
}

static shale_status read_check(pool *pool, const char *text, gradient_check *check) {
  options reader;
  TRY(options_open_text(&reader, pool, text));
  check->low = options_real(&reader, "low", -3, -DBL_MAX, DBL_MAX);
  check->high = options_real(&reader, "high", 3, -DBL_MAX, DBL_MAX);
  check->tolerance = options_real(&reader, "tolerance", 1e-6, 0, 1);
  return options_close(&reader);
}

shale_status shale_operator_check(const shale_context *context, const char *name, const char *options) {
  if (!context || !name) return REFUSE("the context or the operator's name is NULL");
  gradient_check check = {registry_at(&context->registry, registry_find(&context->registry, name)), context->cpu.isa};
  if (!check.descriptor) return registry_refuse(&context->registry, name);
  pool pool = {0};
  check.status = read_check(&pool, options, &check);
  pool_release(&pool);
  if (check.status == SHALE_OK) device_parallel(1, run_check, &check); /* which masks floating-point traps */
  return check.status;
}

const char *shale_operator_name(const shale_context *context, int index) {
  return registry_name(context ? &context->registry : NULL, index);
}

int shale_operator_arity(const shale_context *context, const char *name) {
  return registry_arity(context ? &context->registry : NULL, name);
}
