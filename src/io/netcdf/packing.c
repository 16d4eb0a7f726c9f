/* CF's conventions for packed and missing values, as xarray reads them. */
#include "io/netcdf/netcdf.h"

#include <math.h>
#include <strings.h>

enum { BATCH = 512 };

/* What libnetcdf gives for reals that were never written. */
static const double DEFAULT_FILL = 9.9692099683868690e+36;

/* A mark is compared with stored values, though it may have been given in another type than theirs. */
static double as_stored(double mark, element type) {
  if (type.kind == ELEMENT_FLOAT) return type.size == 4 ? (float)mark : mark;
  return type.kind == ELEMENT_UNSIGNED && mark < 0 ? mark + ldexp(1, 8 * type.size) : mark;
}

packing packing_read(const library *library, void *variable, variable_facts *facts) {
  char sign[8];
  library->text(variable, "_Unsigned", sign, sizeof sign);
  if (facts->type.kind == ELEMENT_SIGNED && strcasecmp(sign, "true") == 0) facts->type.kind = ELEMENT_UNSIGNED;

  packing p = {.scale = 1};
  int scale_size = 0, offset_size = 0, size = 0;
  p.scaled = library->numbers(variable, "scale_factor", &p.scale, 1, &scale_size);
  p.scaled |= library->numbers(variable, "add_offset", &p.offset, 1, &offset_size);
  p.narrow = facts->type.size <= (facts->type.kind == ELEMENT_FLOAT ? 4 : 2) && scale_size < 8 && offset_size < 8;

  double marks[MISSING_LIMIT] = {DEFAULT_FILL};
  int count = library->numbers(variable, "_FillValue", marks, 1, &size) || facts->has_default_fill;
  count += library->numbers(variable, "missing_value", marks + count, MISSING_LIMIT - count, &size);
  for (int i = 0; i < count; i++)
    if (!isnan(marks[i])) p.missing[p.missing_count++] = as_stored(marks[i], facts->type);
  return p;
}

static void unpack(const packing *p, double *values, int count) {
  for (int k = 0; k < p->missing_count; k++) {
    const double mark = p->missing[k];
#pragma omp simd
    for (int i = 0; i < count; i++) values[i] = values[i] == mark ? NAN : values[i];
  }
  if (!p->scaled) return;

  const double scale = p->scale, offset = p->offset;
  const bool narrow = p->narrow;
#pragma omp simd
  for (int i = 0; i < count; i++)
    values[i] = narrow ? (float)values[i] * (float)scale + (float)offset : values[i] * scale + offset;
}

int64_t packing_convert(const packing *packing, element type, const char *from, int64_t count, shale_dtype dtype,
                        char *to, int64_t step) {
  if (!packing_applies(packing)) return element_convert(type, from, count, dtype, false, to, step);
  double values[BATCH];
  for (int64_t done = 0; done < count; done += BATCH) {
    const int some = (int)MIN(BATCH, count - done);
    element_convert(type, from + done * type.size, some, SHALE_F64, false, values, 1);
    unpack(packing, values, some);
    const int64_t good = element_convert(element_of(SHALE_F64), values, some, dtype, false,
                                         to + done * step * (int64_t)dtype_size(dtype), step);
    if (good < some) return done + good;
  }
  return count;
}
