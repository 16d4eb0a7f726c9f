/* Checks an operator's gradients against finite differences. */
#include "base/philox.h"
#include "base/text.h"
#include "ops/tree.h"

#include <float.h>

enum { POINTS = 256, REACH = 2 };

typedef struct {
  const shale_operator *descriptor;
  int isa;
  double operands[SHALE_OPERANDS][POINTS];
} sample;

static void evaluate(sample *s, int part, double *result) {
  const shale_formula *formula = &s->descriptor->parts[part];
  if (part > 0 && (formula_is(formula, "0") || formula_is(formula, "g"))) {
    for (int i = 0; i < POINTS; i++) result[i] = formula_is(formula, "g") ? s->operands[OPERAND_GRADIENT][i] : 0;
    return;
  }
  shale_tile tile = {POINTS, 1, {result, 0}};
  for (int k = 0; k < SHALE_OPERANDS; k++) tile.operands[k].data = s->operands[k];
  formula->loops[s->isa][SHALE_F64](&tile);
}

static shale_status refuse_point(const sample *s, int k, int i, double gradient, double slope) {
  const char *name = s->descriptor->name, *text = s->descriptor->parts[k + 1].text;
  double g = s->operands[OPERAND_GRADIENT][i];
  if (s->descriptor->arity == 1)
    return REFUSE("the gradient of '%s', %s, is %.9g at x = %.9g and g = %.9g, but finite differences give %.9g", name,
                  text, gradient, s->operands[0][i], g, slope);
  return REFUSE("the gradient of '%s' for %c, %s, is %.9g at a = %.9g, b = %.9g and g = %.9g, but finite differences "
                "give %.9g",
                name, 'a' + k, text, gradient, s->operands[0][i], s->operands[1][i], g, slope);
}

/* Central differences over one step and two are extrapolated. Where they disagree the function is not smooth. */
static shale_status check_operand(sample *s, int k, double step, double tolerance) {
  double values[2 * REACH + 1][POINTS], gradient[POINTS], centre[POINTS];
  evaluate(s, k + 1, gradient);
  memcpy(centre, s->operands[k], sizeof centre);
  for (int offset = -REACH; offset <= REACH; offset++) {
    for (int i = 0; i < POINTS; i++) s->operands[k][i] = centre[i] + offset * step;
    evaluate(s, 0, values[REACH + offset]);
  }
  memcpy(s->operands[k], centre, sizeof centre);
  int compared = 0;
  for (int i = 0; i < POINTS; i++) {
    double g = s->operands[OPERAND_GRADIENT][i];
    double near = g * (values[3][i] - values[1][i]) / (2 * step), far = g * (values[4][i] - values[0][i]) / (4 * step);
    double rounding = 32 * DBL_EPSILON * (1 + fabs(values[REACH][i]) + fabs(near * centre[i])) / step;
    double slope = (4 * near - far) / 3, allowed = tolerance * fabs(slope) + rounding;
    if (!isfinite(allowed) || !(fabs(near - far) <= allowed)) continue;
    if (!(fabs(gradient[i] - slope) <= allowed)) return refuse_point(s, k, i, gradient[i], slope);
    compared++;
  }
  if (compared >= POINTS / 16) return SHALE_OK;
  return REFUSE("'%s' is finite and smooth at only %d of %d points; give its domain with 'low' and 'high'",
                s->descriptor->name, compared, POINTS);
}

shale_status operator_check(const shale_operator *descriptor, int isa, double low, double high, double tolerance) {
  if (!(low < high))
    return REFUSE("'low' (%s) must be below 'high' (%s)", text_from_real(low).text, text_from_real(high).text);
  if (descriptor->arity > 2) return REFUSE("'%s' has no gradient formula to check", descriptor->name);
  sample s = {descriptor, isa};
  for (int i = 0; i < POINTS; i++) {
    philox_bits bits = philox(0, (uint32_t)i, 0, 0, 0);
    for (int k = 0; k < 2; k++) s.operands[k][i] = low + (high - low) * 0x1p-32 * bits.word[k];
    /* Never 1, so that a formula without its g fails. */
    s.operands[OPERAND_GRADIENT][i] = (i % 2 ? 1 : -1) * (1.25 + 0x1p-33 * bits.word[2]);
  }
  evaluate(&s, 0, s.operands[OPERAND_RESULT]);
  for (int k = 0; k < descriptor->arity; k++) TRY(check_operand(&s, k, 1e-6 * (high - low), tolerance));
  return SHALE_OK;
}
