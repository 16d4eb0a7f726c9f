/* Warns of the parts of a model, and the keys of its layers, that have no effect. */
#include "model/members.h"

#include <string.h>
#include <strings.h>

static void advise_on_sharing(comm *comm, const layer *l) {
  static const char *const of_weights[] = {"init", "frozen", "weight_decay", "weights", "layout"};
  for (int i = 0; i < COUNT(of_weights); i++)
    if (option_find(l->options, of_weights[i]))
      WARN(comm, "layer '%s': %s has no effect, since it shares the weights of '%s'", l->name, of_weights[i],
           l->module->name);
}

static void advise_on_keys(comm *comm, const layer *l) {
  if (l->borrows) {
    if (option_find(l->options, "share")) advise_on_sharing(comm, l);
    return;
  }
  const option *layout = option_find(l->options, "layout");
  if (layout && strcasecmp(layout->text, "element") == 0 && (l->type->uses_graph || l->type->calls_host))
    WARN(comm, "layer '%s': layout element has no effect, since %s runs in column layout", l->name, l->type_name);
  const bool as_the_model =
      layout && strcasecmp(layout->text, l->tensor.model->splits_grids ? "domain" : "column") == 0;
  if (layout && !as_the_model && l->type != &block_layer && layer_field_input(l))
    WARN(comm, "layer '%s': layout %s has no effect, since all of a model's fields lie alike", l->name, layout->text);
  if (option_find(l->options, "init") && l->module->weights && l->module->weights->file)
    WARN(comm, "layer '%s': init has no effect, since its weights come from a file", l->name);
  if (option_find(l->options, "weight_decay") && module_parameters(l->module) == 0)
    WARN(comm, "layer '%s': weight_decay has no effect, since it is frozen", l->name);
  if (l->type == &block_layer && option_find(l->options, "shared") && !option_find(l->options, "times"))
    WARN(comm, "block '%s': shared has no effect without times", l->name);
}

/* The last round of a block often makes what only a further round would read. */
static bool is_needed_in_any_round(const shale_model *model, const layer *l) {
  for (const layer *other = model->first; other && l->place.depth > 0; other = other->next)
    if (other->options == l->options && other->needed) return true;
  return l->needed;
}

static void advise_on_input(comm *comm, const layer *l) {
  if (l->kind == DOMAIN_EDGES)
    WARN(comm,
         "the edge features have no effect, since no layer reads '%s'; gcn and aggregate take a weight for "
         "each edge as a second input, as in inputs: [input, %s]",
         l->name, l->name);
  else
    WARN(comm, "the input '%s' has no effect, since no output depends on it", l->name);
}

void model_advise(const shale_model *model) {
  comm *comm = &model->context->comm;
  const layer *last_unneeded = NULL;
  int unneeded = 0;
  for (const layer *l = model->first; l; l = l->next) {
    if (l->place.is_alias || l->place.later_round) continue;
    if (l->type) advise_on_keys(comm, l);
    if (!l->type && !l->needed) advise_on_input(comm, l);
    /* A block's other outputs may serve, and if none does, its layers are named. */
    if (!l->type || l->type == &block_layer || l->needed || is_needed_in_any_round(model, l)) continue;
    last_unneeded = l;
    unneeded++;
  }
  if (model->splits_grids && !model->has_fields)
    WARN(comm, "layout domain has no effect, since the model has no field");
  if (model->split.axes > 0 && !model->splits_grids) WARN(comm, "split has no effect without layout: domain");
  if (unneeded == 1) WARN(comm, "layer '%s' has no effect, since no output depends on it", last_unneeded->name);
  if (unneeded > 1)
    WARN(comm, "layer '%s' and %d before it have no effect, since no output depends on them", last_unneeded->name,
         unneeded - 1);
}

void model_advise_on_scalings(const shale_model *model) {
  const end_facts edges = model_input_on(model, DOMAIN_EDGES);
  if (!edges.layer) return;
  const normalization *own = edges.normalization;
  const bool spoils = own->kind == NORMALIZE_L1 || (own->kind == NORMALIZE_AFFINE && own->mean[0] != 0);
  if (!spoils) return;
  for (const layer *l = model->first; l; l = l->next)
    if (l->input_count == 2 && l->inputs[1] == edges.layer && !l->place.later_round &&
        (strcmp(l->type_name, "gcn") == 0 || strcmp(l->type_name, "aggregate") == 0))
      WARN(&model->context->comm, "layer '%s' takes edge weights, which normalize_edges %s; max keeps their ratios",
           l->name, own->kind == NORMALIZE_L1 ? "makes all 1" : "makes partly negative");
}
