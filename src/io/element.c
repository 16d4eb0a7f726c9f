/* The types that files store, and their conversion to a matrix's. */
#include "io/element.h"

#include "base/error.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

enum { BATCH = 256, LANES = 16 };

/* Values pass through here, aligned and in this machine's byte order. */
typedef union {
  uint8_t u8[8 * BATCH];
  int8_t i8[BATCH];
  uint16_t u16[BATCH];
  int16_t i16[BATCH];
  uint32_t u32[BATCH];
  int32_t i32[BATCH];
  uint64_t u64[BATCH];
  int64_t i64[BATCH];
  float f32[BATCH];
  double f64[BATCH];
} batch;

/* Whole groups of LANES, which compilers turn into vector code; a batch is padded with zeros to suit. */
#define EACH(statement)                                                                                                \
  for (int group = 0; group < count; group += LANES)                                                                   \
    for (int lane = 0, i = group; lane < LANES; lane++, i++) statement

shale_dtype element_dtype(element type) {
  if (type.kind >= ELEMENT_FLOAT) return type.size == 8 ? SHALE_F64 : SHALE_F32;
  return type.size + (type.kind == ELEMENT_UNSIGNED) > 4 ? SHALE_I64 : SHALE_I32;
}

phrase element_name(element type) {
  static const char *const kinds[] = {"bool", "int", "uint", "float", "bfloat"};
  phrase name = {"bool"};
  if (type.kind != ELEMENT_BOOL) snprintf(name.text, sizeof name.text, "%s%d", kinds[type.kind], 8 * type.size);
  return name;
}

const char *element_complaint(shale_dtype dtype) {
  static const char *const complaints[] = {"is not a finite float32 number; fill in or remove missing values",
                                           "is not finite; fill in or remove missing values",
                                           "is not a whole number that int32 holds",
                                           "is not a whole number that int64 holds"};
  return complaints[dtype];
}

static float float_from_bits(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

/* A half's exponent and fraction, put in a float's place, are its value over 2^112, subnormal or not. */
static float float_from_half(uint32_t half) {
  uint32_t sign = (half & 0x8000) << 16, rest = (half & 0x7fff) << 13;
  return rest >= 0x0f800000 ? float_from_bits(sign | 0x7f800000 | rest) : float_from_bits(sign | rest) * 0x1p112F;
}

static void load(element type, const char *from, int count, batch *to) {
  memcpy(to, from, (size_t)count * (size_t)type.size);
  memset(to->u8 + count * type.size, 0, (size_t)(-count & (LANES - 1)) * (size_t)type.size);
  if (!type.big_endian) return;
  if (type.size == 2) EACH(to->u16[i] = __builtin_bswap16(to->u16[i]));
  if (type.size == 4) EACH(to->u32[i] = __builtin_bswap32(to->u32[i]));
  if (type.size == 8) EACH(to->u64[i] = __builtin_bswap64(to->u64[i]));
}

static bool is_long(element type) { return type.size == 8 && type.kind != ELEMENT_FLOAT; }

#define TYPE(kind, size) ((kind)*16 + (size))

/* A double holds every type but the 64-bit integers. */
static void widen(element type, const batch *restrict from, int count, double *restrict to) {
  switch (TYPE(type.kind, type.size)) {
  case TYPE(ELEMENT_BOOL, 1): EACH(to[i] = from->u8[i] != 0); break;
  case TYPE(ELEMENT_UNSIGNED, 1): EACH(to[i] = from->u8[i]); break;
  case TYPE(ELEMENT_UNSIGNED, 2): EACH(to[i] = from->u16[i]); break;
  case TYPE(ELEMENT_UNSIGNED, 4): EACH(to[i] = from->u32[i]); break;
  case TYPE(ELEMENT_SIGNED, 1): EACH(to[i] = from->i8[i]); break;
  case TYPE(ELEMENT_SIGNED, 2): EACH(to[i] = from->i16[i]); break;
  case TYPE(ELEMENT_SIGNED, 4): EACH(to[i] = from->i32[i]); break;
  case TYPE(ELEMENT_BFLOAT, 2): EACH(to[i] = float_from_bits((uint32_t)from->u16[i] << 16)); break;
  case TYPE(ELEMENT_FLOAT, 2): EACH(to[i] = float_from_half(from->u16[i])); break;
  case TYPE(ELEMENT_FLOAT, 4): EACH(to[i] = from->f32[i]); break;
  default: EACH(to[i] = from->f64[i]);
  }
}

static int narrow_reals(const double *restrict from, int count, shale_dtype dtype, batch *restrict to) {
  if (dtype == SHALE_F32) EACH(to->f32[i] = (float)from[i]);
  if (dtype == SHALE_F64) EACH(to->f64[i] = from[i]);
  double bound = dtype == SHALE_I32 ? 0x1p31 : 0x1p63;
  for (int i = 0; i < count && !dtype_is_real(dtype); i++) {
    if (!(from[i] >= -bound && from[i] < bound) || (double)(int64_t)from[i] != from[i]) return i;
    if (dtype == SHALE_I32) to->i32[i] = (int32_t)from[i];
    if (dtype == SHALE_I64) to->i64[i] = (int64_t)from[i];
  }
  return count;
}

static int narrow_longs(const batch *from, bool is_signed, int count, shale_dtype dtype, batch *to) {
  for (int i = 0; i < count; i++) {
    int64_t value = from->i64[i];
    bool beyond = value < 0 && !is_signed;
    if (!dtype_is_real(dtype) && (beyond || (dtype == SHALE_I32 && value != (int32_t)value))) return i;
    if (dtype == SHALE_F32) to->f32[i] = beyond ? (float)from->u64[i] : (float)value;
    if (dtype == SHALE_F64) to->f64[i] = beyond ? (double)from->u64[i] : (double)value;
    if (dtype == SHALE_I32) to->i32[i] = (int32_t)value;
    if (dtype == SHALE_I64) to->i64[i] = value;
  }
  return count;
}

static int count_finite(const batch *values, int count, shale_dtype dtype) {
  int i = 0;
  while (i < count && (dtype == SHALE_F32 ? isfinite(values->f32[i]) : isfinite(values->f64[i]))) i++;
  return i;
}

static void store(const batch *from, int count, size_t size, char *to, int64_t step) {
  if (step == 1) memcpy(to, from, (size_t)count * size);
  for (int i = 0; i < count && step != 1 && size == 4; i++) memcpy(to + 4 * step * i, &from->u32[i], 4);
  for (int i = 0; i < count && step != 1 && size == 8; i++) memcpy(to + 8 * step * i, &from->u64[i], 8);
}

int64_t element_convert(element type, const void *from, int64_t count, shale_dtype dtype, bool finite, void *to,
                        int64_t step) {
  bool same = element_is(type, dtype), checked = finite && dtype_is_real(dtype) && type.kind >= ELEMENT_FLOAT;
  if (from == to && !checked) return count;
  batch stored, converted, *result = same ? &stored : &converted;
  double reals[BATCH];
  for (int64_t done = 0; done < count; done += BATCH) {
    int some = (int)MIN(BATCH, count - done), good = some;
    load(type, (const char *)from + done * type.size, some, &stored);
    if (!same && is_long(type)) good = narrow_longs(&stored, type.kind == ELEMENT_SIGNED, some, dtype, result);
    if (!same && !is_long(type)) {
      widen(type, &stored, some, reals);
      good = narrow_reals(reals, some, dtype, result);
    }
    if (checked) good = count_finite(result, some, dtype);
    if (good < some) return done + good;
    if (from != to) store(result, some, dtype_size(dtype), (char *)to + done * step * (int64_t)dtype_size(dtype), step);
  }
  return count;
}

phrase element_phrase(element type, const void *from) {
  batch stored;
  load(type, from, 1, &stored);
  phrase result;
  if (!is_long(type)) {
    double values[LANES] = {0};
    widen(type, &stored, 1, values);
    return isnan(values[0]) ? (phrase){"NaN"} : text_from_real(values[0]);
  }
  if (type.kind == ELEMENT_SIGNED) snprintf(result.text, sizeof result.text, "%" PRId64, stored.i64[0]);
  if (type.kind != ELEMENT_SIGNED) snprintf(result.text, sizeof result.text, "%" PRIu64, stored.u64[0]);
  return result;
}
