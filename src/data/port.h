/* Ports. A port is one of a model's inputs or outputs, with what the data have for it and what they mean. */
#ifndef DATA_PORT_H
#define DATA_PORT_H

#include "base/json.h"
#include "field/field.h"
#include "io/source.h"
#include "layers/weight.h"
#include "model/ends.h"
#include "train/loss.h"

enum { PORT_LIMIT = 256 }; /* of one role */

typedef enum { PART_TRAIN, PART_VALID, PART_TEST, PARTS } part;

static inline const char *part_name(part part) {
  static const char *const names[] = {[PART_TRAIN] = "train", [PART_VALID] = "valid", [PART_TEST] = "test"};
  return names[part];
}

typedef enum { ROLE_FEATURES, ROLE_EDGE_FEATURES, ROLE_TARGETS, ROLES } role;

/* Some columns of a file. */
typedef struct {
  source *source;
  selection chosen;
} columns;

static inline int64_t columns_count(const columns *c) {
  return c->chosen.columns ? c->chosen.count : c->source->columns;
}

typedef struct {
  role role;
  const char *name;  /* NULL for an output that is just the last layer */
  bool has_peers;    /* other ports of its role */
  bool is_field;     /* an input that the job declares as one, */
  field_order order; /* in this order, */
  int grid_axes;     /* and with so many axes if it gives a shape; or else 0 */
  json_t *notes;     /* see port_notes_key */

  /* Set when the data are opened. */
  int64_t width;         /* of an input, a whole sample's; 0 if the data lack it */
  shape shape;           /* of a sample in a field's file, if that is an array */
  columns *files[PARTS]; /* of those whose columns can be chosen, or NULL */
  bool gains_channels;   /* it is declared scalar, but has several, which come first */
  vocabulary classes;    /* see data_open_targets */
  bool targets_opened;

  /* Set by data_bind. */
  end_facts end;
  const loss *loss; /* of an output, or NULL */
} port;

/* A port without peers has its notes among the data's. Others have theirs by name, under this key of those. */
static inline const char *port_notes_key(role role) { return role == ROLE_TARGETS ? "outputs" : "inputs"; }

/* Those of an end, among a model's notes; NULL if there are none. */
static inline json_t *port_notes_in(const json_t *notes, role role, const char *name, bool has_peers) {
  return has_peers ? json_object_get(json_object_get(notes, port_notes_key(role)), name) : (json_t *)notes;
}

/* Whether a key's value is a mapping from ports' names, and not one thing, such as {file: PATH, header: true}. */
bool option_names_ports(const option *node);

/* What such a key has for a port, which may be NULL; or else the one thing. */
const option *port_value(const port *port, const option *node);

/* A key for a port, such as "train_features", with its name after a dot if it has peers. NULL if the pool fails. */
const char *port_key(pool *pool, const port *port, const char *key);

/* What messages call the output: "the last layer", or "the output 'stress'". */
phrase port_phrase(const port *output);

#endif
