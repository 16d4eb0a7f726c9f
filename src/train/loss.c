/* Losses. A sample's loss is the mean over its entries; a batch's is the weighted mean over all ranks' samples. */
#include "train/loss.h"

#include "plan/sums.h"
#include "tape/operations.h"

#include <math.h>

/* A type describes each sample's loss, of which the tape finds the gradient. */
typedef struct loss_type {
  const char *name;
  target_kind targets;
  const char *entry; /* the loss of an output a with the target b, where $0 is `delta` */
  value *(*describe)(tape *tape, const loss *loss, value *output, value *targets); /* if it is not that simple */
  shale_status (*read)(pool *pool, loss *loss, options *reader);                   /* its own keys; may be NULL */
  bool variances;
} loss_type;

static value *mean_of_entries(tape *tape, const loss *loss, value *output, value *targets) {
  return tape_mean(tape, tape_map(tape, loss->type->entry, VALUES(output, targets), SCALARS(loss->delta)), false);
}

static shale_status read_huber(pool *pool, loss *loss, options *reader) {
  loss->delta = options_real(reader, "delta", 1, 0, INFINITY);
  return SHALE_OK;
}

static shale_status read_cross_entropy(pool *pool, loss *loss, options *reader) {
  loss->smoothing = options_real(reader, "label_smoothing", 0, 0, 1);
  const option *list = options_node(reader, "class_weights");
  if (!list) return SHALE_OK;
  if (list->kind != OPTION_LIST || list->count != loss->classes)
    return OPTION_REFUSE(list, "class_weights must list a number for each of the %lld classes",
                         (long long)loss->classes);
  double *weights = POOL_NEW(pool, double, list->count), sum = 0;
  if (!weights) return SHALE_ERROR_MEMORY;
  loss->class_weights = weights;
  for (const option *item = list->first; item; item = item->next, weights++) {
    TRY(option_to_real(item, 0, INFINITY, weights));
    sum += *weights;
  }
  return sum > 0 ? SHALE_OK : OPTION_REFUSE(list, "all class_weights are 0; expected some above that");
}

static value *class_weights_of(tape *tape, const loss *loss) {
  return loss->class_weights ? tape_table(tape, loss->class_weights, loss->classes) : NULL;
}

static value *describe_cross_entropy(tape *tape, const loss *loss, value *output, value *targets) {
  return tape_cross_entropy(tape, output, targets, class_weights_of(tape, loss), loss->smoothing);
}

static shale_status read_gaussian(pool *pool, loss *loss, options *reader) {
  loss->epsilon = options_real(reader, "eps", 1e-6, 1e-30, INFINITY);
  return SHALE_OK;
}

/* As in PyTorch, a variance below epsilon counts as that, and still gets the gradient there. */
static value *describe_gaussian(tape *tape, const loss *loss, value *output, value *targets) {
  const int64_t width = targets->form.channels;
  value *means = tape_slice(tape, output, 0, width), *given = tape_slice(tape, output, width, width);
  value *fixed = tape_stop_gradient(tape_map(tape, "a", &given, 1, NULL));
  value *variances = tape_map(tape, "maximum(b, $0) + (a - b)", VALUES(given, fixed), SCALARS(loss->epsilon));
  return tape_mean(tape, tape_map(tape, "0.5 * (log(c) + square(a - b) / c)", VALUES(means, targets, variances), NULL),
                   false);
}

static const loss_type types[] = {
    {.name = "cross_entropy",
     .targets = TARGET_CLASS_ID,
     .describe = describe_cross_entropy,
     .read = read_cross_entropy},
    {.name = "bce_with_logits", .targets = TARGET_PROBABILITIES, .entry = "bce_with_logits(a, b)"},
    {.name = "mse", .targets = TARGET_REALS, .entry = "squared_difference(a, b)"},
    {.name = "l1", .targets = TARGET_REALS, .entry = "abs(a - b)"},
    {.name = "huber",
     .targets = TARGET_REALS,
     .entry = "where(abs(a - b) < $0, 0.5 * square(a - b), $0 * (abs(a - b) - 0.5 * $0))",
     .read = read_huber},
    {.name = "gaussian_nll",
     .targets = TARGET_REALS,
     .describe = describe_gaussian,
     .read = read_gaussian,
     .variances = true},
};

shale_status loss_read(pool *pool, const option *node, const char *output, int64_t width, loss *loss) {
  options reader;
  options_open(&reader, node);
  options_require(&reader, "type");
  const loss_type *type = OPTIONS_ROW(&reader, "type", "mse", types);
  *loss = (struct loss){.type = type, .name = type->name, .targets = type->targets, .variances = type->variances};
  loss->classes = loss_takes_classes(loss) ? width : 0;
  loss->target_rows = loss_takes_classes(loss) ? 1 : type->variances ? width / 2 : width;
  if (type->read) fault_keep(&reader.fault, type->read(pool, loss, &reader));
  TRY(options_close(&reader));
  if (loss->classes == 1)
    return OPTION_REFUSE(node,
                         "cross_entropy needs an output for each class, but '%s' has 1; for two classes in one "
                         "output, use bce_with_logits",
                         output);
  if (type->variances && width % 2 != 0)
    return OPTION_REFUSE(node, "%s needs a mean for each target and then as many variances, but '%s' has %lld outputs",
                         type->name, output, (long long)width);
  return SHALE_OK;
}

shale_status loss_refuse_labels(double count) {
  return REFUSE("%.0f of the labels are no class ids; expected whole numbers from 0, below the output's width", count);
}

static block entry_of(block totals, int total) { return tally_rows(totals, total, 1); }

void loss_describe_weights(tape *tape, loss_term *term, block total) {
  value *weights = term->given_weights, *labels = term->targets;
  if (!weights) weights = tape_fill(tape, 1, form_with_channels(labels->form, 1));
  /* As in PyTorch, the label -100 stands for none. */
  if (loss_takes_classes(term->loss)) weights = tape_map(tape, "where(a == -100, 0, b)", VALUES(labels, weights), NULL);
  term->weights = weights;

  value *of_classes = class_weights_of(tape, term->loss);
  if (of_classes) {
    value *classes = tape_table(tape, NULL, term->loss->classes);
    weights =
        tape_sum_channels(tape, tape_map(tape, "(a == b) * c * d", VALUES(classes, labels, of_classes, weights), NULL));
  }
  tape_tally(tape, total, weights);
}

/* The share of a sample that is right, by its weight. */
static value *describe_correct(tape *tape, const loss_term *term) {
  value *output = term->output, *right = NULL;
  if (loss_takes_classes(term->loss)) {
    /* NaN is the largest logit to the search, but is never right. */
    value *guess = tape_cast(tape, tape_reduce_channels(tape, output, REDUCE_ARGMAX, SHALE_I64), tape->dtype);
    value *largest = tape_reduce_channels(tape, output, REDUCE_MAX, tape->dtype);
    right = tape_map(tape, "(a == b) * (c == c)", VALUES(guess, term->targets, largest), NULL);
  } else {
    right = tape_map(tape, "(a > 0) * (b > 0.5) + (a <= 0) * (b <= 0.5)", VALUES(output, term->targets), NULL);
    right = tape_mean(tape, right, false);
  }
  return tape_map(tape, "a * b", VALUES(right, term->weights), NULL);
}

void loss_describe(tape *tape, loss_term *term, block totals) {
  const loss *loss = term->loss;
  loss_describe_weights(tape, term, entry_of(totals, TOTAL_WEIGHT));
  value *output = term->output;
  /* A sample of weight 0 may have any target, and this keeps its NaN out of the gradient. */
  if (term->given_weights && !loss_takes_classes(loss) && output->needs_gradient)
    output = tape_map(tape, "where(b == 0, 0, a)", VALUES(output, term->weights), NULL);
  term->losses = (loss->type->describe ? loss->type->describe : mean_of_entries)(tape, loss, output, term->targets);
  tape_tally(tape, entry_of(totals, TOTAL_LOSS),
             tape_map(tape, "where(b == 0, 0, a * b)", VALUES(term->losses, term->weights), NULL));

  if (loss_takes_classes(loss))
    tape_tally(tape, entry_of(totals, TOTAL_BAD_LABELS),
               tape_map(tape, "(b != 0) * (1 - (a >= 0) * (a < $0) * (a == floor(a)))",
                        VALUES(term->targets, term->weights), SCALARS((double)loss->classes)));
  if (totals.rows == STEP_TOTALS) return;
  tape_tally(tape, entry_of(totals, TOTAL_COUNTED), term->weights);
  if (!loss_is_regression(loss)) tape_tally(tape, entry_of(totals, TOTAL_CORRECT), describe_correct(tape, term));
}

void loss_describe_gradient(tape *tape, const loss_term *term, block total) {
  value *divisor = tape_cast(tape, tape_replicated(tape, total), tape->dtype);
  tape_add_gradient(tape, term->losses, tape_map(tape, "safe_div(a, b)", VALUES(term->weights, divisor), NULL));
}
