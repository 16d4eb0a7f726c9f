/* A caller's file, in C or C++, compiled with the caller's flags alone: its operators must be right, and its own code
 * must keep those flags. Prints what is wrong. */
#include <shale/operator.h>

#include <errno.h>
#include <stdio.h>

static inline float square_less(float a, float b) { return a * a - b; }

// clang-format off
SHALE_UNARY(mixed, x < 0 ? shale_exp(x) * x + 1 : shale_tanh(x) / (x + 1), none, g)
SHALE_UNARY(wave, shale_sin(x) + shale_pow(shale_abs(x), x), none, g)
SHALE_BINARY(norm, shale_sqrt(a * a + b * b), none, g, none, g)
SHALE_BINARY(residue, a * a - b, none, g, none, g)
SHALE_BINARY(helped, square_less(a, b), none, g, none, g)
// clang-format on

enum { LONGEST = 16 * 9, POINTS = 300 };

#ifdef __x86_64__
__attribute__((target("fma"))) float own_multiply_add(float a, float b, float c) { return a * b + c; }

static int instruction_sets(void) {
  return __builtin_cpu_supports("avx512vl") ? 3 : __builtin_cpu_supports("avx2") ? 2 : 1;
}
#else
static int instruction_sets(void) { return 1; }
#endif

/* The result at (a, b), or NaN unless it is the same at every place in columns of every length and alignment. */
static float evaluate(const shale_operator *descriptor, int isa, float a, float b) {
  float first[LONGEST + 3], second[LONGEST + 3], results[LONGEST + 3], result = 0;
  for (int i = 0; i < LONGEST + 3; i++) {
    first[i] = a;
    second[i] = b;
  }
  for (int rows = 16; rows <= LONGEST; rows += 16) {
    const int shift = rows / 16 % 4;
    const shale_strip x = {first + shift, 0};
    const shale_tile tile = {rows, 1, {results + shift, 0}, {x, {second + shift, 0}, x, x}};
    descriptor->parts[0].loops[isa][0](&tile);
    if (rows == 16) result = results[shift];
    for (int i = 0; i < rows; i++)
      if (results[shift + i] != result) return NAN;
  }
  return result;
}

static void expect(const shale_operator *descriptor, int isa, float a, float b, double want, double tolerance) {
  const float got = evaluate(descriptor, isa, a, b);
  if (!(fabs(got - want) <= tolerance)) printf("%s(%a) is %a on set %d\n", descriptor->name, a, got, isa);
}

int main(void) {
  for (int isa = 0; isa < instruction_sets(); isa++)
    for (int point = 0; point < POINTS; point++) {
      const float x = (float)(point - 150) / 101 + 0.003F;
      const volatile float square = x * x;
      const double wide = x;
      expect(&mixed_operator, isa, x, 0, x < 0 ? exp(wide) * x + 1 : tanh(wide) / (wide + 1), 1e-6);
      expect(&wave_operator, isa, x, 0, sin(wide) + pow(fabs(wide), wide), 2e-6);
      expect(&norm_operator, isa, x, 2, hypot(wide, 2), 1e-6);
      expect(&residue_operator, isa, x, square, 0, 0); /* a fused multiply-add would leave the rounding error */
      expect(&helped_operator, isa, x, 1, wide * wide - 1, 1e-6);
    }

  const volatile float negative = -1;
  errno = 0;
  const volatile float root = sqrtf(negative);
  if (!isnan(root) || *(volatile int *)&errno != EDOM) printf("the caller's sqrtf no longer sets errno\n");
  return 0;
}
