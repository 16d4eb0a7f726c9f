/* Initial weights. */
#include "layers/initializer.h"

#include <math.h>

/* One with a `gain` draws with the variance gain^2 * numerator / fan. */
typedef struct scheme {
  const char *name;
  initializer (*read)(const struct scheme *scheme, options *reader, double fan);
  double value, numerator;
  bool both_fans;
} scheme;

static initializer read_fixed(const scheme *scheme, options *reader, double fan) {
  return initializer_constant(scheme->value);
}

static initializer read_constant(const scheme *scheme, options *reader, double fan) {
  options_require(reader, "value");
  return initializer_constant(options_real(reader, "value", 0, -INFINITY, INFINITY));
}

static initializer read_uniform(const scheme *scheme, options *reader, double fan) {
  const double low = options_real(reader, "low", 0, -INFINITY, INFINITY);
  if (low >= 1) options_require(reader, "high");
  return (initializer){.kind = INITIAL_UNIFORM, .first = low, .second = options_real(reader, "high", 1, low, INFINITY)};
}

static initializer read_normal(const scheme *scheme, options *reader, double fan) {
  const double mean = options_real(reader, "mean", 0, -INFINITY, INFINITY);
  return (initializer){.kind = INITIAL_NORMAL, .first = mean, .second = options_real(reader, "std", 1, 0, INFINITY)};
}

static initializer read_scaled_normal(const scheme *scheme, options *reader, double fan) {
  const double gain = options_real(reader, "gain", 1, 0, INFINITY);
  return (initializer){.kind = INITIAL_NORMAL, .second = gain * sqrt(scheme->numerator / fan)};
}

static initializer read_scaled_uniform(const scheme *scheme, options *reader, double fan) {
  return initializer_within(sqrt(3) * read_scaled_normal(scheme, reader, fan).second);
}

static const scheme schemes[] = {
    {.name = "zeros", .read = read_fixed, .value = 0},
    {.name = "ones", .read = read_fixed, .value = 1},
    {.name = "constant", .read = read_constant},
    {.name = "uniform", .read = read_uniform},
    {.name = "normal", .read = read_normal},
    {.name = "glorot_uniform", .read = read_scaled_uniform, .numerator = 2, .both_fans = true},
    {.name = "glorot_normal", .read = read_scaled_normal, .numerator = 2, .both_fans = true},
    {.name = "he_uniform", .read = read_scaled_uniform, .numerator = 2},
    {.name = "he_normal", .read = read_scaled_normal, .numerator = 2},
    {.name = "lecun_uniform", .read = read_scaled_uniform, .numerator = 1},
    {.name = "lecun_normal", .read = read_scaled_normal, .numerator = 1},
};

shale_status initializer_read(const option *node, int64_t fan_in, int64_t fan_out, initializer *result) {
  options reader;
  options_open(&reader, node);
  options_require(&reader, "type");
  const scheme *chosen = OPTIONS_ROW(&reader, "type", "zeros", schemes);
  *result = chosen->read(chosen, &reader, (double)(chosen->both_fans ? fan_in + fan_out : fan_in));
  return options_close(&reader);
}

void initializer_record(plan *plan, initializer initializer, uint64_t key, const matrix *weight) {
  if (initializer.kind == INITIAL_CONSTANT)
    plan_fill(plan, weight->local, initializer.first);
  else
    plan_random_fill(plan, weight, initializer.kind == INITIAL_NORMAL ? RANDOM_NORMAL : RANDOM_UNIFORM, key,
                     initializer.first, initializer.second);
}
