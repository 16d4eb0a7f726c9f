/* Rules and their intersections, against index-by-index enumeration, on an imagined grid. */
#include "matrix/intersection.h"
#include "sample.h"

static const comm grid = {.ranks = 12, .grid_rows = 3, .grid_columns = 4};

static rule any_rule(uint64_t *state, int64_t length, int64_t *starts) {
  grid_axes over = (grid_axes)test_below(state, 4);
  int64_t offset = test_below(state, 2) * test_below(state, 40), whole = offset + length + test_below(state, 3);
  int parts = comm_parts(&grid, over);
  starts[0] = 0;
  for (int p = 1; p <= parts; p++)
    starts[p] = p == parts ? whole : starts[p - 1] + test_below(state, (whole - starts[p - 1]) / 2 + 1);
  int64_t size = 1 + test_below(state, 9);
  const rule choices[] = {rule_even(&grid, over, whole), rule_ranges(&grid, over, starts),
                          rule_cyclic(&grid, over, whole, 1), rule_cyclic(&grid, over, whole, size)};
  return rule_view(choices[test_below(state, 4)], offset, length);
}

static void check_intersection(plan *plan, const rule *a, int a_part, const rule *b, int b_part, int64_t pieces) {
  intersection whole = plan_intersection(plan, a, a_part, b, b_part), piece = {0};
  int64_t positions[2] = {0, 0}, found = 0, next_piece = 0, within = 0;
  for (int64_t index = 0; index < a->length; index++) {
    bool in_a = rule_owner(a, index) == a_part, in_b = rule_owner(b, index) == b_part;
    CHECK(rule_before(a, a_part, index) == positions[0]);
    CHECK(!in_a || rule_global(a, a_part, positions[0]) == index);
    if (in_a && in_b) {
      CHECK(found++ < whole.count);
      for (; within == piece.count; within = 0) piece = intersection_piece(whole, next_piece++, pieces);
      for (int s = 0; s < 2; s++) CHECK(selector_at(piece.positions[s], within) == positions[s]);
      within++;
    }
    positions[0] += in_a;
    positions[1] += in_b;
  }
  CHECK(found == whole.count);
}

TEST(intersections_list_the_common_indices) {
  uint64_t state = 2;
  for (int trial = 0; trial < 1500; trial++) {
    int64_t length = sample_extent(&state, 300), starts[2][13];
    rule a = any_rule(&state, length, starts[0]), b = any_rule(&state, length, starts[1]);
    int a_part = (int)test_below(&state, a.parts), b_part = (int)test_below(&state, b.parts);
    check_intersection(context_plan(context, &context->cpu), &a, a_part, &b, b_part, 1 + test_below(&state, 7));
  }
}

TEST(rules_are_equal_only_if_every_rank_holds_the_same) {
  uint64_t state = 3;
  int equal_pairs = 0;
  for (int trial = 0; trial < 3000; trial++) {
    int64_t length = sample_extent(&state, 20), starts[2][13];
    rule a = any_rule(&state, length, starts[0]), b = any_rule(&state, length, starts[1]);
    if (!rule_equal(&grid, &a, &b)) continue;
    equal_pairs++;
    for (int rank = 0; rank < grid.ranks; rank++)
      for (int64_t i = 0; i < length; i++)
        CHECK((rule_owner(&a, i) == comm_part_of(&grid, a.over, rank)) ==
              (rule_owner(&b, i) == comm_part_of(&grid, b.over, rank)));
  }
  CHECK(equal_pairs > 100);
}

TEST(a_trillion_indices_take_a_table_of_one_period) {
  const int64_t length = INT64_C(1) << 40;
  rule a = rule_cyclic(&grid, OVER_ROWS, length, 64), b = rule_cyclic(&grid, OVER_COLUMNS, length, 5);
  intersection common = plan_intersection(context_plan(context, &context->cpu), &a, 2, &b, 1);
  CHECK(common.positions[0].period == 80);
  int64_t last = rule_global(&a, 2, selector_at(common.positions[0], common.count - 1));
  CHECK(last == rule_global(&b, 1, selector_at(common.positions[1], common.count - 1)));
  CHECK(last < length && last >= length - 960 && last / 64 % 3 == 2 && last / 5 % 4 == 1);
}

TEST(the_last_of_50000_by_50000_has_a_64_bit_offset) {
  matrix whole =
      matrix_describe(context, &context->cpu, SHALE_F32, (distribution){rule_whole(50000), rule_whole(50000)});
  CHECK(matrix_view(&whole, 49999, 1, 49999, 1).local.address == UINT64_C(2499999999) * sizeof(float));
}

TEST(overlap_is_exact_for_views_of_one_array) {
  uint64_t state = 4;
  const block whole = {.address = 4096, .rows = 6, .columns = 5, .stride = 6, .dtype = SHALE_F64};
  for (int trial = 0; trial < 2000; trial++) {
    int64_t first[4], end[4];
    for (int k = 0; k < 4; k++) {
      first[k] = test_below(&state, 6 - k % 2);
      end[k] = first[k] + 1 + test_below(&state, 6 - k % 2 - first[k]);
    }
    block a = block_part(whole, first[0], end[0] - first[0], first[1], end[1] - first[1]);
    block b = block_part(whole, first[2], end[2] - first[2], first[3], end[3] - first[3]);
    CHECK(block_overlaps(a, b) == (first[0] < end[2] && first[2] < end[0] && first[1] < end[3] && first[3] < end[1]));
  }
}
