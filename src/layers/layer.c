/* What all layer types are written with: widths, and their modules' weights. */
#include "layers/layer.h"

#include <math.h>
#include <string.h>

void layer_set_width(layer *layer, int64_t width) {
  layer->shape = (shape){.dimensions = 1, .extents = {width}};
  layer->width = width;
}

int64_t layer_read_units(layer *layer, options *reader) {
  options_require(reader, "units");
  layer_set_width(layer, options_integer(reader, "units", 1, 1, WIDTH_LIMIT));
  layer_read_activation(layer, reader);
  return layer->width;
}

layer *layer_origin(layer *l) {
  while (l->type == &block_layer && !l->activation) l = l->inputs[0];
  return l;
}

int64_t module_parameters(const module *module) {
  int64_t count = 0;
  const weight *w = module->weights;
  for (int i = 0; i < module->weight_count; i++, w = w->next)
    if (w->trained) count += matrix_rows(&w->value) * matrix_columns(&w->value);
  return count;
}

static shale_status check_borrowed(const layer *layer, const weight *wanted) {
  const module *module = layer->module;
  if (layer->weights_taken >= module->weight_count)
    return OPTION_REFUSE(layer->options, "layer '%s' has a %s, which '%s' lacks, so it cannot share its weights",
                         layer->name, wanted->key, module->name);
  const weight *held = layer->weights->at[module->weights->index + layer->weights_taken];
  const matrix *mine = &wanted->value, *theirs = &held->value;
  if (strcmp(held->key, wanted->key) == 0 && matrix_rows(mine) == matrix_rows(theirs) &&
      matrix_columns(mine) == matrix_columns(theirs))
    return SHALE_OK;
  return OPTION_REFUSE(layer->options, "layer '%s' needs a %s of %lld x %lld, but would share '%s' of %lld x %lld",
                       layer->name, wanted->key, (long long)matrix_rows(mine), (long long)matrix_columns(mine),
                       held->name, (long long)matrix_rows(theirs), (long long)matrix_columns(theirs));
}

static shale_status append(layer *layer, weight fresh, weight **result) {
  weight_list *list = layer->weights;
  module *module = layer->module;
  fresh.name = pool_format(list->pool, "%s.%s", module->name, fresh.key);
  fresh.index = list->count;
  weight *made = fresh.name ? pool_copy(list->pool, &fresh, 1, sizeof fresh) : NULL;
  const weight *named = made ? names_add(list->pool, &list->names, made->name, made) : NULL;
  weight **at = named ? pool_make_room(list->pool, list->at, list->count, sizeof(weight *)) : NULL;
  if (!at) return SHALE_ERROR_MEMORY;
  list->at = at;
  if (named != made) return OPTION_REFUSE(layer->options, "two weights are called '%s'", made->name);

  made->key = made->name + strlen(module->name) + 1; /* the caller's own may not last */
  *(list->count > 0 ? &at[list->count - 1]->next : &list->first) = made;
  at[list->count++] = made;
  if (module->weight_count++ == 0) module->weights = made;
  *result = made;
  return SHALE_OK;
}

void layer_read_files(layer *layer, options *reader) {
  const option *files = options_node(reader, "weights");
  if (files && files->kind == OPTION_LIST)
    fault_keep(
        &reader->fault,
        OPTION_REFUSE(
            files,
            "weights is a list; expected a file, or an array for each weight, as in {weight: w.npy, bias: b.npy}"));
  else if (files && !layer->borrows)
    layer->module->file = files;
}

void weight_lay_out(weight *w, layout_kind kind) {
  const matrix *value = &w->value;
  distribution layout = matrix_weight_layout(&value->context->comm, matrix_rows(value), matrix_columns(value), kind);
  if (w->is_vector) layout.columns = rule_whole(1);
  w->value = matrix_describe(value->context, value->device, value->local.dtype, layout);
}

static weight *add_weight(layer *layer, const char *key, int64_t rows, int64_t columns, int64_t taps,
                          initializer usual) {
  const weight_list *list = layer->weights;
  options *reader = layer->reader;
  const option *init = options_node(reader, "init");
  if (init && (columns > 0 || strcmp(key, "weight") == 0))
    fault_keep(&reader->fault, initializer_read(init, MAX(columns, 1), rows * taps, &usual));
  layer_read_files(layer, reader);

  const distribution layout = {rule_whole(rows), rule_whole(MAX(columns, 1))};
  weight wanted = {.key = key,
                   .shape = {.dimensions = columns > 0 ? 2 : 1, .extents = {rows, columns}},
                   .value = matrix_describe(list->context, list->device, list->dtype, layout),
                   .is_vector = columns == 0,
                   .initializer = usual,
                   .trained = !options_flag(reader, "frozen", layer->frozen),
                   .file = layer->module->file,
                   .decay = options_real(reader, "weight_decay", NAN, 0, INFINITY)};
  weight_lay_out(&wanted, layer->layout);
  weight *made = NULL;
  fault_keep(&reader->fault, layer->borrows ? check_borrowed(layer, &wanted) : append(layer, wanted, &made));
  layer->weights_taken++;
  return made;
}

weight *layer_add_weight(layer *layer, const char *key, int64_t rows, int64_t columns, initializer usual) {
  return add_weight(layer, key, rows, columns, 1, usual);
}

void layer_add_kernel(layer *layer, int64_t rows, int64_t channels, grid_shape kernel, initializer usual) {
  weight *made = add_weight(layer, "weight", rows, channels * grid_cells(kernel), grid_cells(kernel), usual);
  if (made)
    made->shape.dimensions = 1 + field_list_extents(ORDER_CHANNELS_FIRST, channels, kernel, made->shape.extents + 1);
}

value *call_weight(const layer_call *call, const char *key) {
  const module *module = call->layer->module;
  const weight *w = module->weights;
  for (int i = 0; i < module->weight_count; i++, w = w->next)
    if (strcmp(w->key, key) == 0) return call->weights[i];
  return NULL;
}

value *call_within_lengths(tape *tape, const layer_call *call, value *x, double filler) {
  return call->lengths.valid ? tape_map(tape, "where(b, a, $0)", VALUES(x, call->lengths.valid), SCALARS(filler)) : x;
}
