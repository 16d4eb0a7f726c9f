/* A caller's own operators, and the gradient check. */
#include "support.h"

// clang-format off
SHALE_UNARY(cube, x * x * x, x, 3 * g * x * x)
SHALE_UNARY(forgetful, shale_exp(x), y, y)
SHALE_BINARY(lopsided, a * b, b, g * b, none, g)
// clang-format on

TEST(every_built_in_gradient_matches_finite_differences) {
  for (int i = 0; i < OPERATOR_where; i++)
    CHECK_OK(shale_operator_check(context, shale_operator_name(context, i), NULL));
}

TEST(a_registered_operator_works_in_expressions) {
  CHECK(shale_operator_arity(context, "cube") == 0);
  CHECK_OK(shale_operator_register(context, &cube_operator));
  CHECK_OK(shale_operator_register(context, &cube_operator));
  CHECK(shale_operator_arity(context, "cube") == 1);
  CHECK(!strcmp(shale_operator_name(context, OPERATOR_REGISTERED), "cube"));
  CHECK(!shale_operator_name(context, OPERATOR_REGISTERED + 1) && !shale_operator_name(context, -1));
  CHECK_OK(shale_operator_check(context, "cube", "low: -100, high: 100"));

  pool pool = {0};
  const program *forward = NULL, *backward = NULL;
  CHECK_OK(program_compile(&pool, &context->registry, "cube(a + 1)", 1, &forward));
  CHECK_OK(program_differentiate(&pool, forward, 1, &backward));
  float values[4] = {1, 0, 0.5F, 0};
  block x[4];
  for (int n = 0; n < 4; n++) x[n] = column_of(values + n, SHALE_F32, 1);
  run_map(context, forward, x, x + 1);
  run_map(context, backward, x, x + 3);
  CHECK(values[1] == 8 && values[3] == 6);
  CHECK_OK(program_compile(&pool, &context->registry, "cube(a)", 1, &forward));
  CHECK_REFUSED(program_check_dtype(forward, SHALE_I32), "'cube' is not defined on int32");
  CHECK_REFUSED(program_compile(&pool, &context->registry, "cuube(a)", 1, &forward), "did you mean 'cube'");
  pool_release(&pool);
}

TEST(the_check_finds_wrong_gradients) {
  CHECK_OK(shale_operator_register(context, &forgetful_operator));
  CHECK_OK(shale_operator_register(context, &lopsided_operator));
  CHECK_REFUSED(shale_operator_check(context, "forgetful", NULL), "the gradient of 'forgetful', y, is");
  CHECK_REFUSED(shale_operator_check(context, "lopsided", NULL), "the gradient of 'lopsided' for b");
  CHECK_REFUSED(shale_operator_check(context, "log", "high: -1"), "give its domain");
  CHECK_REFUSED(shale_operator_check(context, "log", "low: 3"), "must be below");
  CHECK_REFUSED(shale_operator_check(context, "log", "lo: 3"), "'lo'");
  CHECK_REFUSED(shale_operator_check(context, "logg", NULL), "unknown operator");
}

TEST(bad_descriptors_are_refused_on_every_rank) {
  shale_operator copy = cube_operator;
  copy.name = "exp";
  CHECK_REFUSED(shale_operator_register(context, &copy), "already an operator 'exp'");
  copy.name = "b";
  CHECK_REFUSED(shale_operator_register(context, &copy), "cannot name an operator");
  copy.name = "third_power";
  copy.size -= shale_context_rank(context) == 0;
  CHECK_REFUSED(shale_operator_register(context, &copy), "not made by");
  CHECK(shale_operator_arity(context, "third_power") == 0);
  CHECK_REFUSED(shale_operator_register(context, NULL), "NULL");
}
