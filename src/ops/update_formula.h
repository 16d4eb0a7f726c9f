/* One entry's optimizer step, as PyTorch defines it. Include it once for each type `real`, on the host or the GPU. */
#include "base/philox.h"
#include "ops/update.h"

#include <float.h>
#include <math.h>

typedef struct {
  real gradient, coupled_decay, kept, step, correction, first_decay, first_gain, second_decay, second_gain, epsilon;
  real nesterov;
} update_terms;

HOST_AND_DEVICE update_terms update_prepare(const update_rule *rule, const real *factors) {
  update_terms t;
  t.gradient = factors[FACTOR_GRADIENT];
  t.coupled_decay = rule->decoupled ? 0 : (real)rule->weight_decay;
  t.kept = rule->decoupled ? 1 - factors[FACTOR_RATE] * (real)rule->weight_decay : 1;
  t.step = factors[FACTOR_STEP];
  t.correction = factors[FACTOR_CORRECTION];
  t.first_decay = (real)rule->first_decay;
  t.first_gain = (real)(1 - rule->first_decay);
  t.second_decay = (real)rule->second_decay;
  t.second_gain = (real)(1 - rule->second_decay);
  t.epsilon =
      (real)fmax(rule->epsilon, sizeof(real) == 4 ? FLT_MIN : DBL_MIN); /* a gradient of 0 must not give 0 / 0 */
  t.nesterov = rule->nesterov;
  return t;
}

HOST_AND_DEVICE real update_root(real x) { return sizeof(real) == 4 ? (real)sqrtf((float)x) : (real)sqrt((double)x); }

HOST_AND_DEVICE real update_size(real x) { return sizeof(real) == 4 ? (real)fabsf((float)x) : (real)fabs((double)x); }

/* a b + c, in one instruction where there is one: the step is bound by its arithmetic. */
HOST_AND_DEVICE real update_fused(real a, real b, real c) {
#if defined(__FMA__) || defined(__aarch64__) || defined(__cplusplus) /* the last is the GPU's code */
  return sizeof(real) == 4 ? (real)fmaf((float)a, (float)b, (float)c) : (real)fma((double)a, (double)b, (double)c);
#else
  return a * b + c;
#endif
}

/* A dead unit's moments decay for ever. They are dropped before they turn denormal, which many CPUs are slow at. */
HOST_AND_DEVICE real update_settle(real x) {
  return update_size(x) < (real)(sizeof(real) == 4 ? 1e-33 : 1e-300) ? 0 : x;
}

/* Returns the new weight, or the old one if the new would overflow. A rule touches only the moments that it has. */
HOST_AND_DEVICE real update_entry(update_kind kind, const update_terms *t, real weight, real gradient, real *first,
                                  real *second) {
  real g = update_fused(gradient, t->gradient, t->coupled_decay * weight), direction = g, square = 0;
  switch (kind) {
  case UPDATE_SGD: break;
  case UPDATE_MOMENTUM:
    *first = update_settle(t->first_decay * *first + t->correction * g);
    direction = t->nesterov != 0 ? g + t->first_decay * *first : *first;
    break;
  case UPDATE_ADAM:
    direction = update_settle(update_fused(t->first_gain, g, t->first_decay * *first));
    square = update_settle(update_fused(t->second_gain * g, g, t->second_decay * *second));
    *first = direction;
    *second = square;
    direction /= update_fused(update_root(square), t->correction, t->epsilon);
    break;
  case UPDATE_RMSPROP:
  case UPDATE_RMSPROP_MOMENTUM:
    *first = update_settle(t->second_decay * *first + t->second_gain * g * g);
    direction = g / (update_root(*first) + t->epsilon);
    if (kind == UPDATE_RMSPROP_MOMENTUM) direction = *second = update_settle(t->first_decay * *second + direction);
    break;
  case UPDATE_ADAGRAD:
    *first += g * g;
    direction = g / (update_root(*first) + t->epsilon);
    break;
  }
  real moved = update_fused(-t->step, direction, weight * t->kept);
  return update_size(moved) < (real)INFINITY ? moved : weight;
}
