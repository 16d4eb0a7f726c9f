/* Each optimizer's steps on one weight, against its rule in long double. */
#include "support/models.h"

typedef struct {
  long double weight, first, second;
  int step; /* from 1 */
} state;

/* A rule returns the direction, which the rate 0.1 scales. */
typedef long double rule_function(state *s, long double g);

static long double sgd(state *s, long double g) { return g + 0.5L * s->weight; }

static long double dampened(state *s, long double g) {
  return s->first = s->step == 1 ? g : 0.5L * s->first + 0.75L * g;
}

static long double nesterov(state *s, long double g) {
  s->first = 0.5L * s->first + g;
  return g + 0.5L * s->first;
}

static long double adam(state *s, long double g) {
  s->first = 0.5L * s->first + 0.5L * g;
  s->second = 0.75L * s->second + 0.25L * g * g;
  return s->first / (1 - powl(0.5L, s->step)) / (sqrtl(s->second / (1 - powl(0.75L, s->step))) + 0.125L);
}

static long double adamw(state *s, long double g) { return adam(s, g) + 0.5L * s->weight; }

static long double rmsprop(state *s, long double g) {
  s->second = 0.75L * s->second + 0.25L * g * g;
  return g / (sqrtl(s->second) + 0.125L);
}

static long double rmsprop_with_momentum(state *s, long double g) { return s->first = 0.5L * s->first + rmsprop(s, g); }

static long double adagrad(state *s, long double g) {
  s->second += g * g;
  return g / (sqrtl(s->second) + 0.125L) / (1 + 0.5L * (s->step - 1));
}

static void check_steps(shale_context *context, const char *keys, rule_function *rule) {
  char options[160];
  snprintf(options, sizeof options, "optimizer: {lr: 0.1, type: %s}", keys);
  shale_model *model =
      model_from(context, "dtype: float64", 1, LAYERS("type: dense, units: 1, bias: false, init: ones"));
  shale_trainer *trainer = trainer_for(model, options);
  shale_matrix *x = matrix_from(context, 1, 1, (double[]){1}), *g = normal_matrix(context, 1, 1, 0);
  for (state s = {.weight = 1, .step = 1}; s.step <= 5; s.step++) {
    CHECK_OK(shale_matrix_fill_normal(g, 0, 1, s.step));
    CHECK_OK(shale_trainer_forward(trainer, NULL, &x, NULL, NULL));
    CHECK_OK(shale_trainer_backward(trainer, &g));
    CHECK_OK(shale_trainer_update(trainer));
    const long double direction = rule(&s, entry_of(g, 0, 0));
    s.weight -= 0.1L * direction;
    test_near(__FILE__, __LINE__, keys, entry_of(weight_of(model, "0.weight"), 0, 0), s.weight, 1e-14);
  }
  shale_trainer_destroy(trainer);
  shale_model_destroy(model);
  DESTROY(x, g);
}

TEST(optimizers_follow_their_rules) {
  check_steps(context, "sgd, weight_decay: 0.5", sgd);
  check_steps(context, "sgd, momentum: 0.5, dampening: 0.25", dampened);
  check_steps(context, "sgd, momentum: 0.5, nesterov: true", nesterov);
  check_steps(context, "adam, betas: [0.5, 0.75], eps: 0.125", adam);
  check_steps(context, "adamw, betas: [0.5, 0.75], eps: 0.125, weight_decay: 0.5", adamw);
  check_steps(context, "rmsprop, alpha: 0.75, eps: 0.125", rmsprop);
  check_steps(context, "rmsprop, alpha: 0.75, eps: 0.125, momentum: 0.5", rmsprop_with_momentum);
  check_steps(context, "adagrad, lr_decay: 0.5, eps: 0.125", adagrad);
}
