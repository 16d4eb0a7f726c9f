/* Records a loop as one step, whose size does not depend on its turns. */
#include "plan/place.h"

/* The steps of one turn, apart from the plan's. */
static const step *record_turn(plan *plan, void (*record)(struct plan *, const void *, int64_t), const void *argument,
                               int64_t turn) {
  step *first = plan->first, *last = plan->last;
  plan->first = plan->last = NULL;
  record(plan, argument, turn);
  const step *steps = plan->first;
  plan->first = first;
  plan->last = last;
  return steps;
}

void plan_loop(plan *plan, int64_t turns, void (*record)(struct plan *plan, const void *argument, int64_t turn),
               const void *argument) {
  const step *first = record_turn(plan, record, argument, 0), *second = record_turn(plan, record, argument, 1);
  int count = 0;
  for (const step *s = first; s; s = s->next) count++;
  kernel *body = POOL_NEW(&plan->pool, kernel, count);
  block *operands = POOL_NEW(&plan->pool, block, (int64_t)count * LOOP_OPERANDS);
  int64_t *advances = POOL_NEW(&plan->pool, int64_t, (int64_t)count * LOOP_OPERANDS);
  if (!plan_check(plan, SHALE_OK) || !first) return;

  kernel loop = {.kind = KERNEL_LOOP,
                 .in = operands,
                 .outputs = 1,
                 .out = first->kernel.out,
                 .loop = {.turns = turns, .body = body, .advances = advances}};
  for (; first && second; first = first->next, second = second->next) {
    body[loop.loop.count++] = first->kernel;
    loop.loop.cost += (double)turns * kernel_cost(&first->kernel);
    for (int i = 0; i < operand_count(&first->kernel); i++, loop.inputs++) {
      operands[loop.inputs] = *operand(&first->kernel, i);
      advances[loop.inputs] = (int64_t)(operand(&second->kernel, i)->address - operands[loop.inputs].address);
    }
  }
  plan_kernel(plan, loop);
}
