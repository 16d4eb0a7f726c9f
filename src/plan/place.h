/* What the two halves of compiling share. */
#ifndef PLAN_PLACE_H
#define PLAN_PLACE_H

#include "plan/plan.h"

static inline int operand_count(const kernel *k) { return k->inputs + k->outputs; }

static inline block *operand(const kernel *k, int i) { return i < k->inputs ? &k->in[i] : &k->out[i - k->inputs]; }

/* The buffer whose memory this one uses. */
static inline int root_of(const plan *plan, int buffer) {
  while (plan->buffers[buffer].alias) buffer = plan->buffers[buffer].alias;
  return buffer;
}

/* Gives each buffer its offset, from its size and its lifetime, and sets the plan's `bytes`. */
void place_buffers(plan *plan);

#endif
