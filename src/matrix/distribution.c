/* Index arithmetic for the rules, and the named layouts. */
#include "matrix/distribution.h"

#include <stdio.h>
#include <string.h>

rule rule_whole(int64_t length) { return (rule){RULE_EVEN, OVER_NONE, 1, 0, length, length, NULL}; }

rule rule_even(const comm *comm, grid_axes over, int64_t length) {
  return (rule){RULE_EVEN, over, comm_parts(comm, over), 0, length, length, NULL};
}

rule rule_cyclic(const comm *comm, grid_axes over, int64_t length, int64_t block_size) {
  return (rule){RULE_CYCLIC, over, comm_parts(comm, over), 0, length, block_size, NULL};
}

rule rule_ranges(const comm *comm, grid_axes over, const int64_t *starts) {
  int parts = comm_parts(comm, over);
  return (rule){RULE_RANGES, over, parts, 0, starts[parts], 0, starts};
}

/* One block as long as the axis, after an imagined one for each lower rank. */
rule rule_on_rank(const comm *comm, int rank, int64_t length) {
  rule blocks = rule_cyclic(comm, OVER_ALL, length, MAX(length, 1));
  return rule_view(blocks, rank * blocks.size, length);
}

rule rule_view(rule whole, int64_t first, int64_t length) {
  whole.offset += first;
  whole.length = length;
  return whole;
}

/* Where a part of a rule that is not cyclic starts, on the whole axis. */
static int64_t part_start(const rule *r, int part) {
  if (r->kind == RULE_RANGES) return r->starts[part];
  return r->size / r->parts * part + MIN(r->size % r->parts, part);
}

static int64_t before_on_whole_axis(const rule *r, int part, int64_t index) {
  if (r->kind != RULE_CYCLIC) return MAX(0, MIN(index, part_start(r, part + 1)) - part_start(r, part));
  int64_t blocks = index / r->size, owner = blocks % r->parts;
  return (blocks / r->parts + (part < owner)) * r->size + (part == owner ? index % r->size : 0);
}

int64_t rule_before(const rule *rule, int part, int64_t index) {
  return before_on_whole_axis(rule, part, rule->offset + index) - before_on_whole_axis(rule, part, rule->offset);
}

int64_t rule_largest_count(const rule *rule) {
  int64_t largest = 0;
  for (int part = 0; part < rule->parts; part++) largest = MAX(largest, rule_count(rule, part));
  return largest;
}

int rule_owner(const rule *rule, int64_t index) {
  index += rule->offset;
  if (rule->kind == RULE_CYCLIC) return (int)(index / rule->size % rule->parts);
  int low = 0, high = rule->parts - 1;
  while (low < high) {
    int middle = low + (high - low + 1) / 2;
    if (part_start(rule, middle) <= index)
      low = middle;
    else
      high = middle - 1;
  }
  return low;
}

int64_t rule_global(const rule *rule, int part, int64_t local) {
  local += before_on_whole_axis(rule, part, rule->offset);
  if (rule->kind != RULE_CYCLIC) return part_start(rule, part) + local - rule->offset;
  return (local / rule->size * rule->parts + part) * rule->size + local % rule->size - rule->offset;
}

span rule_span(const rule *rule, int part) {
  int64_t count = rule_count(rule, part);
  if (count == 0) return (span){0, 0, 1};
  span result = {rule_global(rule, part, 0), rule_global(rule, part, count - 1) + 1, 1};
  if (result.end - result.first > count) result.cycle = rule->size * rule->parts;
  return result;
}

static bool parts_equal(const rule *a, int a_part, const rule *b, int b_part) {
  span x = rule_span(a, a_part), y = rule_span(b, b_part);
  if (x.first != y.first || x.end != y.end || x.cycle != y.cycle) return false;
  return x.cycle == 1 || (a->size == b->size && a->offset % a->size == b->offset % b->size);
}

bool rule_equal(const comm *comm, const rule *a, const rule *b) {
  if (a->length != b->length) return false;
  if (a->kind == b->kind && a->over == b->over && a->offset == b->offset && a->size == b->size &&
      a->starts == b->starts)
    return true;
  for (int rank = 0; rank < comm->ranks; rank++)
    if (!parts_equal(a, comm_part_of(comm, a->over, rank), b, comm_part_of(comm, b->over, rank))) return false;
  return true;
}

bool distribution_equal(const comm *comm, const distribution *a, const distribution *b) {
  return rule_equal(comm, &a->rows, &b->rows) && rule_equal(comm, &a->columns, &b->columns);
}

/* Reads a positive number that ends at `stop`, and returns what follows that, or NULL. */
static const char *read_block_size(const char *text, char stop, int64_t *size) {
  for (*size = 0; *text >= '0' && *text <= '9' && *size <= INT32_MAX; text++) *size = *size * 10 + (*text - '0');
  return *text == stop && *size >= 1 && *size <= INT32_MAX ? text + 1 : NULL;
}

static shale_status named_cyclic(const comm *comm, const char *layout, int64_t rows, int64_t columns,
                                 distribution *result) {
  int64_t height = 0, width = 0;
  const char *sizes = strchr(layout, ':'), *second = sizes ? read_block_size(sizes + 1, 'x', &height) : NULL;
  if (!second || !read_block_size(second, '\0', &width))
    return REFUSE("bad layout '%s': expected cyclic:MBxNB with two positive block sizes, as in cyclic:64x64", layout);
  *result = (distribution){rule_cyclic(comm, OVER_ROWS, rows, height), rule_cyclic(comm, OVER_COLUMNS, columns, width)};
  return SHALE_OK;
}

shale_status distribution_named(const comm *comm, const char *layout, int64_t rows, int64_t columns,
                                distribution *result) {
  if (strcmp(layout, "cyclic") == 0 || strncmp(layout, "cyclic:", 7) == 0)
    return named_cyclic(comm, layout, rows, columns, result);
  const struct {
    const char *name;
    distribution value;
  } known[] = {
      {"element", {rule_cyclic(comm, OVER_ROWS, rows, 1), rule_cyclic(comm, OVER_COLUMNS, columns, 1)}},
      {"column", {rule_whole(rows), rule_even(comm, OVER_ALL, columns)}},
      {"row", {rule_even(comm, OVER_ALL, rows), rule_whole(columns)}},
      {"block", {rule_even(comm, OVER_ROWS, rows), rule_even(comm, OVER_COLUMNS, columns)}},
      {"replicated", {rule_whole(rows), rule_whole(columns)}},
      {"root", {rule_whole(rows), rule_on_rank(comm, 0, columns)}},
  };
  suggestion nearest = {.typed = layout};
  for (int i = 0; i < COUNT(known); i++) {
    suggestion_offer(&nearest, known[i].name);
    if (strcmp(layout, known[i].name) != 0) continue;
    *result = known[i].value;
    return SHALE_OK;
  }
  return REFUSE("unknown layout '%s': expected element, column, row, block, cyclic:MBxNB, replicated or root%s", layout,
                suggestion_phrase(&nearest).text);
}

phrase rule_describe(const rule *rule) {
  static const char *const groups[] = {"", "grid rows", "grid columns", "all ranks"};
  phrase result = {"whole"};
  if (rule->over == OVER_NONE) return result;
  char kind[48], offset[40] = "";
  if (rule->kind == RULE_CYCLIC)
    (void)snprintf(kind, sizeof kind, "in cyclic blocks of %lld", (long long)rule->size);
  else
    (void)snprintf(kind, sizeof kind, "in %s ranges", rule->kind == RULE_EVEN ? "even" : "given");
  if (rule->offset != 0) (void)snprintf(offset, sizeof offset, ", from index %lld", (long long)rule->offset);
  (void)snprintf(result.text, sizeof result.text, "%s over %s%s", kind, groups[rule->over], offset);
  return result;
}
