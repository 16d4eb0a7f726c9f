/* Gives sketches their names, and writes them as a job's layers. */
#include "model/onnx/sketch.h"

#include <stdio.h>
#include <string.h>

enum { NAME_LIMIT = 100 };

static const char name_characters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-";

const char *sketch_claim_name(sketch_list *list, const char *wanted) {
  char *stem = pool_format(list->pool, "%.*s", NAME_LIMIT, *wanted ? wanted : "_");
  int *own = POOL_NEW(list->pool, int, 1); /* how many have wanted it since */
  if (!stem || !own) return NULL;
  for (char *c = stem; *c; c++)
    if (!strchr(name_characters, *c)) *c = '_';

  int *rivals = names_add(list->pool, &list->names, stem, own);
  if (rivals == own) return stem;
  while (rivals) {
    const char *name = pool_format(list->pool, "%s_%d", stem, 1 + ++*rivals);
    const int *holder = name ? names_add(list->pool, &list->names, name, own) : NULL;
    if (holder == own) return name;
    if (!holder) break;
  }
  return NULL;
}

/* "encoder.0" from a weight that is called "encoder.0.weight". */
static bool name_from_weights(const sketch *s, phrase *name) {
  for (const sketch_weight *w = s->weights; w && w < s->weights + s->weight_count; w++) {
    const char *full = or_empty(w->values.name), *dot = strrchr(full, '.');
    if (!dot || dot == full || strcmp(dot + 1, w->key) != 0) continue;
    snprintf(name->text, sizeof name->text, "%.*s", (int)MIN(dot - full, NAME_LIMIT), full);
    return true;
  }
  return false;
}

/* One exporter calls a node "/body/body.0/conv/Conv", for the module body.0.conv. */
static bool name_from_node(const char *node, phrase *name) {
  *name = (phrase){""};
  for (const char *part = node + 1, *end = NULL; *node == '/' && (end = strchr(part, '/')); part = end + 1) {
    const size_t length = (size_t)(end - part), used = strlen(name->text);
    if (used >= NAME_LIMIT) break;
    if (strncmp(end + 1, part, length) == 0 && end[1 + length] == '.') continue;
    snprintf(name->text + used, sizeof name->text - used, "%s%.*s", used ? "." : "", (int)MIN(length, NAME_LIMIT),
             part);
  }
  return *name->text;
}

/* The other notes "['', 'body', 'body.0.conv', 'conv2d']" beside it. */
static bool name_from_scopes(const char *scopes, phrase *name) {
  const char *starts[2] = {0};
  for (const char *quote = scopes; (quote = strstr(quote, ", '")); quote++) {
    starts[0] = starts[1];
    starts[1] = quote + 3;
  }
  if (starts[0])
    snprintf(name->text, sizeof name->text, "%.*s", (int)MIN(strcspn(starts[0], "'"), NAME_LIMIT), starts[0]);
  return starts[0];
}

/* Copies of a module have the same values under other names. One that is used twice keeps a name at least: that of its
 * bias, where its matrix was transposed for each use. */
static bool has_same_weights(const sketch *a, const sketch *b) {
  if (strcmp(a->type, b->type) != 0 || a->weight_count != b->weight_count || a->frozen != b->frozen) return false;
  bool named_alike = false;
  for (int i = 0; i < a->weight_count; i++) {
    const sketch_weight *own = &a->weights[i], *other = &b->weights[i];
    if (strcmp(own->key, other->key) != 0 || !constant_is(&own->values, &other->values)) return false;
    named_alike |= own->values.name == other->values.name;
  }
  return named_alike;
}

/* Exporters also store once the weights that merely start alike, as norms' do. */
static bool starts_level(const sketch *s) {
  enum { SAMPLE = 64 };
  const constant *first = &s->weights[0].values;
  for (int64_t i = 1; i < MIN(tensor_entries(first->shape), SAMPLE); i++)
    if (constant_at(first, i) != constant_at(first, 0)) return false;
  return true;
}

static void find_owners(sketch *const *live, int count) {
  for (int i = 0; i < count; i++) {
    if (live[i]->weight_count == 0 || starts_level(live[i])) continue;
    for (int k = 0; k < i && !live[i]->shares; k++)
      if (live[k]->weight_count > 0 && has_same_weights(live[k], live[i])) live[i]->shares = live[k];
  }
}

/* The operator that a formula is all of, as relu is of "relu(A)"; or add; or "". */
static phrase operator_of(const sketch *s) {
  phrase name = {""};
  const size_t length = s->formula ? strcspn(s->formula, "(") : 0;
  if (length > 0 && strcmp(s->formula + length, "(A)") == 0)
    snprintf(name.text, sizeof name.text, "%.*s", (int)length, s->formula);
  return s->formula && strcmp(s->formula, "(A + B)") == 0 ? (phrase){"add"} : name;
}

/* Names that the file has come first. The others are of a type and a place. */
static void give_names(sketch_list *list, sketch *const *live, int count) {
  phrase name;
  for (int i = 0; i < count; i++)
    if (!live[i]->name && !live[i]->shares && name_from_weights(live[i], &name))
      live[i]->name = sketch_claim_name(list, name.text);
  for (int i = 0; i < count; i++) {
    sketch *s = live[i];
    if (s->name) continue;
    const bool of_module =
        s->weight_count > 0 && !s->frozen && (name_from_scopes(s->scopes, &name) || name_from_node(s->node, &name));
    if (!of_module)
      snprintf(name.text, sizeof name.text, "%.60s_%d", *operator_of(s).text ? operator_of(s).text : s->type, i);
    s->name = sketch_claim_name(list, name.text);
  }
}

static void print_formula(buffer *text, const char *key, const char *formula) {
  const size_t margin = *formula == '(';
  buffer_print(text, ", %s: \"", key);
  for (size_t i = margin; i + margin < strlen(formula); i++)
    buffer_print(text, "%c", formula[i] >= 'A' && formula[i] <= 'Z' ? formula[i] - 'A' + 'a' : formula[i]);
  buffer_print(text, "\"");
}

static bool has_weight(const sketch *s, const char *key) {
  bool found = false;
  for (int i = 0; i < s->weight_count; i++) found |= strcmp(s->weights[i].key, key) == 0;
  return found;
}

static void print_layer(buffer *text, const sketch *s, const sketch *first_input) {
  static const char *const biased[] = {"dense", "conv", "conv_transpose", "layer_norm"};
  const phrase operator_name = operator_of(s);
  buffer_print(text, "{type: %s, name: \"%s\", inputs: [", *operator_name.text ? operator_name.text : s->type, s->name);
  for (int i = 0; i < MAX(s->input_count, 1); i++)
    buffer_print(text, "%s\"%s\"", i ? ", " : "", s->input_count ? s->inputs[i]->name : first_input->name);
  buffer_print(text, "]%s%s", *s->keys ? ", " : "", s->keys);

  for (int i = 0; i < COUNT(biased); i++)
    if (sketch_is(s, biased[i]) && !has_weight(s, "bias")) buffer_print(text, ", bias: false");
  if (sketch_is(s, "group_norm") || sketch_is(s, "instance_norm"))
    buffer_print(text, ", affine: %s", s->weight_count ? "true" : "false");
  if (s->formula && !*operator_name.text) print_formula(text, "expr", s->formula);
  if (s->activation) print_formula(text, "activation", s->activation);
  if (s->shares)
    buffer_print(text, ", share: \"%s\"", s->shares->name);
  else if (s->frozen)
    buffer_print(text, ", frozen: true");
  buffer_print(text, "},\n");
}

shale_status sketch_describe(sketch_list *list, buffer *text) {
  sketch **live = POOL_NEW(list->pool, sketch *, MODEL_LAYER_LIMIT);
  int count = 0, inputs = 0;
  int64_t links = 0;
  if (!live) return SHALE_ERROR_MEMORY;
  for (sketch *s = list->first; s; s = s->next) {
    inputs += !s->type;
    if (!s->type || s->readers == 0) continue;
    links += s->input_count;
    if (count + inputs == MODEL_LAYER_LIMIT || links > SKETCH_LIMIT)
      return REFUSE("past the limit of %d layers", MODEL_LAYER_LIMIT);
    live[count++] = s;
  }

  find_owners(live, count);
  give_names(list, live, count);
  TRY(list->pool->status);
  buffer_print(text, "model: [\n");
  for (int i = 0; i < count; i++) print_layer(text, live[i], list->first);
  buffer_print(text, "]\n");
  return list->pool->status;
}
