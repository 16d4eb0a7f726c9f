/* The functions of maths.h, which includes this file once for float and once for double. None branches.
 * The polynomials are minimax fits, weighted for the relative error of the function that they serve. */

#if SHALE_SINGLE
#define SHALE_REAL float
#define SHALE_BITS uint32_t
#define SHALE_SUFFIX f32
#define SHALE_PICK(single, twice) single
#define SHALE_LIBM(name) name##f
#define SHALE_LIBM_TEXT(name) #name "f"
#else
#define SHALE_REAL double
#define SHALE_BITS uint64_t
#define SHALE_SUFFIX f64
#define SHALE_PICK(single, twice) twice
#define SHALE_LIBM(name) name
#define SHALE_LIBM_TEXT(name) #name
#endif

#define SHALE_MANTISSA SHALE_PICK(23, 52)
#define SHALE_BIAS SHALE_PICK(127, 1023)
#define SHALE_UNIT SHALE_PICK(8388608.0F, 4503599627370496.0) /* 2^MANTISSA, where neighbours are 1 apart */
#define SHALE_LN2 ((SHALE_REAL)0.69314718055994531)
#define SHALE_LN2_HIGH SHALE_PICK(0.693145751953125F, 0.6931471803691238) /* its product with an exponent is exact */
#define SHALE_LN2_LOW SHALE_PICK(1.42860677e-6F, 1.9082149292705877e-10)

// clang-format off
#define SHALE_DEFINE(name, ...) SHALE_INLINE SHALE_REAL SHALE_INSTANCE(name)(__VA_ARGS__, int shale_fused SHALE_UNUSED)
#define SHALE_USE(name, ...) SHALE_INSTANCE(name)(__VA_ARGS__, shale_fused)
#define SHALE_FMA(a, b, c) SHALE_USE(shale_fma, a, b, c)

/* The C library's functions. Where glibc has vector versions (libmvec), gcc is told of them under another name. */
#define SHALE_PLAIN1(name, function) SHALE_DEFINE(shale_##name, SHALE_REAL x) { return SHALE_LIBM(function)(x); }
#define SHALE_PLAIN2(name, function) SHALE_DEFINE(shale_##name, SHALE_REAL a, SHALE_REAL b) { return SHALE_LIBM(function)(a, b); }
#if defined(__x86_64__) && defined(__GLIBC__) && __GLIBC_MINOR__ >= 35 && !defined(__clang__) && !defined(__CUDACC__)
#define SHALE_VECTOR_DECLARE(name, ...)                                                                                \
  SHALE_REAL SHALE_LIBM(shale_vector_##name)(__VA_ARGS__) __asm__(SHALE_LIBM_TEXT(name))                               \
      __attribute__((simd("notinbranch"), const, nothrow, visibility("default")));
#define SHALE_VECTOR1(name) SHALE_VECTOR_DECLARE(name, SHALE_REAL) SHALE_PLAIN1(name, shale_vector_##name)
#define SHALE_VECTOR2(name) SHALE_VECTOR_DECLARE(name, SHALE_REAL, SHALE_REAL) SHALE_PLAIN2(name, shale_vector_##name)
#else
#define SHALE_VECTOR1(name) SHALE_PLAIN1(name, name)
#define SHALE_VECTOR2(name) SHALE_PLAIN2(name, name)
#endif

/* A square root that may set errno is not vectorised, and only a flag for the whole file says that it need not. So it
 * goes by a name that the caller's code does not use. g++ has no such name. */
#if defined(__NO_MATH_ERRNO__) || defined(__CUDACC__)
SHALE_PLAIN1(sqrt, sqrt)
#elif defined(__clang__) && defined(__ELF__)
SHALE_REAL SHALE_LIBM(shale_vector_sqrt)(SHALE_REAL) __asm__(SHALE_PICK("llvm.sqrt.f32", "llvm.sqrt.f64"));
SHALE_PLAIN1(sqrt, shale_vector_sqrt)
#elif defined(__GLIBC__) && defined(__FLT32_MAX__) && !defined(__cplusplus)
__extension__ SHALE_PICK(_Float32 __builtin_sqrtf32(_Float32), _Float64 __builtin_sqrtf64(_Float64)) __attribute__((const));
SHALE_DEFINE(shale_sqrt, SHALE_REAL x) { return SHALE_PICK(__builtin_sqrtf32, __builtin_sqrtf64)(x); }
#else
SHALE_PLAIN1(sqrt, sqrt)
#endif

SHALE_PLAIN1(abs, fabs) SHALE_PLAIN2(copysign, copysign) SHALE_PLAIN2(fmod, fmod)
SHALE_PLAIN1(round, rint) SHALE_PLAIN1(floor, floor) SHALE_PLAIN1(ceil, ceil) SHALE_PLAIN1(trunc, trunc)
SHALE_VECTOR1(sin) SHALE_VECTOR1(cos) SHALE_VECTOR1(tan) SHALE_VECTOR1(asin) SHALE_VECTOR1(acos) SHALE_VECTOR1(atan)
SHALE_VECTOR1(sinh) SHALE_VECTOR1(cosh) SHALE_VECTOR1(asinh) SHALE_VECTOR1(acosh) SHALE_VECTOR1(atanh)
SHALE_VECTOR1(erfc) SHALE_VECTOR2(pow) SHALE_VECTOR2(atan2)
    // clang-format on

    /* Hides a constant from gcc, which would otherwise compare and blend where one instruction would do. */
    SHALE_DEFINE(shale_opaque, SHALE_REAL x) {
  return x + (SHALE_REAL)(shale_fused >> 1);
}

SHALE_DEFINE(shale_at_least, SHALE_REAL x, SHALE_REAL bound) {
  bound = SHALE_USE(shale_opaque, bound);
  return bound > x ? bound : x;
}

SHALE_DEFINE(shale_at_most, SHALE_REAL x, SHALE_REAL bound) {
  bound = SHALE_USE(shale_opaque, bound);
  return bound < x ? bound : x;
}

SHALE_DEFINE(shale_fma, SHALE_REAL a, SHALE_REAL b, SHALE_REAL c) {
  return (shale_fused & 1) ? SHALE_LIBM(fma)(a, b, c) : a * b + c;
}

SHALE_INLINE SHALE_BITS SHALE_INSTANCE(shale_to_bits)(SHALE_REAL x) {
  SHALE_BITS bits;
  memcpy(&bits, &x, sizeof bits);
  return bits;
}

SHALE_DEFINE(shale_from_bits, SHALE_BITS bits) {
  SHALE_REAL x;
  memcpy(&x, &bits, sizeof x);
  return x;
}

/* Two steps of Horner's rule, arranged so that only one multiply-add waits for p. */
SHALE_DEFINE(shale_horner2, SHALE_REAL p, SHALE_REAL x, SHALE_REAL c1, SHALE_REAL c0) {
  return SHALE_FMA(p, x * x, SHALE_FMA(c1, x, c0));
}
#define SHALE_HORNER2(p, x, c1, c0) SHALE_USE(shale_horner2, p, x, c1, c0)
#define SHALE_HORNER4(p, x, c3, c2, c1, c0) SHALE_HORNER2(SHALE_HORNER2(p, x, c3, c2), x, c1, c0)

/* e^r - 1 for |r| <= ln(2) / 2. */
SHALE_DEFINE(shale_expm1_small, SHALE_REAL r) {
#if SHALE_SINGLE
  float p = SHALE_HORNER4(0.0013870696F, r, 0.008366272F, 0.041667435F, 0.16666546F, 0.49999997F);
#else
  double p = SHALE_FMA(2.506369727267829e-08, r, 2.762602050009979e-07);
  p = SHALE_HORNER4(p, r, 2.755737165270167e-06, 2.4801505299178847e-05, 0.0001984126976634423, 0.0013888888931619906);
  p = SHALE_HORNER4(p, r, 0.008333333333362773, 0.04166666666657575, 0.16666666666666644, 0.5000000000000006);
#endif
  return SHALE_FMA(p, r * r, r);
}

/* Writes x as n `scale` ln(2) + r, for a `scale` of 1 or 1/2. Returns r, and leaves n + bias in the low bits of
 * `exponent`. A caller in whose result an error of n / 2^28 (in double, n / 2^55) in x is lost need not be `careful`.
 */
SHALE_DEFINE(shale_reduce, SHALE_REAL x, SHALE_REAL scale, int bias, int careful, SHALE_BITS *exponent) {
  const SHALE_REAL shift = SHALE_UNIT + SHALE_UNIT / 2 + (SHALE_REAL)bias; /* adding it rounds to a whole number */
  SHALE_REAL shifted = SHALE_FMA(x, (SHALE_REAL)1.4426950408889634 / scale, shift), n = shifted - shift;
  *exponent = SHALE_INSTANCE(shale_to_bits)(shifted);
  if (!careful && (shale_fused & 1)) return SHALE_FMA(n, -SHALE_LN2 * scale, x);
  return SHALE_FMA(n, -SHALE_LN2_LOW * scale, SHALE_FMA(n, -SHALE_LN2_HIGH * scale, x));
}

/* Splits e^x into 2^n (1 + q), and returns q. */
SHALE_DEFINE(shale_exp_split, SHALE_REAL x, int bias, int careful, SHALE_BITS *exponent) {
  return SHALE_USE(shale_expm1_small, SHALE_USE(shale_reduce, x, 1, bias, careful, exponent));
}

/* Splits e^2x into 2^n (1 + t) / (1 - t), and returns t = tanh(r), whose series is half as long as that of e^r. */
SHALE_DEFINE(shale_tanh_split, SHALE_REAL x, int bias, int careful, SHALE_BITS *exponent) {
  SHALE_REAL r = SHALE_USE(shale_reduce, x, (SHALE_REAL)0.5, bias, careful, exponent), z = r * r;
#if SHALE_SINGLE
  float p = SHALE_FMA(0.13110619F, z, -0.33331273F);
#else
  double p = SHALE_FMA(0.0034447735023729682, z, -0.00885730392359353);
  p = SHALE_HORNER4(p, z, 0.0218693705829708, -0.053968252780463466, 0.13333333332783012, -0.3333333333333248);
#endif
  return SHALE_FMA(p, z * r, r);
}
#define SHALE_POWER_OF_TWO(exponent) SHALE_USE(shale_from_bits, (exponent) << SHALE_MANTISSA)

/* 2^n is applied in two halves, so that the result overflows and turns denormal by itself. */
SHALE_DEFINE(shale_exp, SHALE_REAL x) {
  SHALE_BITS exponent;
  x = shale_at_most(shale_at_least(x, SHALE_PICK(-150, -1100)), SHALE_PICK(150, 1100));
  SHALE_REAL q = SHALE_USE(shale_exp_split, x, 2 * SHALE_BIAS, 1, &exponent);
  SHALE_REAL half = SHALE_POWER_OF_TWO(exponent >> 1);
  return SHALE_FMA(q, half, half) * SHALE_POWER_OF_TWO(exponent - (exponent >> 1));
}

/* 2 (s q + s - 1/2) with s = 2^(n - 1), which is finite wherever the result is. */
SHALE_DEFINE(shale_expm1, SHALE_REAL x) {
  SHALE_BITS exponent;
  SHALE_REAL bounded = shale_at_most(shale_at_least(x, -40), SHALE_PICK(89, 710));
  SHALE_REAL q = SHALE_USE(shale_exp_split, bounded, SHALE_BIAS - 1, 1, &exponent), s = SHALE_POWER_OF_TWO(exponent);
  return shale_abs(x) < (SHALE_REAL)1e-20 ? x : 2 * SHALE_FMA(s, q, s - (SHALE_REAL)0.5);
}

/* (e^2x - 1) / (e^2x + 1), with both sides multiplied by 1 - t. */
SHALE_DEFINE(shale_tanh, SHALE_REAL x) {
  SHALE_BITS exponent;
  SHALE_REAL t = SHALE_USE(shale_tanh_split, shale_at_most(shale_abs(x), 20), SHALE_BIAS, 0, &exponent);
  SHALE_REAL s = SHALE_POWER_OF_TWO(exponent), below = s - 1, above = s + 1;
  return shale_copysign(SHALE_FMA(above, t, below) / SHALE_FMA(below, t, above), x);
}

/* 1 - e^(-x - x p(x)), one formula from 0 to where it rounds to 1. */
SHALE_DEFINE(shale_erf, SHALE_REAL x) {
  SHALE_BITS exponent;
  SHALE_REAL t = shale_at_most(shale_abs(x), SHALE_PICK(4, 6));
#if SHALE_SINGLE
  float p = SHALE_HORNER4(-9.3848e-06F, t, 0.00011883651F, -0.0006372866F, 0.0016755608F, -0.00016942134F);
  p = SHALE_HORNER4(p, t, -0.019147845F, 0.102776304F, 0.63661957F, 0.12837917F);
#else
  double p = SHALE_HORNER2(1.1805415666422103e-14, t, -4.757590717321264e-13, 8.72714896821047e-12);
  p = SHALE_HORNER4(p, t, -9.556311107674176e-11, 6.818141893723236e-10, -3.1577106804236277e-09, 7.80426925629848e-09);
  p = SHALE_HORNER4(p, t, 8.29184822844409e-09, -1.7386851879802797e-07, 8.532132607149015e-07,
                    -2.4289160862151445e-06);
  p = SHALE_HORNER4(p, t, 3.5634667361156063e-06, 2.7971837810832036e-06, -2.9324650241116054e-05,
                    6.429072959228418e-05);
  p = SHALE_HORNER4(p, t, 2.595485597816428e-05, -0.0005901466863367533, 0.0016962104971394029,
                    -0.00020919522447673767);
  p = SHALE_HORNER4(p, t, -0.01912844696372622, 0.10277260330010267, 0.6366197723676104, 0.1283791670955125);
#endif
  SHALE_REAL q = SHALE_USE(shale_exp_split, -SHALE_FMA(p, t, t), SHALE_BIAS, 0, &exponent);
  SHALE_REAL s = SHALE_POWER_OF_TWO(exponent);
  return shale_copysign(SHALE_FMA(s, q, s - 1), x);
}

/* log(x) + extra, for a small `extra`. With x = 2^n (1 + f) and s = f / (2 + f), log(1 + f) = 2 atanh(s), and
 * 2 s = f - s f. */
SHALE_DEFINE(shale_log_plus, SHALE_REAL x, SHALE_REAL extra) {
  const SHALE_BITS root_half = SHALE_INSTANCE(shale_to_bits)((SHALE_REAL)0.70710678118654752);
  const SHALE_BITS one = SHALE_INSTANCE(shale_to_bits)((SHALE_REAL)1), fraction = ((SHALE_BITS)1 << SHALE_MANTISSA) - 1;
  const int denormal = x < SHALE_PICK(1.17549435e-38F, 2.2250738585072014e-308);
  SHALE_BITS bits = SHALE_INSTANCE(shale_to_bits)(denormal ? x * SHALE_UNIT : x) + (one - root_half);
  SHALE_REAL n = SHALE_USE(shale_from_bits, bits >> SHALE_MANTISSA | SHALE_INSTANCE(shale_to_bits)(SHALE_UNIT)) -
                 (denormal ? SHALE_UNIT + SHALE_BIAS + SHALE_MANTISSA : SHALE_UNIT + SHALE_BIAS);
  SHALE_REAL f = SHALE_USE(shale_from_bits, (bits & fraction) + root_half) - 1, s = f / (2 + f), z = s * s;
#if SHALE_SINGLE
  float p = SHALE_HORNER2(0.2987082F, z, 0.39977583F, 0.66666776F);
#else
  double p = SHALE_HORNER2(0.14796489854378989, z, 0.1531400348517498, 0.18183565800903834);
  p = SHALE_HORNER4(p, z, 0.2222219855470029, 0.28571428742425115, 0.3999999999941552, 0.6666666666666734);
#endif
  SHALE_REAL small = SHALE_FMA(s, SHALE_FMA(p, z, -f), SHALE_FMA(n, SHALE_LN2_LOW, extra));
  SHALE_REAL regular = SHALE_FMA(n, SHALE_LN2_HIGH, f + small);
  SHALE_REAL below = x == 0 ? -(SHALE_REAL)INFINITY : (SHALE_REAL)NAN, above = x < (SHALE_REAL)INFINITY ? regular : x;
  return x > 0 ? above : below;
}

SHALE_DEFINE(shale_log, SHALE_REAL x) { return SHALE_USE(shale_log_plus, x, 0); }

/* What rounding 1 + x loses goes in to first order. */
SHALE_DEFINE(shale_log1p, SHALE_REAL x) {
  SHALE_REAL sum = 1 + x, result = SHALE_USE(shale_log_plus, sum, (x - (sum - 1)) / sum);
  return x == 0 ? x : result;
}

/* e^x / (e^x + 1), with both sides multiplied by 2^96 (1 - t), so that only the quotient can be denormal. */
SHALE_DEFINE(shale_sigmoid, SHALE_REAL x) {
  const SHALE_REAL one = (SHALE_REAL)79228162514264337593543950336.0;
  SHALE_BITS exponent;
  x = shale_at_most(shale_at_least(x, SHALE_PICK(-110, -760)), SHALE_PICK(20, 40));
  SHALE_REAL t = SHALE_USE(shale_tanh_split, x / 2, SHALE_BIAS + 96, 1, &exponent), s = SHALE_POWER_OF_TWO(exponent);
  SHALE_REAL power = SHALE_FMA(s, t, s);
  return power / (power + SHALE_FMA(t, -one, one));
}

SHALE_DEFINE(shale_softplus, SHALE_REAL x) {
  SHALE_REAL e = shale_exp(-shale_abs(x));
  return shale_at_least(x, 0) + shale_log1p(e);
}

/* |x|, as far as where e^(-x^2 / 2) has the exponent of 0. */
SHALE_DEFINE(shale_normal_size, SHALE_REAL x) { return shale_at_most(shale_abs(x), SHALE_PICK(13.27F, 37.66)); }

/* e^(-x^2 / 2). A formula with both the density and the distribution function computes it once. */
SHALE_DEFINE(shale_bell, SHALE_REAL x) {
  SHALE_BITS exponent;
  SHALE_REAL t = SHALE_USE(shale_normal_size, x), q = SHALE_USE(shale_exp_split, -t / 2 * t, SHALE_BIAS, 0, &exponent);
  SHALE_REAL s = SHALE_POWER_OF_TWO(exponent);
  return SHALE_FMA(s, q, s);
}

SHALE_DEFINE(shale_normal_pdf, SHALE_REAL x) { return (SHALE_REAL)0.39894228040143268 * SHALE_USE(shale_bell, x); }

/* The tail beyond t is e^(-t^2 / 2) p(t / (t + c)). The fit is weighted for the absolute error. */
SHALE_DEFINE(shale_normal_cdf, SHALE_REAL x) {
  const SHALE_REAL half = (SHALE_REAL)0.5;
  SHALE_REAL t = SHALE_USE(shale_normal_size, x), v = t / (t + SHALE_PICK(3.5F, 5));
#if SHALE_SINGLE
  float p = SHALE_FMA(-0.08925136F, v, 0.23968745F);
  p = SHALE_HORNER4(p, v, 0.05191084F, -0.9709629F, 1.6660832F, -1.3962955F);
#else
  double p = SHALE_HORNER2(-0.007374933355220853, v, 0.03137746417739899, -0.04011925394014063);
  p = SHALE_HORNER4(p, v, -0.004890939803899952, 0.01670208515244918, 0.09068770160800949, -0.07336484128956618);
  p = SHALE_HORNER4(p, v, -0.31509370907953915, 0.4521783755428182, 0.8498797070016444, -3.593256555785399);
  p = SHALE_HORNER4(p, v, 5.950003544992393, -6.1173064186178845, 4.2552885979906945, -1.9947114020071501);
#endif
  SHALE_REAL inward = SHALE_FMA(p, v, half) * shale_copysign((SHALE_REAL)1, -x);
  return SHALE_FMA(SHALE_USE(shale_bell, x), inward, half + shale_copysign(half, x));
}

/* (1 + tanh(u)) / 2 is sigmoid(2 u), with u = sqrt(2 / pi) (x + 0.044715 x^3). */
SHALE_DEFINE(shale_logistic_cdf, SHALE_REAL x) {
  return shale_sigmoid(x * SHALE_FMA(x * x, (SHALE_REAL)0.071354816272600249, (SHALE_REAL)1.5957691216057307));
}

/* A step of Halley's method towards erf(y) = t. In the tail it works on erfc, where the digits are. */
SHALE_DEFINE(shale_erfinv_step, SHALE_REAL y, SHALE_REAL t) {
  SHALE_UNCONTRACTED
  SHALE_REAL middle = shale_erf(y) - t, tail = (1 - t) - shale_erfc(y), in_tail = (SHALE_REAL)(t > (SHALE_REAL)0.5);
  SHALE_REAL newton = (in_tail * tail + (1 - in_tail) * middle) * (SHALE_REAL)0.88622692545275801 * shale_exp(y * y);
  return y - newton / (1 + y * newton);
}

/* Three such steps from Winitzki's approximation, or near 0 from the series. */
SHALE_DEFINE(shale_erfinv, SHALE_REAL x) {
  SHALE_UNCONTRACTED
  SHALE_REAL at_end = (SHALE_REAL)(shale_abs(x) == 1), t = shale_abs(x) - at_end;
  SHALE_REAL w = -shale_log((1 - t) * (1 + t)), u = (SHALE_REAL)4.3307467508 - w / 2;
  SHALE_REAL far = shale_sqrt(shale_abs(shale_sqrt(u * u + w * (SHALE_REAL)6.8027210884) - u));
  SHALE_REAL y = t < (SHALE_REAL)0.25 ? t * (SHALE_REAL)0.88622692545275801 : far;
  y = SHALE_USE(shale_erfinv_step, SHALE_USE(shale_erfinv_step, SHALE_USE(shale_erfinv_step, y, t), t), t);
  return shale_copysign((y + at_end) / (1 - at_end), x);
}

#undef SHALE_REAL
#undef SHALE_BITS
#undef SHALE_SUFFIX
#undef SHALE_PICK
#undef SHALE_LIBM
#undef SHALE_LIBM_TEXT
#undef SHALE_MANTISSA
#undef SHALE_BIAS
#undef SHALE_UNIT
#undef SHALE_LN2
#undef SHALE_LN2_HIGH
#undef SHALE_LN2_LOW
#undef SHALE_DEFINE
#undef SHALE_USE
#undef SHALE_FMA
#undef SHALE_PLAIN1
#undef SHALE_PLAIN2
#undef SHALE_VECTOR_DECLARE
#undef SHALE_VECTOR1
#undef SHALE_VECTOR2
#undef SHALE_HORNER2
#undef SHALE_HORNER4
#undef SHALE_POWER_OF_TWO
