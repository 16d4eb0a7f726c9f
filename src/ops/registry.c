/* Finds operators by name, and keeps those that a caller registers. */
#include "base/text.h"
#include "ops/operators.h"

const shale_operator *registry_at(const registry *registry, int index) {
  if (index < OPERATOR_REGISTERED) return index >= 0 ? builtin_operators[index] : NULL;
  index -= OPERATOR_REGISTERED;
  return registry && index < registry->count ? registry->operators[index] : NULL;
}

const char *registry_name(const registry *registry, int index) {
  const shale_operator *found = registry_at(registry, index);
  return found ? found->name : NULL;
}

int registry_find(const registry *registry, const char *name) {
  for (int index = 0;; index++) {
    const char *known = registry_name(registry, index);
    if (!known || !name) return -1;
    if (known[0] == name[0] && strcmp(known, name) == 0) return index;
  }
}

int registry_arity(const registry *registry, const char *name) {
  const shale_operator *found = registry_at(registry, registry_find(registry, name));
  return found ? found->arity : 0;
}

shale_status registry_refuse(const registry *registry, const char *name) {
  suggestion nearest = {.typed = name};
  for (int index = 0; registry_at(registry, index); index++) suggestion_offer(&nearest, registry_name(registry, index));
  return REFUSE("unknown operator '%s'%s", name, suggestion_phrase(&nearest).text);
}

/* A single letter would be an input. */
static bool is_usable_name(const char *name) {
  size_t length = strlen(name);
  return length >= 2 && length <= OPERATOR_NAME_LIMIT && strspn(name, NAME_CHARACTERS) == length &&
         (name[0] < '0' || name[0] > '9') && strcmp(name, "inf") != 0 && strcmp(name, "nan") != 0;
}

/* The first release's descriptor ends with `cuda`. A field after that may be read only where `size` covers it. A
 * descriptor from a later header than the library's is longer, and what it adds is ignored. */
enum { FIRST_RELEASED_SIZE = offsetof(shale_operator, cuda) + sizeof(const void *) };

static shale_status check_descriptor(const shale_operator *d) {
  if (!d) return REFUSE("the operator's descriptor is NULL");
  if (d->size < FIRST_RELEASED_SIZE || !d->name || d->arity < 1 || d->arity > 2)
    return REFUSE("the operator's descriptor was not made by SHALE_UNARY or SHALE_BINARY");
  if (!is_usable_name(d->name))
    return REFUSE("'%s' cannot name an operator: expected 2 to %d letters, digits or '_', and not a number", d->name,
                  OPERATOR_NAME_LIMIT);
  if (d->arity == 1 && (d->parts[1].reads & SHALE_READS_b))
    return REFUSE("the unary operator '%s' keeps b; expected none, x, y or xy", d->name);
  return SHALE_OK;
}

shale_status registry_add(pool *pool, registry *registry, const shale_operator *descriptor) {
  TRY(check_descriptor(descriptor));
  const shale_operator *known = registry_at(registry, registry_find(registry, descriptor->name));
  if (known) return known == descriptor ? SHALE_OK : REFUSE("there is already an operator '%s'", descriptor->name);
  const shale_operator **operators =
      pool_resize(pool, registry->operators, registry->count + 1, sizeof(const shale_operator *));
  if (!operators) return SHALE_ERROR_MEMORY;
  operators[registry->count++] = descriptor;
  registry->operators = operators;
  return SHALE_OK;
}
