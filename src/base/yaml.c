/* Builds option trees from YAML text, with libyaml, and turns them into JSON. */
#include "base/names.h"
#include "base/options.h"
#include "base/text.h"

#include <jansson.h>
#include <math.h>
#include <string.h>
#include <yaml.h>

enum { MAP_KEY_LIMIT = 1000 };

/* A later anchor of the same name takes its place. */
typedef struct {
  const option *node;
} anchor;

typedef struct {
  pool *pool, scratch;
  yaml_parser_t parser;
  yaml_event_t event;
  const char *file;
  name_table anchors;
  int nodes;
} builder;

/* A list or a map while it gains its children. */
typedef struct {
  option *node, **tail;
  name_table keys;
} container;

static shale_status refuse_at(const builder *b, size_t line, shale_status status) {
  return option_locate(&(option){.file = b->file, .line = (int)line + 1}, status);
}

static shale_status advance(builder *b) {
  yaml_event_delete(&b->event);
  if (yaml_parser_parse(&b->parser, &b->event)) return SHALE_OK;
  if (b->parser.error == YAML_MEMORY_ERROR) return FAIL(SHALE_ERROR_MEMORY, "out of memory while reading YAML");
  const char *context = b->parser.context;
  return refuse_at(b, b->parser.problem_mark.line,
                   REFUSE("not valid YAML: %s%s%s", b->parser.problem, context ? " " : "", or_empty(context)));
}

/* Counts what an alias expands to, so that nested aliases cannot multiply beyond the limits. */
static bool admit(builder *b, const option *node, int depth) {
  if (++b->nodes > OPTIONS_NODE_LIMIT || depth > OPTIONS_DEPTH_LIMIT) return false;
  for (const option *child = node ? node->first : NULL; child; child = child->next)
    if (!admit(b, child, depth + 1)) return false;
  return true;
}

static shale_status adopt(builder *b, container *to, option *child) {
  if (child->key && to->node->count >= MAP_KEY_LIMIT)
    return OPTION_REFUSE(child, "a mapping has more than %d keys", MAP_KEY_LIMIT);
  if (child->key && !names_add(&b->scratch, &to->keys, child->key, child)) return SHALE_ERROR_MEMORY;
  child->next = NULL;
  *to->tail = child;
  to->tail = &child->next;
  to->node->count++;
  return SHALE_OK;
}

/* YAML's "<<": takes over the entries of a map, or of a list of maps, that `map` does not have itself. */
static shale_status merge(builder *b, container *map, option *source) {
  if (source->kind == OPTION_SCALAR) return OPTION_REFUSE(source, "'<<' takes a mapping, not '%s'", source->text);
  for (option *entry = source->first, *next = NULL; entry; entry = next) {
    next = entry->next;
    if (source->kind == OPTION_LIST)
      TRY(merge(b, map, entry));
    else if (!names_find(&map->keys, entry->key))
      TRY(adopt(b, map, entry));
  }
  return SHALE_OK;
}

static shale_status build(builder *b, int depth, option **result);

static shale_status build_map(builder *b, int depth, container *map) {
  option *merged = NULL;
  for (;;) {
    TRY(advance(b));
    if (b->event.type == YAML_MAPPING_END_EVENT) break;
    option *key = NULL, *value = NULL;
    TRY(build(b, depth + 1, &key));
    if (key->kind != OPTION_SCALAR) return OPTION_REFUSE(key, "a key must be a word, not a list or a mapping");
    const bool merges = !key->quoted && strcmp(key->text, "<<") == 0;
    if (merges ? merged : names_find(&map->keys, key->text))
      return OPTION_REFUSE(key, "the key '%s' is given twice%s", key->text, merges ? "; write <<: [*a, *b]" : "");
    TRY(advance(b));
    TRY(build(b, depth + 1, &value));
    value->key = key->text;
    value->line = key->line;
    if (merges)
      merged = value;
    else
      TRY(adopt(b, map, value));
  }
  return merged ? merge(b, map, merged) : SHALE_OK;
}

static size_t count_digits(const option *node) {
  if (node->kind != OPTION_SCALAR || node->quoted) return 0;
  const size_t digits = strspn(node->text, "0123456789");
  return node->text[digits] ? 0 : digits;
}

/* Whether two items with only a comma between them were typed as one number, as in [1,000] or [0,05]. */
static bool is_split_number(const option *before, const option *after) {
  const size_t whole = count_digits(before);
  return whole >= 1 && whole <= 3 && (whole == 1 || before->text[0] != '0') && count_digits(after) >= 2 &&
         after->text[0] == '0';
}

static shale_status build_list(builder *b, int depth, container *list) {
  for (const option *before = NULL;;) {
    const size_t previous_end = b->event.end_mark.index;
    TRY(advance(b));
    if (b->event.type == YAML_SEQUENCE_END_EVENT) return SHALE_OK;
    const bool adjoins = b->event.start_mark.index == previous_end + 1;
    option *item = NULL;
    TRY(build(b, depth + 1, &item));
    if (before && adjoins && is_split_number(before, item))
      return OPTION_REFUSE(item,
                           "'%s,%s' is two items of a list; write one number without its comma, or two with a "
                           "space after it",
                           before->text, item->text);
    item->key = NULL;
    TRY(adopt(b, list, item));
    before = item;
  }
}

/* YAML's own tags change no text. Any other asks for something that would not be done, as "!include" does. */
static shale_status take_tag(option *node, const char *tag) {
  static const char standard[] = "tag:yaml.org,2002:";
  if (!tag) return SHALE_OK;
  if (strcmp(tag, "!") != 0 && strncmp(tag, standard, strlen(standard)) != 0)
    return OPTION_REFUSE(node, "the tag '%s' has no meaning here; put a value that starts with '!' in quotes", tag);
  if (strcmp(tag, "tag:yaml.org,2002:str") == 0) node->quoted = true;
  return SHALE_OK;
}

static shale_status set_anchor(builder *b, const char *name, const option *node) {
  anchor *fresh = POOL_NEW(&b->scratch, anchor, 1);
  anchor *named = fresh ? names_add(&b->scratch, &b->anchors, name, fresh) : NULL;
  if (named) named->node = option_copy(&b->scratch, node); /* a merge may take the original apart */
  return b->scratch.status;
}

/* Builds the node that starts at the present event. */
static shale_status build(builder *b, int depth, option **result) {
  const yaml_event_t *event = &b->event;
  const anchor *alias = NULL;
  size_t line = event->start_mark.line;
  if (event->type == YAML_ALIAS_EVENT) {
    const char *name = (const char *)event->data.alias.anchor;
    alias = names_find(&b->anchors, name);
    if (!alias) return refuse_at(b, line, REFUSE("'*%s' refers to no earlier '&%s'", name, name));
  }
  if (!admit(b, alias ? alias->node : NULL, depth))
    return refuse_at(b, line,
                     REFUSE("past the limit of %d levels or %d values, with aliases expanded", OPTIONS_DEPTH_LIMIT,
                            OPTIONS_NODE_LIMIT));
  option *node = *result = alias ? option_copy(b->pool, alias->node) : POOL_NEW(b->pool, option, 1);
  if (!node) return SHALE_ERROR_MEMORY;
  if (alias) return SHALE_OK;

  bool scalar = event->type == YAML_SCALAR_EVENT, list = event->type == YAML_SEQUENCE_START_EVENT;
  *node = (option){.kind = list ? OPTION_LIST : OPTION_MAP, .file = b->file, .line = (int)line + 1};
  const yaml_char_t *label = list ? event->data.sequence_start.anchor : event->data.mapping_start.anchor;
  const yaml_char_t *tag = list ? event->data.sequence_start.tag : event->data.mapping_start.tag;
  if (scalar) {
    node->kind = OPTION_SCALAR;
    node->text = pool_format(b->pool, "%s", (const char *)event->data.scalar.value);
    node->quoted = event->data.scalar.style != YAML_PLAIN_SCALAR_STYLE;
    label = event->data.scalar.anchor;
    tag = event->data.scalar.tag;
  }
  const char *name = label ? pool_format(&b->scratch, "%s", (const char *)label) : NULL;
  TRY(b->pool->status);
  TRY(b->scratch.status);
  TRY(take_tag(node, (const char *)tag));
  if (!scalar) TRY((list ? build_list : build_map)(b, depth, &(container){.node = node, .tail = &node->first}));
  return name ? set_anchor(b, name, node) : SHALE_OK;
}

static shale_status build_document(builder *b, option **root) {
  TRY(advance(b));
  TRY(advance(b));
  if (b->event.type == YAML_STREAM_END_EVENT) {
    *root = pool_copy(b->pool, &(option){.kind = OPTION_MAP, .file = b->file, .line = 1}, 1, sizeof(option));
    return *root ? SHALE_OK : SHALE_ERROR_MEMORY;
  }
  TRY(advance(b));
  TRY(build(b, 0, root));
  for (;;) { /* a closing "---" starts an empty document */
    TRY(advance(b));
    TRY(advance(b));
    if (b->event.type == YAML_STREAM_END_EVENT) return SHALE_OK;
    size_t line = b->event.start_mark.line;
    TRY(advance(b));
    if (b->event.type != YAML_SCALAR_EVENT || b->event.data.scalar.length > 0)
      return refuse_at(b, line, REFUSE("a second YAML document starts here; expected one"));
  }
}

shale_status options_parse_document(pool *pool, const char *text, size_t length, const char *file, option **root) {
  builder b = {.pool = pool, .file = file ? pool_format(pool, "%s", file) : NULL};
  TRY(pool->status);
  if (!yaml_parser_initialize(&b.parser)) return FAIL(SHALE_ERROR_MEMORY, "out of memory while reading YAML");
  yaml_parser_set_input_string(&b.parser, (const unsigned char *)text, length);
  shale_status status = build_document(&b, root);
  yaml_event_delete(&b.event);
  yaml_parser_delete(&b.parser);
  pool_release(&b.scratch);
  return status;
}

shale_status options_parse(pool *pool, const char *text, option **map) {
  if (!text) text = "";
  bool bare = text[strspn(text, " ")] != '{' && !strchr(text, '\n');
  const char *document = bare ? pool_format(pool, "{%s}", text) : text;
  if (!document) return SHALE_ERROR_MEMORY;
  shale_status status = options_parse_document(pool, document, strlen(document), NULL, map);
  if (status == SHALE_ERROR_INPUT) return REFUSE("options \"%s\": %s", text, shale_error_message());
  if (status == SHALE_OK && (*map)->kind != OPTION_MAP) return REFUSE("options \"%s\": expected 'key: value'", text);
  return status;
}

static option **find_link(option *map, const char *key) {
  option **link = &map->first;
  while (*link && strcmp((*link)->key, key) != 0) link = &(*link)->next;
  return link;
}

/* Steps from a list or a map to the child that `key` names; a map gains it if need be. */
static shale_status descend(pool *pool, const char *path, const char *key, option **node) {
  option *parent = *node;
  if (parent->kind == OPTION_LIST) {
    int64_t position = 0;
    if (!text_to_integer(key, &position) || position < 0 || position >= parent->count)
      return REFUSE("%s: '%s' is no position in a list of %d, counted from 0", path, key, parent->count);
    for (*node = parent->first; position > 0; position--) *node = (*node)->next;
    return SHALE_OK;
  }
  if (parent->kind == OPTION_SCALAR) { /* "optimizer: adam" grows into {type: adam} */
    option type = {.key = "type", .text = parent->text, .file = parent->file, .line = parent->line};
    parent->first = pool_copy(pool, &type, 1, sizeof type);
    parent->kind = OPTION_MAP;
    parent->count = 1;
  }
  option **link = find_link(parent, key);
  if (!*link) {
    *link = pool_copy(pool, &(option){.kind = OPTION_MAP, .key = key}, 1, sizeof(option));
    parent->count++;
  }
  *node = *link;
  return *node ? pool->status : SHALE_ERROR_MEMORY;
}

shale_status options_set(pool *pool, option *map, const char *path, const char *value) {
  option *parsed = NULL, *node = map;
  shale_status status = options_parse_document(pool, value, strlen(value), NULL, &parsed);
  if (status != SHALE_OK) return FAIL(status, "%s=%s: %s", path, value, shale_error_message());
  char *rest = pool_format(pool, "%s", path);
  if (!rest || !parsed) return SHALE_ERROR_MEMORY;
  for (int depth = 0; rest; depth++) {
    if (depth == OPTIONS_DEPTH_LIMIT) return REFUSE("%s: past the limit of %d levels", path, OPTIONS_DEPTH_LIMIT);
    TRY(descend(pool, path, strsep(&rest, "."), &node));
  }
  parsed->key = node->key;
  parsed->next = node->next;
  *node = *parsed;
  return SHALE_OK;
}

option *option_copy(pool *pool, const option *node) {
  option *copy = pool_copy(pool, node, 1, sizeof *node);
  if (!copy) return NULL;
  if (node->key) copy->key = pool_format(pool, "%s", node->key);
  if (node->text) copy->text = pool_format(pool, "%s", node->text);
  if (node->file) copy->file = pool_format(pool, "%s", node->file);
  copy->next = NULL;
  option **tail = &copy->first;
  for (const option *child = node->first; child; child = child->next) {
    *tail = option_copy(pool, child);
    if (!*tail) return NULL;
    tail = &(*tail)->next;
  }
  return pool->status == SHALE_OK ? copy : NULL;
}

/* A scalar becomes a number only where that changes none of its text's meaning: a layer may be called "007". */
static json_t *scalar_to_json(const option *node) {
  const char *text = node->text, *digits = text + (text[0] == '-');
  int64_t integer = 0;
  char *end = NULL;
  if (node->quoted) return json_string(text);
  if (option_is_null(node)) return json_null();
  if (strcmp(text, "true") == 0 || strcmp(text, "false") == 0) return json_boolean(text[0] == 't');
  if (text_to_integer(text, &integer))
    return text[0] == '+' || (digits[0] == '0' && text[1]) ? json_string(text) : json_integer(integer);
  double real = text_to_real(text, &end);
  return *end == '\0' && isfinite(real) && strpbrk(text, ".eE") ? json_real(real) : json_string(text);
}

json_t *option_to_json(const option *node) {
  if (node->kind == OPTION_SCALAR) return scalar_to_json(node);
  json_t *json = node->kind == OPTION_LIST ? json_array() : json_object();
  for (const option *child = node->first; json && child; child = child->next) {
    json_t *value = option_to_json(child);
    if (node->kind == OPTION_LIST ? json_array_append_new(json, value) : json_object_set_new(json, child->key, value)) {
      json_decref(json);
      return NULL;
    }
  }
  return json;
}
