/* A caller's own grid: its boxes, its arrays, and the messages that it costs. */
#include "support/fields.h"

#include <shale/io.h>

#define PERIODIC "type: conv, kernel: 3, padding: same, padding_mode: circular, "

TEST(fields_refuse_boxes_that_overlap_or_leave_a_gap) {
  const int64_t rank = shale_context_rank(context), ranks = shale_context_ranks(context), sizes[] = {2 * ranks, 5};
  const int64_t first[] = {2 * rank, 0};
  shale_grid *grid = NULL;
  CHECK_REFUSED(shale_grid_create(context, 2, sizes, first, (int64_t[]){2, rank == 0 ? 4 : 5}, &grid),
                "no rank has the cell [0, 4]");
  CHECK_REFUSED(shale_grid_create(context, 2, sizes, first, (int64_t[]){2, rank == 0 ? 6 : 5}, &grid),
                "the box of rank 0");
  CHECK_REFUSED(shale_grid_create(context, 4, (int64_t[]){2, 2, 2, 2}, NULL, NULL, &grid), "4 axes");
  if (ranks == 1) return;
  CHECK_REFUSED(shale_grid_create(context, 2, sizes, first, (int64_t[]){rank == 0 ? 3 : 2, 5}, &grid),
                "ranks 0 and 1 overlap, from the cell [2, 0]");
  CHECK_REFUSED(shale_grid_create(context, 1, (int64_t[]){4 + rank}, NULL, NULL, &grid),
                "4 on rank 0, but 5 on rank 1");
  CHECK(!grid);
}

TEST(fields_pass_over_ghost_cells) {
  enum { ROWS = 2, COLUMNS = 3 };
  const int64_t rank = shale_context_rank(context), ghosts[] = {1, 2};
  float given[ROWS + 2][COLUMNS + 4];
  double back[ROWS + 2][COLUMNS + 4];
  for (int i = 0; i < ROWS + 2; i++)
    for (int j = 0; j < COLUMNS + 4; j++) {
      given[i][j] = (float)(10 * i + j);
      back[i][j] = -1;
    }

  shale_grid *grid = NULL;
  shale_matrix *field = NULL;
  CHECK_OK(shale_grid_create(context, 2, (int64_t[]){ROWS, (int64_t)COLUMNS * shale_context_ranks(context)},
                             (int64_t[]){0, COLUMNS * rank}, (int64_t[]){ROWS, COLUMNS}, &grid));
  CHECK_OK(shale_field_create(grid, 3, 2, NULL, &field));
  CHECK_OK(shale_field_put(field, 1, 2, SHALE_F32, given, ghosts, NULL));
  CHECK_OK(shale_field_get(field, 1, 2, SHALE_F64, back, ghosts, NULL));
  CHECK(((float *)shale_matrix_data(field))[2 + 3 * (ROWS * COLUMNS + 4)] == 23);
  for (int i = 0; i < ROWS + 2; i++)
    for (int j = 0; j < COLUMNS + 4; j++)
      CHECK(back[i][j] == (i >= 1 && i <= ROWS && j >= 2 && j < COLUMNS + 2 ? given[i][j] : -1));
  CHECK_REFUSED(shale_field_put(field, 0, 3, SHALE_F32, given, ghosts, NULL), "no channel 3");
  DESTROY(field);
  shale_grid_destroy(grid);
}

TEST(fields_are_written_in_their_own_shape) {
  uint64_t state = 1;
  const array x = array_filled((array){.axes = 2, .samples = 2, .channels = 3, .size = {4, 5}}, &state);
  shale_grid *grid = random_grid(context, &x, 4);
  shale_matrix *field = field_from(grid, &x), *read = NULL, *expected = matrix_from(context, 60, 2, x.entries);
  CHECK_OK(shale_matrix_write(field, test_path("field.npy"), NULL));
  CHECK_OK(shale_matrix_read(context, test_path("field.npy"), "transpose: true", &read));
  check_same_entries(read, expected, 0);
  DESTROY(field, read, expected);
  shale_grid_destroy(grid);
  free(x.entries);
}

TEST(fields_of_a_call_must_suit_the_model_and_each_other) {
  const array x = array_filled((array){.axes = 1, .samples = 1, .channels = 2, .size = {12}}, NULL);
  const array narrow = array_filled((array){.axes = 1, .samples = 1, .channels = 2, .size = {2}}, NULL);
  shale_model *model = field_model(context, NULL, &x, LAYERS("type: conv, channels: 2, kernel: 3"));
  shale_grid *grid = random_grid(context, &x, 1);
  shale_matrix *input = field_from(grid, &x), *small = field_from(grid, &narrow);
  CHECK_REFUSED(shale_model_predict(model, NULL, &input, &input), "on 12 cells; expected 1 of 2 on 10");
  CHECK_REFUSED(shale_model_predict(model, NULL, &small, &small), "layer '0': its kernel spans 3 cells");
  DESTROY(input, small);
  shale_grid_destroy(grid);
  shale_model_destroy(model);
  free(x.entries);
  free(narrow.entries);
}

/* The last rank starts only when the first has finished, so any message between the two would hang. */
TEST(fields_need_only_their_neighbours_surfaces) {
  enum { EACH = 20, COLUMNS = 30, CHANNELS = 4 };
  const int rank = shale_context_rank(context), last = shale_context_ranks(context) - 1;
  const array x = {.axes = 2, .channels = CHANNELS, .size = {EACH * (last + INT64_C(1)), COLUMNS}};
  shale_model *model =
      field_model(context, NULL, &x, LAYERS("type: conv, channels: 4, kernel: 3, padding: 1", "type: batch_norm"));
  shale_grid *grid = NULL;
  shale_matrix *field = NULL;
  CHECK_OK(
      shale_grid_create(context, 2, x.size, (int64_t[]){(int64_t)EACH * rank, 0}, (int64_t[]){EACH, COLUMNS}, &grid));
  CHECK_OK(shale_field_create(grid, CHANNELS, 1, NULL, &field));
  CHECK_OK(shale_model_predict(model, NULL, &field, &field));

  const bool in_turn = last >= 2;
  const double before = shale_context_counter(context, "bytes");
  if (in_turn && rank == last) MPI_Recv(NULL, 0, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  CHECK_OK(shale_model_predict(model, NULL, &field, &field));
  if (in_turn && rank == 0) MPI_Send(NULL, 0, MPI_BYTE, last, 0, MPI_COMM_WORLD);
  CHECK_NEAR(shale_context_counter(context, "bytes") - before, ((rank > 0) + (rank < last)) * COLUMNS * CHANNELS * 4,
             0);
  DESTROY(field);
  shale_grid_destroy(grid);
  shale_model_destroy(model);
}

static shale_model *trained_on(shale_context *context, const array *x, const array *mask, uint64_t seed) {
  shale_model *model =
      field_model(context, NULL, x,
                  LAYERS(PERIODIC "channels: 5", "type: batch_norm, activation: relu", "type: dropout, p: 0.2",
                         "type: max_pool, kernel: 2", "type: resize, scale: 2, mode: linear", "type: instance_norm",
                         PERIODIC "channels: 2"));
  shale_trainer *trainer = trainer_for(model, "loss: mse, optimizer: adam, batch: 2, reproducible: true");
  shale_grid *grid = random_grid(context, x, seed);
  shale_matrix *field = field_from(grid, x), *weights = field_from(grid, mask);
  shale_model_set_mask(model, weights);
  CHECK_OK(shale_model_fit_normalization(model, "input", field, NULL));
  for (int epoch = 0; epoch < 2; epoch++) CHECK_OK(shale_trainer_fit(trainer, &field, &field));
  shale_model_set_mask(model, NULL);
  DESTROY(field, weights);
  shale_grid_destroy(grid);
  shale_trainer_destroy(trainer);
  return model;
}

TEST(fields_train_to_the_same_bits_on_any_boxes_whatever_a_mask_hides) {
  if (strcmp(test_device(), "cpu") != 0) return;
  uint64_t state = 1;
  const array x = array_filled((array){.axes = 2, .samples = 5, .channels = 2, .size = {6, 10}}, &state);
  const array mask = array_filled((array){.axes = 2, .samples = 5, .channels = 1, .size = {6, 10}}, &state);
  for (int64_t i = 0; i < array_entries(&mask); i++) mask.entries[i] = fmax(mask.entries[i] + 0.5, 0);
  shale_context *alone = context_alone();
  shale_model *whole = trained_on(alone, &x, &mask, 0);

  for (int64_t i = 0; i < array_entries(&x); i++)
    if (mask.entries[i / 120 * 60 + i % 60] == 0) x.entries[i] = i % 2 ? NAN : 1e20;
  for (uint64_t seed = 0; seed < 3; seed++) {
    shale_model *split = trained_on(context, &x, &mask, seed);
    check_same_weights(split, whole, 0);
    shale_model_destroy(split);
  }
  shale_model_destroy(whole);
  shale_context_destroy(alone);
  free(x.entries);
  free(mask.entries);
}
