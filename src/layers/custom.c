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
  device *device = layer->tensor.model->device;
  void *callers = gpu_enter(device);
  shale_status status = enter(layer)->setup(layer, functions_of(layer)->user);
  gpu_leave(device, callers);
  TRY(blame(layer, "setup", status));
  if (layer->input_count + layer->weight_count <= OPERAND_LIMIT) return SHALE_OK;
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

static void backward(tape *tape, const node *node) {
  layer *layer = *(struct shale_layer **)node->state;
  if (!functions_of(layer)->backward) {
    plan_check(tape->plan, REFUSE("layer '%s' has no backward function, so it cannot be trained through", layer->name));
    return;
  }
  int count = node->input_count;
  block in[OPERAND_LIMIT + 1], out[OPERAND_LIMIT] = {0};
  for (int i = 0; i < count; i++) {
    in[i] = node->inputs[i]->matrix.local;
    if (node->inputs[i]->needs_gradient) out[i] = tape_gradient_begin(tape, node->inputs[i]);
  }
  in[count] = node->result->gradient;
  plan_call(tape->plan, call_backward, layer, (kernel){.inputs = count + 1, .outputs = count, .in = in, .out = out});
  for (int i = 0; i < count; i++)
    if (node->inputs[i]->needs_gradient) tape_gradient_end(tape, node->inputs[i], out[i]);
}

static value *record(tape *tape, const layer *layer, value *const *inputs) {
  value *operands[OPERAND_LIMIT];
  block in[OPERAND_LIMIT];
  int count = 0;
  for (; count < layer->input_count; count++) {
    value *x = inputs[count];
    operands[count] = block_is_contiguous(x->matrix.local) ? x : tape_spread(tape, x, x->matrix.layout);
  }
  for (int i = 0; i < layer->weight_count; i++) operands[count++] = tape->weights[layer->weights->index + i];
  for (int i = 0; i < count; i++) in[i] = operands[i]->matrix.local;
  node *node = NULL;
  value *result = tape_result(tape, layer_layout(tape, layer), operands, count, false, sizeof(void *), &node);
  if (!node) return result;
  *(const struct shale_layer **)node->state = layer;
  node->backward = backward;
  plan_call(tape->plan, call_forward, (void *)layer, (kernel){.inputs = count, .in = in, WRITES(result->matrix.local)});
  return result;
}

shale_status shale_layer_register(shale_context *context, const char *type, shale_layer_setup *setup,
                                  shale_layer_forward *forward, shale_layer_backward *backward, void *user) {
  ENTER(context);
  TRY(comm_check(&context->comm, "shale_layer_register(%s)", or_empty(type)));
  if (!type || !setup || !forward) return REFUSE("a layer type needs a name, a setup and a forward function");
  /* A built-in name may be taken over, so that a later release's new layers break no program. */
  registered_layer own = {{pool_format(&context->pool, "%s", type), 1, OPERAND_LIMIT, .calls_host = true,
                           .configure = configure, .record = record},
                          setup,
                          forward,
                          backward,
                          user,
                          context->layer_types};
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

shale_dtype shale_layer_dtype(const shale_layer *layer) { return layer ? layer->tensor.model->dtype : SHALE_F32; }

const char *shale_layer_device(const shale_layer *layer) { return layer ? layer->tensor.model->device->name : NULL; }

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
  TRY(options_open_text(&own, &layer->tensor.model->pool, text));
  const option *usual = options_node(&own, "init"), *given = options_node(layer->reader, "init");
  const bool frozen = options_flag(&own, "frozen", false);
  TRY(options_close(&own));
  initializer start = initializer_within(1 / sqrt((double)layer->inputs[0]->width));
  if (usual || given) TRY(initializer_read(usual ? usual : given, columns, rows, &start));
  weight *made = layer_add_weight(layer, key, rows, columns == 1 ? 0 : columns, start);
  if (!made) return SHALE_OK; /* the layer's reader has the failure */
  made->initializer = start;
  made->trained &= !frozen;
  return SHALE_OK;
}

void shale_layer_add_weight(shale_layer *layer, const char *key, int64_t rows, int64_t columns, const char *options) {
  GUARD_ARITHMETIC();
  if (!layer) return;
  if (layer->reader) fault_keep(&layer->reader->fault, add_weight(layer, key, rows, columns, options));
}
