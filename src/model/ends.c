/* What a model tells of its inputs and outputs. */
#include "model/ends.h"

#include "model/members.h"

#include <string.h>

static end_facts facts_of(layer *end) {
  return (end_facts){.layer = end,
                     .name = end->name,
                     .kind = end->kind,
                     .width = end->width,
                     .grid = end->grid,
                     .order = end->order,
                     .id_count = end->id_count,
                     .options = end->options,
                     .normalization = &end->normalization};
}

end_facts model_input_facts(const shale_model *model, int index) { return facts_of(model->inputs[index]); }

end_facts model_output_facts(const shale_model *model, int index) { return facts_of(model->outputs[index]); }

end_facts model_input_on(const shale_model *model, domain_kind kind) {
  for (int i = 0; i < model->input_count; i++)
    if (model->inputs[i]->kind == kind) return facts_of(model->inputs[i]);
  return (end_facts){0};
}

shale_dtype end_dtype(const layer *end) {
  if (end->id_count > 0) return SHALE_F64;
  return end->normalization.kind == NORMALIZE_AFFINE ? end->normalization.figures.dtype : end->weights->dtype;
}

const char *end_squashing(const layer *output) {
  const layer *maker = layer_origin((layer *)output);
  if (maker->activation) return strcmp(maker->activation, "sigmoid(a)") == 0 ? "sigmoid" : NULL;
  if (!maker->type) return NULL;
  return strcmp(maker->type_name, "softmax") == 0 || strcmp(maker->type_name, "sigmoid") == 0 ? maker->type_name : NULL;
}

int end_added_input(const layer *output) {
  const layer *maker = layer_origin((layer *)output);
  if (!maker->type) return -1;
  const option *expression = option_find(maker->options, "expr");
  const bool adds = expression ? strcmp(maker->type_name, "expr") == 0 && strpbrk(expression->text, "+-")
                               : strcmp(maker->type_name, "add") == 0;
  for (int i = 0; adds && i < maker->input_count; i++)
    if (!maker->inputs[i]->type && maker->inputs[i]->width == maker->width) return maker->inputs[i]->index;
  return -1;
}

void model_set_constant(shale_model *model, domain_kind kind, bool constant) {
  for (int i = 0; i < model->input_count; i++)
    if (model->inputs[i]->kind == kind) model->inputs[i]->constant = constant;
}
