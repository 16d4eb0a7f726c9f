/* Expressions: their syntax, values, gradients and limits. */
#include "support.h"

#include <float.h>

/* The value at (a, b), and the gradients for g = 1. */
typedef struct {
  double value, gradient[2];
} outcome;

static outcome evaluate(shale_context *context, shale_dtype dtype, const char *text, double a, double b) {
  pool pool = {0};
  double memory[6];
  block x[6];
  for (int n = 0; n < 6; n++) {
    x[n] = column_of(memory + n, dtype, 1);
    put(x[n], 0, n == 0 ? a : n == 1 ? b : 1);
  }
  run_map(context, compiled(&pool, text, 2), x, x + 2);
  run_map(context, differentiated(&pool, text, 2, 3), x, x + 4);
  pool_release(&pool);
  return (outcome){get(x[2], 0, 0), {get(x[4], 0, 0), get(x[5], 0, 0)}};
}

#define COMPARISONS "(a<=b) + 2*(a>=b) + 4*(a==b) + 8*(a!=b) + 16*(a<b) + 32*(a>b)"

TEST(expressions_have_exact_values_and_gradients) {
  static const struct {
    const char *text;
    double a, b;
    outcome want;
  } rows[] = {
      {"-a - b - 8 / 2 / 4 + 5e-1 * (a - -b)", 2, 6, {-5, {-0.5, -0.5}}},
      {" +a\t*\n.5 + 2 * 3. ", 4, 0, {8, {0.5, 0}}},
      {"a + 1 < b * 2", 2, 2, {1, {0, 0}}},
      {COMPARISONS, 1, 2, {25, {0, 0}}},
      {COMPARISONS, 2, 2, {7, {0, 0}}},
      {COMPARISONS, NAN, 2, {8, {0, 0}}},
      {"logical_and(a, b) + 2*logical_or(a, b) + 4*logical_xor(a, b) + 8*logical_not(a)", NAN, 0, {6, {0, 0}}},
      {"a", 3, 4, {3, {1, 0}}},
      {"-$1 * b", 3, 4, {-6, {0, -1.5}}},
      {"a * a * (a * a)", 2, 0, {16, {32, 0}}},
      {"1 / 0 + 1 / -0", 0, 0, {NAN, {0, 0}}},
      {"minimum(a, inf) + maximum(b, -inf)", 1, 2, {3, {1, 1}}},
      {"where(a > 0, a, b)", 2, NAN, {2, {1, 0}}},
      {"where(a, nan, 3 * b)", 0, 2, {6, {0, 3}}},
      {"relu(a)", NAN, 0, {NAN, {1, 0}}},
      {"relu(a) + abs(b)", 0, 0, {0, {0, 0}}},
      {"sign(a)", NAN, 0, {NAN, {0, 0}}},
      {"round(a) + round(b)", 2.5, 3.5, {6, {0, 0}}},
      {"maximum(a, b)", NAN, 1, {NAN, {1, 1}}},
      {"maximum(a, b)", 1, NAN, {NAN, {1, 1}}},
      {"minimum(a, b)", NAN, 1, {NAN, {1, 1}}},
      {"minimum(a, b)", 1, NAN, {NAN, {1, 1}}},
      {"maximum(a, b)", 2, 2, {2, {0.5, 0.5}}},
      {"pow(a, b)", 0, 0, {1, {0, 0}}},
      {"pow(a, b)", 0, 1, {0, {1, 0}}},
      {"fmod(a, b)", -7, 3, {-1, {1, 2}}},
      {"safe_div(a, b) + safe_reciprocal(b)", NAN, 0, {0, {0, 0}}},
      {"leaky_relu(a, b)", -2, 0.25, {-0.5, {0.25, -2}}},
      {"softplus(a) + log_sigmoid(b)", 1e4, -3e4, {-2e4, {1, 1}}},
      {"gelu(a) + gelu_tanh(a) + silu(a) + gelu(b) + gelu_tanh(b) + silu(b)", 1e4, -1e4, {3e4, {3, 0}}},
      {"bce(a, 1) + bce(0, 0)", 1, 0, {0, {0, 0}}},
      {"bce(0, 1) + bce_with_logits(a, b)", -1000, 1, {1100, {-1, 1000}}},
  };
  for (int dtype = SHALE_F32; dtype <= SHALE_F64; dtype++)
    for (int i = 0; i < COUNT(rows); i++) {
      outcome got = evaluate(context, dtype, rows[i].text, rows[i].a, rows[i].b), want = rows[i].want;
      if (!same(got.value, want.value) || !same(got.gradient[0], want.gradient[0]) ||
          !same(got.gradient[1], want.gradient[1]))
        test_fail(__FILE__, __LINE__, "%s gives %g, with gradients %g and %g", rows[i].text, got.value, got.gradient[0],
                  got.gradient[1]);
    }
}

TEST(gelu_and_its_gradient_hold_in_the_tails) {
  for (int step = -640; step <= 640; step++) {
    const long double x = step / 16.0L, cdf = erfcl(-x / sqrtl(2)) / 2, pdf = expl(-x * x / 2) / sqrtl(2 * acosl(-1));
    for (int dtype = SHALE_F32; dtype <= SHALE_F64; dtype++) {
      const long double rounding = dtype == SHALE_F32 ? FLT_EPSILON : DBL_EPSILON;
      const long double flushed = 1000 * (dtype == SHALE_F32 ? FLT_MIN : DBL_MIN);
      const outcome got = evaluate(context, dtype, "gelu(a)", (double)x, 0);
      CHECK(fabsl(got.value - x * cdf) <= 2 * rounding * fabsl(x));
      CHECK(fabsl(got.value - x * cdf) <= 0.02L * fabsl(x * cdf) + flushed);
      CHECK(fabsl(got.gradient[0] - (cdf + x * pdf)) <= 2 * rounding);
    }
  }
}

TEST(activations_match_their_definitions) {
  uint64_t seed = 1;
  for (int trial = 0; trial < 100; trial++) {
    long double x = (float)(12 * test_uniform(&seed) - 6), t = (float)test_uniform(&seed), p = 1 / (1 + expl(-x));
    const struct {
      const char *text;
      long double want;
    } rows[] = {
        {"gelu(a)", x * erfcl(-x / sqrtl(2)) / 2},
        {"gelu_tanh(a)", x / 2 * (1 + tanhl(sqrtl(2 / acosl(-1)) * (x + 0.044715L * x * x * x)))},
        {"selu(a)", 1.05070098735548049342L * (x > 0 ? x : 1.67326324235437728482L * expm1l(x))},
        {"silu(a)", x * p},
        {"log_sigmoid(a)", logl(p)},
        {"softsign(a)", x / (1 + fabsl(x))},
        {"elu(a, b)", x > 0 ? x : t * expm1l(x)},
        {"bce(b, 0.25)", -0.25L * logl(t) - 0.75L * log1pl(-t)},
        {"bce_with_logits(a, b)", t * log1pl(expl(-x)) + (1 - t) * log1pl(expl(x))},
    };
    for (int i = 0; i < COUNT(rows); i++) {
      CHECK_NEAR(evaluate(context, SHALE_F32, rows[i].text, (double)x, (double)t).value, rows[i].want, 6e-7);
      CHECK_NEAR(evaluate(context, SHALE_F64, rows[i].text, (double)x, (double)t).value, rows[i].want, 1.2e-15);
    }
  }
}

static const char *random_expression(pool *pool, uint64_t *seed, int depth) {
  static const char *const leaves[] = {"a", "b", "a", "b", "0.75"};
  static const char *const forms[] = {"(%s + %s)",
                                      "(%s - %s)",
                                      "(%s * %s)",
                                      "tanh(%s) / (2 + sin(%s))",
                                      "where(a > b, %s, %s)",
                                      "sigmoid(%s * gelu(%s))"};
  if (depth == 0) return leaves[test_below(seed, COUNT(leaves))];
  const char *first = random_expression(pool, seed, depth - 1);
  const char *second = test_below(seed, 4) ? random_expression(pool, seed, (int)test_below(seed, depth)) : first;
  return pool_format(pool, forms[test_below(seed, COUNT(forms))], first, second);
}

TEST(gradients_of_random_expressions_match_finite_differences) {
  uint64_t seed = 2;
  for (int trial = 0; trial < 200; trial++) {
    pool pool = {0};
    const char *text = random_expression(&pool, &seed, 1 + trial % 4);
    double a = test_uniform(&seed) - 0.5, b = a + (trial % 3 ? 0.3 : -0.4), step = 1e-6;
    outcome got = evaluate(context, SHALE_F64, text, a, b);
    for (int k = 0; k < 2; k++) {
      double above = evaluate(context, SHALE_F64, text, a + (1 - k) * step, b + k * step).value;
      double below = evaluate(context, SHALE_F64, text, a - (1 - k) * step, b - k * step).value;
      CHECK_NEAR(got.gradient[k], (above - below) / (2 * step), 1e-7);
    }
    pool_release(&pool);
  }
}

TEST(programs_read_and_compute_no_more_than_they_need) {
  pool pool = {0};
  CHECK(compiled(&pool, "c + a", 4)->used == 5);
  CHECK(compiled(&pool, "exp(a * b) + exp(a * b)", 2)->instruction_count == 3);
  CHECK(compiled(&pool, "exp(sin(cos(tan(abs(a)))))", 1)->places == 3);
  static const char *const from_result[] = {"relu(a)", "tanh(a)", "sigmoid(a)", "exp(a)", "selu(a)", "tanh(a + 1)"};
  for (int i = 0; i < COUNT(from_result); i++) CHECK(differentiated(&pool, from_result[i], 1, 1)->used == 6);
  CHECK(differentiated(&pool, "a + b", 2, 3)->used == 8);
  CHECK(differentiated(&pool, "a * b", 2, 1)->used == 10);
  CHECK(differentiated(&pool, "a > b", 2, 3)->used == 0);
  CHECK(program_is(compiled(&pool, " relu((a))", 1), OPERATOR_relu, 0));
  CHECK(program_is(differentiated(&pool, "relu(a)", 1, 1), OPERATOR_relu, 1));
  CHECK(!program_is(compiled(&pool, "relu(-a)", 1), OPERATOR_relu, 0));
  CHECK(!program_is(compiled(&pool, "relu(1)", 1), OPERATOR_relu, 0));
  pool_release(&pool);
}

TEST(syntax_errors_point_at_their_column) {
  static const char *const rows[][2] = {
      {"", "column 1: expected a number"},
      {"a + * b", "'a + * b', column 5: expected a number, an input, an operator's name or '(', found '*'"},
      {"(a + b", "column 7: expected ')', but the expression ends"},
      {"a b", "column 3: expected one of"},
      {"2a", "column 2: expected one of"},
      {"1 + sigmod(a)", "column 5: unknown operator 'sigmod'; did you mean 'sigmoid'?"},
      {"exp a", "column 5: expected '('"},
      {"exp(a, b)", "'exp' takes 1 operand, not 2"},
      {"where(a, b)", "'where' takes 3 operands, not 2"},
      {"pow(a; b)", "column 6: expected ',' or ')'"},
      {"a + c", "column 5: 'c' is not an input: the 2 inputs are a to b"},
      {"a < b < 1", "column 7: comparisons do not chain"},
      {"a ** 2", "a power is pow(x, y)"},
      {"a = b", "equality is =="},
      {"a \xC3\x97 b", "found '\xC3\x97'"},
      {"1e999", "too large"},
      {".", "expected a number, found '.'"},
      {"$0", "found '$'"},
  };
  pool pool = {0};
  const program *p = NULL;
  for (int i = 0; i < COUNT(rows); i++)
    CHECK_REFUSED(program_compile_public(&pool, NULL, rows[i][0], 2, &p), rows[i][1]);
  CHECK_REFUSED(program_compile(&pool, NULL, "$4", 0, &p), "found '$'");
  CHECK_REFUSED(program_compile(&pool, NULL, "a", PROGRAM_INPUT_LIMIT + 1, &p), "0 to 26 inputs");
  pool_release(&pool);
}

TEST(limits_on_depth_and_length_are_exact) {
  pool pool = {0};
  const program *p = NULL;
  char text[PROGRAM_TEXT_LIMIT + 2] = {0};
  memset(text, '-', PROGRAM_DEPTH_LIMIT);
  text[PROGRAM_DEPTH_LIMIT] = 'a';
  CHECK(evaluate(context, SHALE_F64, text, 3, 0).value == 3);
  memset(text, '(', PROGRAM_TEXT_LIMIT);
  CHECK_REFUSED(program_compile(&pool, NULL, text, 1, &p), "column 102: nested more than 100 deep");
  for (int i = 0; i < PROGRAM_TEXT_LIMIT; i++) text[i] = i % 2 ? 'a' : '+';
  CHECK(evaluate(context, SHALE_F64, text, 1, 0).gradient[0] == PROGRAM_TEXT_LIMIT / 2.0);
  text[PROGRAM_TEXT_LIMIT] = ' ';
  CHECK_REFUSED(program_compile(&pool, NULL, text, 1, &p), "the limit is 4096");
  pool_release(&pool);
}
