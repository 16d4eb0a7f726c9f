/* Makes sketches, and reads their weights. */
#include "model/onnx/sketch.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { SHORT_LIST = 64 }; /* of inputs */

const char *sample_order_name(sample_order order) {
  static const char *const names[] = {[SAMPLE_PLAIN] = "plain",
                                      [SAMPLE_CHANNELS_FIRST] = "channels_first",
                                      [SAMPLE_CHANNELS_LAST] = "channels_last",
                                      [SAMPLE_SCALAR] = "scalar"};
  return names[order];
}

bool sketch_is(const sketch *s, const char *type) { return s->type && strcmp(s->type, type) == 0; }

static void follow_inputs(sketch *s) {
  s->width = s->inputs[0]->width;
  s->is_constant = true;
  for (int i = s->input_count - 1; i >= 0; i--) {
    const sketch *input = s->inputs[i];
    s->is_constant &= input->is_constant;
    s->shaped |= input->shaped;
    s->open |= input->open;
    if (!sketch_is_field(input)) continue;
    s->grid = input->grid;
    s->order = input->order;
  }
}

sketch *sketch_join(sketch_list *list, const char *type, sketch *const *inputs, int count) {
  sketch made = {.type = type,
                 .keys = "",
                 .node = or_empty(list->node),
                 .scopes = or_empty(list->scopes),
                 .input_count = count,
                 .width = 1};
  made.inputs = pool_copy(list->pool, inputs, count, sizeof(sketch *));
  if (made.inputs && count > 0) follow_inputs(&made);
  sketch *s = list->pool->status == SHALE_OK ? pool_copy(list->pool, &made, 1, sizeof made) : NULL;
  if (!s) {
    list->spare = (sketch){.type = "", .keys = "", .node = "", .width = made.width, .grid = made.grid};
    return &list->spare;
  }

  s->previous = list->last;
  *(list->last ? &list->last->next : &list->first) = s;
  list->last = s;
  list->count += 1 + count / SHORT_LIST; /* a long list of inputs costs as several would */
  return s;
}

sketch *sketch_add(sketch_list *list, const char *type, sketch *input, const char *keys, ...) {
  char text[1024];
  va_list arguments;
  va_start(arguments, keys);
  vsnprintf(text, sizeof text, keys, arguments);
  va_end(arguments);
  sketch *s = sketch_join(list, type, &input, 1);
  s->keys = or_empty(pool_format(list->pool, "%s", text));
  return s;
}

sketch *sketch_formula(sketch_list *list, const char *formula, sketch *const *inputs, int count) {
  const char *kept = pool_format(list->pool, "%s", formula);
  sketch *s = sketch_join(list, "expr", inputs, count);
  s->formula = kept;
  for (int i = 0; i < count; i++) s->width = MAX(s->width, inputs[i]->width);
  return s;
}

sketch *sketch_constant(sketch_list *list, constant values) {
  const int64_t width = tensor_entries(values.shape);
  sketch *s = sketch_join(list, "constant", NULL, 0);
  s->keys = or_empty(pool_format(list->pool, "units: %" PRId64, width));
  s->width = width;
  s->is_constant = s->frozen = true;
  sketch_add_weight(list, s, (sketch_weight){.key = "weight", .values = values});
  return s;
}

/* The input of a concat that holds all of these channels, with their start in it; or NULL. */
static sketch *find_part(const sketch *joined, int64_t *start, int64_t count) {
  int64_t first = 0;
  if (!sketch_is(joined, "concat") || joined->input_count > SHORT_LIST) return NULL;
  for (int i = 0; i < joined->input_count; first += joined->inputs[i++]->width) {
    sketch *part = joined->inputs[i];
    if (*start < first || *start + count > first + part->width) continue;
    if (sketch_is_field(part) != sketch_is_field(joined) || part->is_constant != joined->is_constant) break;
    *start -= first;
    return part;
  }
  return NULL;
}

sketch *sketch_slice(sketch_list *list, sketch *input, int64_t start, int64_t count) {
  enum { DEEPEST = 4 };
  sketch *part = NULL;
  for (int depth = 0; depth < DEEPEST && (part = find_part(input, &start, count)); depth++) input = part;
  if (count == input->width) return input;

  sketch *s = sketch_add(list, "slice", input, "start: %" PRId64 ", stop: %" PRId64, start, start + count);
  s->width = count;
  s->shaped = false;
  return s;
}

sketch *sketch_concat(sketch_list *list, sketch *const *inputs, int count) {
  if (count == 1) return inputs[0];
  int64_t width = 0;
  for (int i = 0; i < count; i++) width += inputs[i]->width;
  sketch *s = sketch_join(list, "concat", inputs, count);
  s->width = width;
  s->shaped = false;
  return s;
}

sketch *sketch_reduce(sketch_list *list, sketch *input, const char *reduce) {
  sketch *s = sketch_add(list, "reduce", input, "reduce: %s", reduce);
  s->width = 1;
  s->shaped = false;
  return s;
}

sketch *sketch_pool(sketch_list *list, sketch *input, const char *reduce) {
  sketch *s = sketch_add(list, "global_pool", input, "reduce: %s", reduce);
  s->grid = (tensor_shape){0};
  s->open = 0;
  s->shaped = false;
  return s;
}

sketch *sketch_fix_grid(sketch_list *list, sketch *input) { return sketch_join(list, "fix_grid", &input, 1); }

sketch *sketch_pad(sketch_list *list, sketch *input, const sketch_padding *axes) {
  buffer widths = {.pool = list->pool}, modes = {.pool = list->pool};
  tensor_shape grid = input->grid;
  bool changes = false;
  for (int axis = 0; axis < grid.axes; axis++) {
    const sketch_padding p = axes[axis];
    buffer_print(&widths, "%s[%" PRId64 ", %" PRId64 "]", axis ? ", " : "", p.before, p.after);
    buffer_print(&modes, "%s%s", axis ? ", " : "", p.mode ? p.mode : "zeros");
    grid.extents[axis] += p.before + p.after;
    changes |= p.before != 0 || p.after != 0;
  }
  if (!changes) return input;

  const sketch_padding *kept = pool_copy(list->pool, axes, grid.axes, sizeof *axes);
  sketch *s = sketch_add(list, "pad", input, "widths: [%s], mode: [%s]", buffer_text(&widths), buffer_text(&modes));
  s->grid = grid;
  s->padding = s == &list->spare ? NULL : kept;
  return s;
}

void sketch_add_weight(sketch_list *list, sketch *s, sketch_weight weight) {
  if (!s->weights) s->weights = POOL_NEW(list->pool, sketch_weight, SKETCH_WEIGHTS);
  if (s->weights) s->weights[s->weight_count++] = weight;
}

void sketch_read_weight(const sketch_weight *weight, int64_t first, int64_t count, shale_dtype dtype, void *to) {
  const int64_t length = tensor_entries(weight->values.shape) / MAX(weight->gates, 1);
  for (int64_t done = 0, run = 0; done < count; done += run) {
    const int64_t gate = (first + done) / length, within = (first + done) % length;
    run = MIN(length - within, count - done);
    constant_read(&weight->values, (weight->gates ? weight->gate_order[gate] : 0) * length + within, run, dtype,
                  (char *)to + done * (int64_t)dtype_size(dtype));
  }
}

phrase number_phrase(double value, int type) {
  enum { FLOAT_DIGITS = 9 };
  if (isnan(value)) return (phrase){"nan"};
  if (isinf(value)) return value > 0 ? (phrase){"inf"} : (phrase){"-inf"};
  for (int digits = 6; type == TYPE_FLOAT32 && digits <= FLOAT_DIGITS; digits++) {
    const phrase rounded = text_from_rounded(value, digits);
    if ((float)text_to_real(rounded.text, &(char *){NULL}) == (float)value) return rounded;
  }
  return text_from_real(value);
}
