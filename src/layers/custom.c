/* Layers that the caller wrote: their functions become steps of the plan. */
#include "layers/layer.h"

#include <math.h>

enum { OPERAND_LIMIT = 32 }; /* inputs and weights together */

static const registered_layer *functions_of(const layer *layer) { return (const registered_layer *)layer->type; }

/* The caller's functions start with no message, so that any after a failure is theirs. */
static const registered_layer *enter(const layer *layer) {
  shale_error_set(SHALE_OK, "");
  return functions_of(layer);
}

static shale_status blame(const layer *layer, const char *function, shale_status status) {
  if (status == SHALE_OK) return status;
  const char *reason = shale_error_message();
  return FAIL(status, "layer '%s': the %s function of '%s' failed%s%s", layer->name, function, layer->type_name,
              *reason ? ": " : "", reason);
}

static shale_status configure(layer *layer, options *reader) {
  layer_read_activation(layer, reader);
  device *device = layer->weights->device;
  void *callers = gpu_enter(device);
  shale_status status = enter(layer)->setup(layer, functions_of(layer)->user);
  gpu_leave(device, callers);
  TRY(blame(layer, "setup", status));
  if (layer->input_count + layer->weights_taken <= OPERAND_LIMIT) return SHALE_OK;
  return REFUSE("layer '%s' has more than %d inputs and weights", layer->name, OPERAND_LIMIT);
}

static void addresses(const block *blocks, int count, void **result) {
  for (int i = 0; i < count; i++) result[i] = block_data(blocks[i]);
}

static shale_status call_forward(void *argument, const kernel *k) {
  const layer *layer = argument;
  void *in[OPERAND_LIMIT];
  addresses(k->in, k->inputs, in);
  const void *const *inputs = (const void *const *)in;
  return blame(layer, "forward",
               enter(layer)->forward(layer, functions_of(layer)->user, k->out[0].columns, inputs,
                                     inputs + layer->input_count, block_data(k->out[0])));
}

static shale_status call_backward(void *argument, const kernel *k) {
  const layer *layer = argument;
  void *in[OPERAND_LIMIT + 1] = {0}, *out[OPERAND_LIMIT];
  addresses(k->in, k->inputs, in);
  addresses(k->out, k->outputs, out);
  const void *const *inputs = (const void *const *)in;
  return blame(layer, "backward",
               enter(layer)->backward(layer, functions_of(layer)->user, k->in[0].columns, inputs,
                                      inputs + layer->input_count, in[k->outputs], out, out + layer->input_count));
}

/* The gradient's node has an output for each operand that wants one, and `wanted` has their bits. */
typedef struct {
  const layer *layer;
  uint32_t wanted;
} custom_attributes;

static void lower_backward(plan *plan, const node *node) {
  const custom_attributes *own = node->attributes;
  const int count = node->input_count - 1;
  block in[OPERAND_LIMIT + 1], out[OPERAND_LIMIT] = {0};
  for (int i = 0; i < node->input_count; i++) in[i] = node->inputs[i]->local;
  for (int i = 0, output = 0; i < count; i++)
    if (own->wanted >> i & 1) out[i] = node->outputs[output++]->local;
  plan_call(plan, call_backward, (void *)own->layer,
            (kernel){.inputs = count + 1, .outputs = count, .in = in, .out = out});
}

/* The weights' gradients are sums over this rank's samples alone. */
static void place_backward(tape *tape, node *node) {
  for (int i = 0; i < node->input_count; i++)
    node->inputs[i] = tape_move_to_usual(tape, node->inputs[i], LAYOUT_COLUMN);
  for (int i = 0; i < node->output_count; i++) {
    value *gradient = node->outputs[i];
    gradient->layout = tape_usual_layout(tape, gradient->form, LAYOUT_COLUMN);
    if (!gradient->form.domain) gradient->partial = tape_live_axes(tape, OVER_ALL);
  }
}

static const operation backward_operation = {.name = "custom backward",
                                             .attributes_size = sizeof(custom_attributes),
                                             .place = place_backward,
                                             .lower = lower_backward};

static void adjoint(tape *tape, const node *node) {
  custom_attributes own = *(const custom_attributes *)node->attributes;
  if (!functions_of(own.layer)->backward) {
    plan_check(tape->plan,
               REFUSE("layer '%s' has no backward function, so it cannot be trained through", own.layer->name));
    return;
  }
  value *operands[OPERAND_LIMIT + 1];
  form forms[OPERAND_LIMIT];
  int outputs = 0;
  for (int i = 0; i < node->input_count; i++) {
    operands[i] = node->inputs[i];
    if (!wants_gradient(operands[i])) continue;
    own.wanted |= 1U << i;
    forms[outputs++] = operands[i]->form;
  }
  operands[node->input_count] = node->outputs[0]->gradient;
  const struct node *terms =
      tape_add_node(tape, &backward_operation, operands, node->input_count + 1, forms, outputs, &own);
  for (int i = 0, output = 0; terms && i < node->input_count; i++)
    if (own.wanted >> i & 1) tape_add_gradient(tape, node->inputs[i], terms->outputs[output++]);
}

static void lower_forward(plan *plan, const node *node) {
  block in[OPERAND_LIMIT];
  for (int i = 0; i < node->input_count; i++) in[i] = node->inputs[i]->local;
  plan_call(plan, call_forward, (void *)((const custom_attributes *)node->attributes)->layer,
            (kernel){.inputs = node->input_count, .in = in, WRITES(node->outputs[0]->local)});
}

static const operation forward_operation = {.name = "custom",
                                            .attributes_size = sizeof(custom_attributes),
                                            .has_effect = true, /* for all that Shale knows */
                                            .adjoint = adjoint,
                                            .lower = lower_forward};

static value *describe(tape *tape, const layer_call *call) {
  const layer *layer = call->layer;
  value *operands[OPERAND_LIMIT];
  int count = 0;
  for (; count < layer->input_count; count++) {
    value *x = call->inputs[count];
    operands[count] = x->producer || block_is_contiguous(x->local) ? x : tape_concat(tape, &x, 1);
  }
  for (int i = 0; i < layer->module->weight_count; i++) operands[count++] = call->weights[i];
  return tape_apply(tape, &forward_operation, operands, count, form_with_channels(call->inputs[0]->form, layer->width),
                    &(custom_attributes){.layer = layer});
}

shale_status shale_layer_register(shale_context *context, const char *type, shale_layer_setup *setup,
                                  shale_layer_forward *forward, shale_layer_backward *backward, void *user) {
  ENTER(context);
  TRY(comm_check(&context->comm, "shale_layer_register(%s)", or_empty(type)));
  if (!type || !setup || !forward) return REFUSE("a layer type needs a name, a setup and a forward function");
  /* A built-in name may be taken over, so that a later release's new layers break no program. */
  const registered_layer own = {.type = {.name = pool_format(&context->pool, "%s", type),
                                         .least_inputs = 1,
                                         .most_inputs = OPERAND_LIMIT,
                                         .calls_host = true,
                                         .configure = configure,
                                         .describe = describe},
                                .setup = setup,
                                .forward = forward,
                                .backward = backward,
                                .user = user,
                                .next = context->layer_types};
  registered_layer *kept = pool_copy(&context->pool, &own, 1, sizeof own);
  TRY(comm_agree(&context->comm, kept && own.type.name ? SHALE_OK : SHALE_ERROR_MEMORY));
  context->layer_types = kept;
  return SHALE_OK;
}

int64_t shale_layer_input_width(const shale_layer *layer, int index) {
  if (!layer) return 0;
  return index >= 0 && index < layer->input_count ? layer->inputs[index]->width : 0;
}

int64_t shale_layer_width(const shale_layer *layer) { return layer ? layer->width : 0; }

shale_dtype shale_layer_dtype(const shale_layer *layer) { return layer ? layer->weights->dtype : SHALE_F32; }

const char *shale_layer_device(const shale_layer *layer) { return layer ? layer->weights->device->name : NULL; }

double shale_layer_option(const shale_layer *layer, const char *key, double fallback) {
  GUARD_ARITHMETIC();
  if (!layer || !key) return fallback;
  const option *node = option_find(layer->options, key);
  if (node && layer->reader) return options_real(layer->reader, node->key, fallback, -INFINITY, INFINITY);
  if (node) option_to_real(node, -INFINITY, INFINITY, &fallback);
  return fallback;
}

void shale_layer_set_width(shale_layer *layer, int64_t width) {
  if (!layer) return;
  if (layer->reader) layer_set_width(layer, width);
}

static shale_status add_weight(layer *layer, const char *key, int64_t rows, int64_t columns, const char *text) {
  if (!key || rows < 1 || columns < 1 || rows > WIDTH_LIMIT || columns > WIDTH_LIMIT)
    return REFUSE("layer '%s': a weight needs a key, and cannot be %lld x %lld", layer->name, (long long)rows,
                  (long long)columns);
  options own;
  TRY(options_open_text(&own, layer->weights->pool, text));
  const option *usual = options_node(&own, "init"), *given = options_node(layer->reader, "init");
  const bool frozen = options_flag(&own, "frozen", false);
  TRY(options_close(&own));
  initializer start = initializer_within(1 / sqrt((double)layer->inputs[0]->width));
  if (usual || given) TRY(initializer_read(usual ? usual : given, columns, rows, &start));
  weight *made = layer_add_weight(layer, key, rows, columns == 1 ? 0 : columns, start);
  if (!made) return SHALE_OK; /* it is shared, or the layer's reader has the failure */
  made->initializer = start;
  made->trained &= !frozen;
  return SHALE_OK;
}

void shale_layer_add_weight(shale_layer *layer, const char *key, int64_t rows, int64_t columns, const char *options) {
  GUARD_ARITHMETIC();
  if (!layer) return;
  if (layer->reader) fault_keep(&layer->reader->fault, add_weight(layer, key, rows, columns, options));
}
