/* Initial weights. */
#include "layers/initializer.h"

#include <math.h>

enum { ZEROS, ONES, CONSTANT, UNIFORM, NORMAL, GLOROT, HE = GLOROT + 2, LECUN = HE + 2 };

shale_status initializer_read(const option *node, int64_t fan_in, int64_t fan_out, initializer *result) {
  options reader;
  options_open(&reader, node);
  options_require(&reader, "type");
  int type = options_choice(&reader, "type", ZEROS,
                            "zeros|ones|constant|uniform|normal|glorot_uniform|glorot_normal|he_uniform|he_normal|"
                            "lecun_uniform|lecun_normal");
  if (type <= ONES) {
    *result = initializer_constant(type == ONES);
  } else if (type == CONSTANT) {
    options_require(&reader, "value");
    *result = initializer_constant(options_real(&reader, "value", 0, -INFINITY, INFINITY));
  } else if (type == UNIFORM) {
    double low = options_real(&reader, "low", 0, -INFINITY, INFINITY);
    if (low >= 1) options_require(&reader, "high");
    *result = (initializer){INITIAL_UNIFORM, low, options_real(&reader, "high", 1, low, INFINITY)};
  } else if (type == NORMAL) {
    double mean = options_real(&reader, "mean", 0, -INFINITY, INFINITY);
    *result = (initializer){INITIAL_NORMAL, mean, options_real(&reader, "std", 1, 0, INFINITY)};
  } else {
    double variance = type >= LECUN ? 1 / (double)fan_in : 2 / (double)(type >= HE ? fan_in : fan_in + fan_out);
    double deviation = options_real(&reader, "gain", 1, 0, INFINITY) * sqrt(variance);
    *result =
        (type - GLOROT) % 2 ? (initializer){INITIAL_NORMAL, 0, deviation} : initializer_within(sqrt(3) * deviation);
  }
  return options_close(&reader);
}

void initializer_record(plan *plan, initializer initializer, uint64_t key, const matrix *weight) {
  if (initializer.kind == INITIAL_CONSTANT)
    plan_fill(plan, weight->local, initializer.first);
  else
    plan_random_fill(plan, weight, initializer.kind == INITIAL_NORMAL ? RANDOM_NORMAL : RANDOM_UNIFORM, key,
                     initializer.first, initializer.second);
}
