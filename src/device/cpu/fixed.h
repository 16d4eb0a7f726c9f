/* The terms of a fixed-point product, for templates.
 *
 * Packing scales the operands so that no term passes `unit`. A sum starts at 1.5 x 2^23 (or 2^52), where reals are one
 * apart, so each multiply-add adds its term rounded to a whole number. Only a tie could round by what the sum holds
 * already, and there is none: A's entries get their last bit set, which gives a term more digits than a tie has. */
#ifndef DEVICE_CPU_FIXED_H
#define DEVICE_CPU_FIXED_H

#include "device/cpu/template.h"

static const real START = REAL_BITS == 32 ? 0x1.8p23 : 0x1.8p52;

#if REAL_BITS == 32
typedef int32_t __attribute__((may_alias)) whole;
#else
typedef int64_t __attribute__((may_alias)) whole;
#endif

/* 0 where the largest is 0, infinite or NaN, since NaN is below nothing; scaling back makes up for the last two. */
ALWAYS_INLINE vector fraction_of(vector x, vector largest) {
  const vector fraction = x / largest;
  return (vector)((vector_bits)fraction & (vector_bits)(fraction < 2));
}

ALWAYS_INLINE vector made_odd(vector x) { return (vector)((vector_bits)x | ((vector_bits)(x != 0) & 1)); }

ALWAYS_INLINE vector add_term(vector a, vector b, vector sum) {
#if defined(__FMA__) || defined(__aarch64__)
  return vector_multiply_add(a, b, sum);
#else
  return made_odd(a * b) + sum;
#endif
}

#endif
