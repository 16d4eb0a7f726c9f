/* What is promised to allocate nothing. */
#include "base/memory.h"
#include "inject.h"
#include "model/members.h"
#include "support/fields.h"

enum { WIDTH = 6, MOST = 700 };

#define NETWORK                                                                                                        \
  LAYERS("type: dense, units: 40, activation: relu", "type: dropout, p: 0.1", "type: layer_norm",                      \
         "type: dense, units: 40, activation: tanh", "type: dense, units: 6")

/* An allocation would fail, and say where it was made. */
#define CHECK_STEADY(call)                                                                                             \
  do {                                                                                                                 \
    inject_begin(0, NULL, 0);                                                                                          \
    shale_status outcome = (call);                                                                                     \
    if (inject_allocations() > 0) inject_print_site();                                                                 \
    CHECK_OK(outcome);                                                                                                 \
    CHECK(inject_allocations() == 0);                                                                                  \
    inject_begin(-1, NULL, 0);                                                                                         \
  } while (0)

static float samples[WIDTH * MOST], results[WIDTH * MOST];

static void take_steps(shale_context *context, const char *options) {
  shale_model *model = model_from(context, options, WIDTH, NETWORK);
  shale_trainer *trainer = trainer_for(model, "loss: mse, optimizer: adam, clip_norm: 1");
  shale_matrix *x = NULL;
  uint64_t state = (uint64_t)shale_context_rank(context);
  CHECK_OK(shale_matrix_wrap_columns(context, SHALE_F32, WIDTH, MOST, samples, WIDTH, NULL, &x));
  CHECK_OK(shale_trainer_step(trainer, NULL, &x, &x));
  CHECK_STEADY(shale_trainer_step(trainer, NULL, &x, &x));
  for (int i = 0; i < 30; i++) {
    CHECK_STEADY(shale_matrix_rebind(x, WIDTH, i % 5 == 4 ? i / 20 : test_below(&state, MOST), samples, WIDTH));
    CHECK_STEADY(shale_trainer_step(trainer, NULL, &x, &x));
  }
  shale_matrix_destroy(x);
  shale_trainer_destroy(trainer);
  shale_model_destroy(model);
}

TEST(steady_steps_of_any_smaller_size) { take_steps(context, "layout: column"); }

TEST(steady_micro_batches) {
  shale_model *model = model_from(context, NULL, WIDTH, NETWORK);
  shale_trainer *trainer = trainer_for(model, "loss: mse, micro_batch: 16");
  shale_matrix *x = normal_matrix(context, WIDTH, 50, 1);
  shale_matrix *columns = NULL;
  CHECK_OK(shale_matrix_create_like(x, "layout: column", &columns));
  CHECK_OK(shale_matrix_copy(x, columns));
  CHECK_OK(shale_trainer_step(trainer, NULL, &columns, &columns));
  CHECK_STEADY(shale_trainer_step(trainer, NULL, &columns, &columns));
  shale_trainer_destroy(trainer);
  shale_model_destroy(model);
  DESTROY(x, columns);
}

TEST(steady_memory_while_requests_rise) {
  pool pool = {0};
  const int64_t before = inject_live_blocks();
  for (int64_t bytes = 100; bytes < 200; bytes++) {
    pool_rewind(&pool);
    CHECK(pool_reserve(&pool, bytes, 1) && pool_reserve(&pool, 9 * bytes, 1));
  }
  CHECK(inject_live_blocks() == before + 2);
  pool_release(&pool);
}

TEST(steady_workspace_for_any_count) {
  shale_model *model = model_from(context, NULL, WIDTH, NETWORK);
  shale_workspace *workspace = NULL;
  CHECK_OK(shale_model_build(model));
  CHECK_OK(shale_workspace_create(model, NULL, &workspace));
  for (int64_t count = 0; count < MOST; count += count < 100 ? 1 : 47)
    CHECK_STEADY(shale_workspace_predict(workspace, count, (const void *[]){samples}, (void *[]){results}));
  shale_workspace_destroy(workspace);
  shale_model_destroy(model);
}

TEST(steady_transfers_and_steps_in_both_layouts) {
  shale_matrix *x = normal_matrix(context, WIDTH, 50, 1), *y = NULL;
  shale_transfer *transfer = NULL;
  CHECK_OK(shale_matrix_create_like(x, "layout: row", &y));
  CHECK_OK(shale_transfer_create(x, y, NULL, &transfer));
  CHECK_STEADY(shale_transfer_run(transfer));
  for (int element = 0; element < 2; element++) {
    shale_model *model = model_from(context, element ? "layout: element" : NULL, WIDTH, NETWORK);
    shale_trainer *trainer = trainer_for(model, "loss: mse, batch: 16");
    CHECK_OK(shale_trainer_step(trainer, NULL, &x, &y));
    CHECK_STEADY(shale_trainer_step(trainer, NULL, &x, &y));
    shale_trainer_destroy(trainer);
    shale_model_destroy(model);
  }
  shale_transfer_destroy(transfer);
  DESTROY(x, y);
}

TEST(steady_time_loop_on_a_grid) {
  const array x = array_filled((array){.axes = 2, .samples = 1, .channels = 2, .size = {40, 30}}, NULL);
  const char *periodic = "type: conv, channels: 2, kernel: 3, padding: 1, padding_mode: circular";
  shale_grid *grid = random_grid(context, &x, 3);
  shale_matrix *field = field_from(grid, &x);
  for (int tiled = 0; tiled < 2; tiled++) {
    shale_model *model =
        field_model(context, NULL, &x, LAYERS(periodic, tiled ? "type: tanh" : "type: instance_norm", periodic));
    shale_trainer *trainer = trainer_for(model, "loss: mse");
    model->tile_entries = 100;
    CHECK_OK(shale_model_predict(model, NULL, &field, &field));
    CHECK_OK(shale_trainer_step(trainer, NULL, &field, &field));
    CHECK_STEADY(shale_field_put(field, 0, 1, SHALE_F64, x.entries, NULL, NULL));
    CHECK_STEADY(shale_model_predict(model, NULL, &field, &field));
    CHECK_STEADY(shale_trainer_step(trainer, NULL, &field, &field));
    CHECK_STEADY(shale_field_get(field, 0, 1, SHALE_F64, x.entries, NULL, NULL));
    CHECK((model->tiled_runs > 0) == tiled);
    shale_trainer_destroy(trainer);
    shale_model_destroy(model);
  }
  DESTROY(field);
  shale_grid_destroy(grid);
  free(x.entries);
}
