/* Layers that are one expression: expr, add, and every operator. Also the `activation` key of the others. */
#include "layers/layer.h"

#include "base/text.h"

#include <math.h>
#include <string.h>

/* Binary operators that also serve as activations, with PyTorch's name and default for their second operand. */
static const struct {
  const char *name, *key;
  double usual;
} sloped[] = {{"leaky_relu", "negative_slope", 0.01}, {"elu", "alpha", 1}};

/* The expression that applies a named operator to one input; a reader may set a slope. */
static const char *applied(layer *layer, const char *name, options *reader) {
  pool *pool = layer->weights->pool;
  for (int i = 0; i < COUNT(sloped); i++) {
    if (strcmp(name, sloped[i].name) != 0) continue;
    double slope = reader ? options_real(reader, sloped[i].key, sloped[i].usual, -INFINITY, INFINITY) : sloped[i].usual;
    return pool_format(pool, "%s(a, %s)", name, text_from_real(slope).text);
  }
  return pool_format(pool, "%s(a)", name);
}

static shale_status check_expression(const layer *layer, const char *text, int inputs, const option *place) {
  if (!text) return SHALE_ERROR_MEMORY;
  pool scratch = {0};
  const program *program = NULL;
  shale_status status = program_compile_public(&scratch, &layer->weights->context->registry, text, inputs, &program);
  for (int i = 0; status == SHALE_OK && i < inputs; i++)
    if (inputs > 1 && !(program->used >> i & 1))
      WARN(&layer->weights->context->comm, "layer '%s': its input '%s' has no effect, since the expression has no %c",
           layer->name, layer->inputs[i]->name, 'a' + i);
  pool_release(&scratch);
  return option_locate(place, status);
}

void layer_read_activation(layer *layer, options *reader) {
  const char *text = options_text(reader, "activation", "none");
  if (strcmp(text, "none") == 0 || strcmp(text, "identity") == 0) return;
  layer->activation = strpbrk(text, "(+-*/<>") ? text : applied(layer, text, NULL);
  fault_keep(&reader->fault, check_expression(layer, layer->activation, 1, options_node(reader, "activation")));
}

/* All inputs have one width, but for those of width 1, which are repeated. */
static shale_status adopt(layer *layer, const char *expression, const option *place) {
  const struct shale_layer *widest = layer->inputs[0];
  for (int i = 1; i < layer->input_count; i++) {
    const struct shale_layer *input = layer->inputs[i];
    if (widest->width == 1) widest = input;
    if (input->width != 1 && input->width != widest->width)
      return OPTION_REFUSE(layer->options, "layer '%s' needs inputs of one width, but '%s' has %lld and '%s' has %lld",
                           layer->name, widest->name, (long long)widest->width, input->name, (long long)input->width);
  }
  layer->shape = widest->shape;
  *(const char **)layer->settings = expression;
  return check_expression(layer, expression, layer->input_count, place);
}

static shale_status configure_expression(layer *layer, options *reader) {
  options_require(reader, "expr");
  return adopt(layer, options_text(reader, "expr", "a"), options_node(reader, "expr"));
}

static shale_status configure_add(layer *layer, options *reader) {
  static const char all[] = "a+b+c+d+e+f+g+h+i+j+k+l+m+n+o+p+q+r+s+t+u+v+w+x+y+z";
  return adopt(layer, pool_format(layer->weights->pool, "%.*s", 2 * layer->input_count - 1, all), layer->options);
}

static shale_status configure_operator(layer *layer, options *reader) {
  const char *name = layer->type_name;
  return adopt(layer,
               layer->input_count == 1 ? applied(layer, name, reader)
                                       : pool_format(layer->weights->pool, "%s(a, b)", name),
               layer->options);
}

static value *describe(tape *tape, const layer_call *call) {
  return tape_map(tape, *(const char **)call->layer->settings, call->inputs, call->layer->input_count, NULL);
}

const layer_type expression_layer = {.name = "expr",
                                     .least_inputs = 1,
                                     .most_inputs = PROGRAM_INPUT_LIMIT,
                                     .settings_size = sizeof(char *),
                                     .configure = configure_expression,
                                     .describe = describe};
const layer_type add_layer = {.name = "add",
                              .least_inputs = 1,
                              .most_inputs = PROGRAM_INPUT_LIMIT,
                              .settings_size = sizeof(char *),
                              .configure = configure_add,
                              .describe = describe};
const layer_type operator_layer = {.name = "operator",
                                   .least_inputs = 1,
                                   .most_inputs = 2,
                                   .settings_size = sizeof(char *),
                                   .configure = configure_operator,
                                   .describe = describe};
