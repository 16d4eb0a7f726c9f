/* Cross-entropy on logits z: the sum over the classes c of t_c (log(sum(e^(z - m))) - (z_c - m)), where m is the
 * largest logit, so that nothing overflows and nothing large cancels. The target t_c is 1 for the label and otherwise
 * 0, until it is smoothed and weighed. */
#include "tape/operations.h"

enum { LOGITS, POWERS, SUMS, MASS, CLASSES, LABELS, CLASS_WEIGHTS, PICKED };

/* t_c, from the classes, the labels and the classes' weights as a, b and c. */
#define PLAIN_TARGET "(a == b)"
#define WEIGHED_TARGET "(c * ((a == b) * $0 + $1))"

typedef struct {
  double kept, spread; /* the label's own share, and that of every class */
} smoothing_shares;

/* A column whose gradient is 0 may hold NaN. */
static void adjoint(tape *tape, const node *node) {
  const smoothing_shares *shares = node->attributes;
  value *const *in = node->inputs, *gradient = node->outputs[0]->gradient, *term = NULL;
  if (in[CLASS_WEIGHTS])
    term = tape_map(tape, "where(d == 0, 0, d * (g * e / f - " WEIGHED_TARGET "))",
                    VALUES(in[CLASSES], in[LABELS], in[CLASS_WEIGHTS], gradient, in[POWERS], in[SUMS], in[MASS]),
                    SCALARS(shares->kept, shares->spread));
  else
    term = tape_map(tape, "where(c == 0, 0, c * (d / e - " PLAIN_TARGET "))",
                    VALUES(in[CLASSES], in[LABELS], gradient, in[POWERS], in[SUMS]), NULL);
  tape_add_gradient(tape, in[LOGITS], term);
}

static void lower(plan *plan, const node *node) {
  value *const *in = node->inputs;
  PLAN_MAP(plan, in[MASS] ? "c * log(a) - b" : "log(a) - b",
           READS(in[SUMS]->local, in[PICKED]->local, local_of(in[MASS])), WRITES(node->outputs[0]->local));
}

static const operation cross_entropy_operation = {
    .name = "cross_entropy", .attributes_size = sizeof(smoothing_shares), .adjoint = adjoint, .lower = lower};

value *tape_cross_entropy(tape *tape, value *logits, value *labels, value *class_weights, double smoothing) {
  const int64_t count = logits->form.channels;
  const smoothing_shares shares = {.kept = 1 - smoothing, .spread = smoothing / (double)count};
  const double *scalars = SCALARS(shares.kept, shares.spread);
  value *classes = tape_table(tape, NULL, count), *chosen = NULL, *mass = NULL;
  if (!class_weights && smoothing > 0) class_weights = tape_fill(tape, 1, classes->form);

  if (class_weights)
    mass = tape_sum_channels(tape, tape_map(tape, WEIGHED_TARGET, VALUES(classes, labels, class_weights), scalars));
  value *largest = tape_reduce_channels(tape, logits, REDUCE_MAX, logits->form.dtype);
  value *powers = tape_map(tape, "exp(a - b)", VALUES(logits, largest), NULL);
  if (class_weights)
    chosen = tape_map(tape, "where(" WEIGHED_TARGET " == 0, 0, " WEIGHED_TARGET " * (d - e))",
                      VALUES(classes, labels, class_weights, logits, largest), scalars);
  else
    chosen = tape_map(tape, "where(" PLAIN_TARGET ", c - d, 0)", VALUES(classes, labels, logits, largest), NULL);

  value *sums = tape_sum_channels(tape, powers), *picked = tape_sum_channels(tape, chosen);
  value *inputs[] = {[LOGITS] = logits,
                     [POWERS] = powers,
                     [SUMS] = sums,
                     [MASS] = mass,
                     [CLASSES] = classes,
                     [LABELS] = labels,
                     [CLASS_WEIGHTS] = class_weights,
                     [PICKED] = picked};
  return tape_apply(tape, &cross_entropy_operation, inputs, COUNT(inputs), sums->form, &shares);
}
