/* Intersects two parts of an axis by walking the runs of one common period. */
#include "matrix/intersection.h"

typedef struct {
  const rule *rule;
  int part;
  span span;
} side;

/* The side's first index at or after `index`, or `end` if there is none before that. */
static int64_t next_index(const side *s, int64_t index, int64_t end) {
  if (s->span.cycle == 1) return index;
  int64_t next = rule_global(s->rule, s->part, rule_before(s->rule, s->part, index));
  return MIN(next, end);
}

static int64_t run_end(const side *s, int64_t index, int64_t end) {
  if (s->span.cycle == 1) return end;
  return MIN(end, index + s->rule->size - (index + s->rule->offset) % s->rule->size);
}

/* Counts the common indices in [index, end), which lies within both spans, and lists their positions if asked. */
static int64_t walk(const side sides[2], int64_t index, int64_t end, int64_t *const tables[2]) {
  int64_t count = 0;
  while (index < end) {
    int64_t next = next_index(&sides[1], next_index(&sides[0], index, end), end);
    if (next > index) {
      index = next;
      continue;
    }
    int64_t length = run_end(&sides[1], index, run_end(&sides[0], index, end)) - index;
    for (int s = 0; tables && s < 2; s++) {
      int64_t first = rule_before(sides[s].rule, sides[s].part, index);
      for (int64_t i = 0; i < length; i++) tables[s][count + i] = first + i;
    }
    count += length;
    index += length;
  }
  return count;
}

/* The least common multiple, or `limit` if that is less. */
static int64_t common_cycle(int64_t a, int64_t b, int64_t limit) {
  int64_t divisor = a, cycle = 0;
  for (int64_t rest = b; rest != 0;) {
    int64_t next = divisor % rest;
    divisor = rest;
    rest = next;
  }
  return __builtin_mul_overflow(a / divisor, b, &cycle) || cycle > limit ? limit : cycle;
}

/* The simplest selector for `count` positions, of which `table` lists the first period and has room for a second. With
 * that second one, a piece can start anywhere in the first. */
static selector selector_from(plan *plan, int64_t *table, int64_t period, int64_t advance, int64_t count) {
  int64_t listed = MIN(2 * period, count), step = 1;
  for (int64_t i = period; i < 2 * period; i++) table[i] = table[i - period] + advance;
  if (listed > 1) step = table[1] - table[0];
  bool evenly_spaced = true;
  for (int64_t i = 2; i < listed && evenly_spaced; i++) evenly_spaced = table[i] - table[i - 1] == step;
  if (evenly_spaced) return (selector){NULL, table[0], step == 1 ? 0 : 1, step};
  return (selector){device_mirror(plan->device, &plan->pool, table, 2 * period, sizeof *table), 0, period, advance};
}

intersection plan_intersection(plan *plan, const rule *a, int a_part, const rule *b, int b_part) {
  const side sides[2] = {{a, a_part, rule_span(a, a_part)}, {b, b_part, rule_span(b, b_part)}};
  int64_t first = MAX(sides[0].span.first, sides[1].span.first), end = MIN(sides[0].span.end, sides[1].span.end);
  if (first >= end) return (intersection){0};
  int64_t length = end - first, cycle = common_cycle(sides[0].span.cycle, sides[1].span.cycle, length);
  if (sides[0].span.cycle == 1 && sides[1].span.cycle == 1)
    return (intersection){length, {{.first = rule_before(a, a_part, first)}, {.first = rule_before(b, b_part, first)}}};

  int64_t period = walk(sides, first, first + cycle, NULL);
  if (period == 0) return (intersection){0};
  intersection result = {length / cycle * period + walk(sides, first, first + length % cycle, NULL)};
  int64_t *both = pool_reserve(&plan->pool, 4 * period, sizeof *both);
  if (!both) return (intersection){0};
  int64_t *const tables[2] = {both, both + 2 * period};
  walk(sides, first, first + cycle, tables);
  for (int s = 0; s < 2; s++) {
    int64_t advance = sides[s].span.cycle == 1 ? cycle : cycle / sides[s].rule->parts;
    result.positions[s] = selector_from(plan, tables[s], period, advance, result.count);
  }
  return plan_failed(plan) ? (intersection){0} : result;
}

static int64_t piece_start(int64_t count, int64_t piece, int64_t pieces) {
  return count / pieces * piece + MIN(count % pieces, piece);
}

intersection intersection_piece(intersection whole, int64_t piece, int64_t pieces) {
  int64_t start = piece_start(whole.count, piece, pieces);
  whole.count = piece_start(whole.count, piece + 1, pieces) - start;
  for (int s = 0; s < 2; s++) {
    selector *positions = &whole.positions[s];
    positions->first += positions->period == 0 ? start : start / positions->period * positions->advance;
    if (positions->period > 0 && positions->table) positions->table += start % positions->period;
  }
  return whole;
}
