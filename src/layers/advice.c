/* Warns of the parts of a model, and the keys of its layers, that have no effect. */
#include "layers/layer.h"

#include <strings.h>

static void advise_on_keys(comm *comm, const layer *l) {
  const option *layout = option_find(l->options, "layout");
  if (layout && strcasecmp(layout->text, "element") == 0 && (l->type->uses_graph || l->type->calls_host))
    WARN(comm, "layer '%s': layout element has no effect, since %s runs in column layout", l->name, l->type_name);
  if (option_find(l->options, "init") && l->weights_file)
    WARN(comm, "layer '%s': init has no effect, since its weights come from a file", l->name);
  if (option_find(l->options, "weight_decay") && layer_parameters(l) == 0)
    WARN(comm, "layer '%s': weight_decay has no effect, since it is frozen", l->name);
}

void model_advise(const shale_model *model) {
  comm *comm = &model->context->comm;
  const layer *last_unneeded = NULL;
  int unneeded = 0;
  for (const layer *l = model->first; l; l = l->next) {
    if (l->type) advise_on_keys(comm, l);
    if (l->needed) continue;
    if (l->type) {
      last_unneeded = l;
      unneeded++;
    } else if (l->kind == KIND_EDGE) {
      WARN(comm,
           "the edge features have no effect, since no layer reads '%s'; gcn and aggregate take a weight for "
           "each edge as a second input, as in inputs: [input, %s]",
           l->name, l->name);
    } else {
      WARN(comm, "the input '%s' has no effect, since no output depends on it", l->name);
    }
  }
  if (unneeded == 1) WARN(comm, "layer '%s' has no effect, since no output depends on it", last_unneeded->name);
  if (unneeded > 1)
    WARN(comm, "layer '%s' and %d before it have no effect, since no output depends on them", last_unneeded->name,
         unneeded - 1);
}
