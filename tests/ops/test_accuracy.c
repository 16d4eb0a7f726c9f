/* Sweeps the primitives against long double. With SHALE_TEST_SWEEP=N, it takes N points and prints the table. */
#include "support.h"

#include <float.h>
#include <stdio.h>
#include <stdlib.h>

/* Newton's method on log erfc, which is concave, so it converges from any start; near 0, on erf. */
static long double inverse_erf(long double x) {
  long double t = fabsl(x);
  if (!(t < 1)) return t == 1 ? x * INFINITY : NAN;
  long double y = t <= 0.5L ? t : sqrtl(-logl(1 - t));
  for (int step = 0; step < 8; step++) {
    long double residual = t <= 0.5L ? erfl(y) - t : logl((1 - t) / erfcl(y)) * erfcl(y);
    y -= residual * expl(y * y) * sqrtl(acosl(-1)) / 2;
  }
  return copysignl(y, x);
}

static long double inverse_root(long double x) { return 1 / sqrtl(x); }
static long double logistic(long double x) { return 1 / (1 + expl(-x)); }
static long double soft_plus(long double x) { return fmaxl(x, 0) + log1pl(expl(-fabsl(x))); }

static const struct primitive {
  const char *name;
  long double (*unary)(long double), (*binary)(long double, long double);
} primitives[] = {{"sqrt", sqrtl},       {"rsqrt", inverse_root}, {"exp", expl},           {"expm1", expm1l},
                  {"log", logl},         {"log1p", log1pl},       {"sin", sinl},           {"cos", cosl},
                  {"tan", tanl},         {"asin", asinl},         {"acos", acosl},         {"atan", atanl},
                  {"sinh", sinhl},       {"cosh", coshl},         {"tanh", tanhl},         {"asinh", asinhl},
                  {"acosh", acoshl},     {"atanh", atanhl},       {"erf", erfl},           {"erfinv", inverse_erf},
                  {"sigmoid", logistic}, {"softplus", soft_plus}, {"round", rintl},        {"floor", floorl},
                  {"ceil", ceill},       {"pow", NULL, powl},     {"atan2", NULL, atan2l}, {"fmod", NULL, fmodl}};

/* In turn: special values, any exponent, near 1, near where exp overflows or underflows, and everyday sizes. */
static double draw(uint64_t *seed, int turn, bool single) {
  static const double special[] = {0, 1, 0.5, 2, 2.5, INFINITY, NAN, FLT_MAX, DBL_MAX, FLT_TRUE_MIN, DBL_TRUE_MIN};
  double sign = test_below(seed, 2) ? 1 : -1, u = test_uniform(seed);
  if (turn < 100) return sign * special[test_below(seed, COUNT(special))];
  switch (turn % 8) {
  case 0: return sign * ldexp(1 + u, (int)(single ? test_below(seed, 278) - 150 : test_below(seed, 2099) - 1075));
  case 1: return sign * (1 + ldexp(u - 0.5, (int)-test_below(seed, single ? 24 : 53)));
  case 2: return sign * (single ? 85 + 20 * u : 705 + 42 * u);
  default: return sign * ldexp(1 + u, (int)test_below(seed, 12) - 7);
  }
}

/* Infinite where a NaN, an infinity or the sign of a zero is wrong. */
static double ulp_error(double got, long double want, bool single) {
  double rounded = single ? (float)want : (double)want;
  if (!isfinite(rounded) || !isfinite(got)) return same(got, rounded) ? 0 : INFINITY;
  if (want == 0) return got == 0 && !signbit(got) == !signbit(want) ? 0 : INFINITY;
  int exponent = MAX(ilogbl(want), single ? FLT_MIN_EXP - 1 : DBL_MIN_EXP - 1);
  return (double)ldexpl(fabsl(got - want), (single ? FLT_MANT_DIG : DBL_MANT_DIG) - 1 - exponent);
}

static double sweep(shale_context *context, const struct primitive *f, shale_dtype dtype, int64_t points) {
  enum { BATCH = 2048 };
  double memory[3][BATCH], worst = 0;
  pool pool = {0};
  const char *text = pool_format(&pool, f->unary ? "%s(a)" : "%s(a, b)", f->name);
  const program *p = compiled(&pool, text, 2);
  block x[3];
  for (int k = 0; k < 3; k++) x[k] = column_of(memory[k], dtype, BATCH);
  uint64_t seed = 1;
  for (int64_t done = 0; done < points; done += BATCH) {
    for (int i = 0; i < BATCH; i++)
      for (int k = 0; k < 2; k++) put(x[k], i, draw(&seed, i, dtype == SHALE_F32));
    run_map(context, p, x, x + 2);
    for (int i = 0; i < BATCH; i++) {
      double a = get(x[0], i, 0), b = get(x[1], i, 0), got = get(x[2], i, 0);
      double error = ulp_error(got, f->unary ? f->unary(a) : f->binary(a, b), dtype == SHALE_F32);
      if (!(error <= 4))
        test_fail(__FILE__, __LINE__, "%s in %s at %.17g, %.17g: %.17g is %g ULP out", text, dtype_name(dtype), a, b,
                  got, error);
      worst = MAX(worst, error);
    }
  }
  pool_release(&pool);
  return worst;
}

TEST(primitives_are_within_four_ulp) {
  const char *asked = getenv("SHALE_TEST_SWEEP");
  int64_t points = asked ? strtoll(asked, NULL, 10) : 8192;
  for (int i = shale_context_rank(context); i < COUNT(primitives); i += shale_context_ranks(context)) {
    double single = sweep(context, &primitives[i], SHALE_F32, points);
    double twice = sweep(context, &primitives[i], SHALE_F64, points);
    if (asked) printf("| %s | %.2f | %.2f |\n", primitives[i].name, single, twice);
  }
}
