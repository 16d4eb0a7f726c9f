/* The table of layer types. */
#include "layers/layer.h"

#include "base/text.h"

#include <string.h>

extern const layer_type dense_layer, expression_layer, add_layer, operator_layer, concat_layer, slice_layer,
    reshape_layer, dropout_layer, noise_layer, softmax_layer, log_softmax_layer, layer_norm_layer, batch_norm_layer,
    gcn_layer, sage_layer, gat_layer, aggregate_layer, degree_norm_layer, gather_layer, scatter_layer, conv_layer,
    conv_transpose_layer, max_pool_layer, avg_pool_layer, global_pool_layer, resize_layer, pad_layer, group_norm_layer,
    instance_norm_layer, flatten_layer, field_layer, derivative_layer, lstm_layer, gru_layer, attention_layer,
    embedding_layer, position_layer, spectral_layer, constant_layer, permute_layer, reduce_layer, rnn_layer,
    fix_grid_layer;

static const layer_type *const types[] = {&dense_layer,         &expression_layer,  &add_layer,
                                          &concat_layer,        &slice_layer,       &reshape_layer,
                                          &dropout_layer,       &noise_layer,       &softmax_layer,
                                          &log_softmax_layer,   &layer_norm_layer,  &batch_norm_layer,
                                          &gcn_layer,           &sage_layer,        &gat_layer,
                                          &aggregate_layer,     &degree_norm_layer, &gather_layer,
                                          &scatter_layer,       &conv_layer,        &conv_transpose_layer,
                                          &max_pool_layer,      &avg_pool_layer,    &global_pool_layer,
                                          &resize_layer,        &pad_layer,         &group_norm_layer,
                                          &instance_norm_layer, &flatten_layer,     &field_layer,
                                          &derivative_layer,    &lstm_layer,        &gru_layer,
                                          &attention_layer,     &embedding_layer,   &position_layer,
                                          &spectral_layer,      &constant_layer,    &permute_layer,
                                          &reduce_layer,        &rnn_layer,         &fix_grid_layer,
                                          &block_layer};

static bool matches(const layer_type *candidate, suggestion *name, const layer_type **type) {
  suggestion_offer(name, candidate->name);
  *type = candidate;
  return strcmp(candidate->name, name->typed) == 0;
}

shale_status layer_type_find(const shale_context *context, const char *name, const layer_type **type) {
  suggestion nearest = {.typed = name};
  for (const registered_layer *own = context->layer_types; own; own = own->next)
    if (matches(&own->type, &nearest, type)) return SHALE_OK;
  /* A caller's operator keeps a name that a later release gave to a layer. */
  const bool is_operator = registry_arity(&context->registry, name) > 0;
  for (int i = 0; i < COUNT(types); i++)
    if (matches(types[i], &nearest, type) && !(is_operator && types[i]->format_version > 1)) return SHALE_OK;
  *type = &operator_layer;
  if (is_operator) return SHALE_OK;
  for (int i = 0; registry_name(&context->registry, i); i++)
    suggestion_offer(&nearest, registry_name(&context->registry, i));
  return REFUSE("unknown layer type '%s'%s", name, suggestion_phrase(&nearest).text);
}
