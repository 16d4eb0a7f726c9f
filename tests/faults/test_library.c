/* Failed allocations in the calls on matrices, files, models, trainers and graphs. */
#include "base/error.h"
#include "model/members.h"
#include "trials.h"

#include <stdio.h>
#include <string.h>
#include <zlib.h>

SHALE_UNARY(cube, x *x *x, x, 3 * g * x * x)

static void compute(objects *made) {
  shale_context *context = made->context;
  shale_matrix **m = made->matrices;
  double whole[7 * 7] = {0}, result = 0;
  CALL(shale_operator_register(context, &cube_operator));
  CALL(shale_matrix_create(context, 7, 7, "layout: 'cyclic:2x2', dtype: float64", &m[0]));
  CALL(shale_matrix_create_like(m[0], "layout: row", &m[1]));
  CALL(shale_matrix_create_like(m[0], "layout: element", &m[2]));
  CALL(shale_matrix_create(context, 7, 1, "layout: root, dtype: float64", &m[3]));
  CALL(shale_matrix_fill(m[3], 1));
  CALL(shale_matrix_fill_normal(m[0], 0, 1, 1));
  CALL(shale_matrix_set(m[0], 1, 2, 3));
  CALL(shale_matrix_get(m[0], 1, 2, &result));
  CALL(shale_matrix_copy(m[0], m[1]));
  CALL(shale_matrix_transpose(m[1], m[2]));
  CALL(shale_matrix_apply("cube(a) + tanh(b * 2)", (shale_matrix *[]){m[0], m[3]}, 2, m[0]));
  CALL(shale_matrix_axpy(2, m[0], m[0]));
  CALL(shale_matrix_gemm(1, m[0], m[1], 1, m[2], "transpose_a: true"));
  CALL(shale_matrix_reduce(m[2], SHALE_ARGMAX, &result));
  CALL(shale_matrix_reduce_each(m[2], SHALE_ROWS, SHALE_NORM_2, m[3]));
  CALL(shale_matrix_dot(m[2], m[2], &result));
  CALL(shale_matrix_gather(m[0], 0, SHALE_F64, whole, 7));
  CALL(shale_matrix_scatter(m[1], SHALE_ALL_RANKS, SHALE_F64, whole, 7));
  CALL(shale_transfer_create(m[0], m[1], "accumulate: true", &made->transfer));
  CALL(shale_transfer_run(made->transfer));
  CALL(shale_matrix_view(m[0], 1, 3, 2, 4, &m[4]));
  CALL(shale_matrix_wrap_columns(context, SHALE_F64, 7, 2, whole, 7, NULL, &m[5]));
  CALL(shale_matrix_create_rows(context, 2, 3, NULL, &m[6]));
  CALL(shale_context_agree(context, shale_operator_check(context, "cube", NULL)));
}

TEST(memory_for_matrices) { trials_run(compute); }

static const char *file_name;

static void read_file(objects *made) {
  CALL(shale_matrix_read(made->context, test_path(file_name), "layout: element", &made->matrices[1]));
  CALL(shale_file_describe(made->context, test_path(file_name), NULL, &made->text));
}

static void write_and_read_file(objects *made) {
  CALL(shale_matrix_create(made->context, 5, 4, NULL, &made->matrices[0]));
  CALL(shale_matrix_write(made->matrices[0], test_path(file_name), NULL));
  read_file(made);
}

static void put(unsigned char *at, size_t value) {
  for (; value > 0; value >>= 8) *at++ = value & 0xff;
}

/* A ZIP archive of one array, deflated as a single stored block. */
static void write_npz(const char *name) {
  static const char array[] = "\x93NUMPY\1\0\x38\0{'descr': '|u1', 'fortran_order': False, 'shape': (3,)}\nabc";
  enum { SIZE = sizeof array - 1, DATA = 30 + 5, CENTRAL = DATA + 5 + SIZE, END = CENTRAL + 46 + 5 };
  unsigned char zip[END + 22] = "PK\3\4";
  const size_t numbers[][2] = {{8, 8},
                               {26, 5},
                               {DATA, 1},
                               {DATA + 1, SIZE},
                               {DATA + 3, 0xffff - SIZE},
                               {CENTRAL, 0x02014b50},
                               {CENTRAL + 10, 8},
                               {CENTRAL + 16, crc32(0, (const Bytef *)array, SIZE)},
                               {CENTRAL + 20, SIZE + 5},
                               {CENTRAL + 24, SIZE},
                               {CENTRAL + 28, 5},
                               {END, 0x06054b50},
                               {END + 8, 0x10001},
                               {END + 12, END - CENTRAL},
                               {END + 16, CENTRAL}};
  for (int i = 0; i < COUNT(numbers); i++) put(zip + numbers[i][0], numbers[i][1]);
  memcpy(zip + 30, "x.npy", sizeof "x.npy");
  put(zip + DATA, 1);
  memcpy(zip + DATA + 5, array, SIZE);
  memcpy(zip + CENTRAL + 46, zip + 30, 5);
  write_bytes(name, zip, sizeof zip);
}

TEST(memory_for_files) {
  const char *written[] = {"a.npy", "a.safetensors", "a.mtx", "a.csv", "a.txt.gz"};
  const char *only_read[] = {"b.npz", "b.idx", "b.mtx", "b.csv", "b.txt"};
  write_npz("b.npz");
  write_bytes("b.idx", "\0\0\x08\x01\0\0\0\3abc", 11);
  write_text("b.mtx", "%%MatrixMarket matrix coordinate real symmetric\n3 3 2\n1 1 4\n3 2 5\n");
  write_text("b.csv", "A title\nx;y\n1,5;2\n3;4,5\n");
  write_bytes("b.txt", "\xff\xfe\x31\0 \0\x32\0\n\0", 10);
  for (int i = 0; i < COUNT(written); i++) {
    file_name = written[i];
    trials_run(write_and_read_file);
    file_name = only_read[i];
    trials_run(read_file);
  }
}

static shale_status set_up_layer(shale_layer *layer, void *user) {
  shale_layer_add_weight(layer, "unused", 2, 1, "init: ones");
  return SHALE_OK;
}

static shale_status pass_on(const shale_layer *layer, void *user, int64_t count, const void *const *inputs,
                            const void *const *weights, void *output) {
  if (count > 0) memcpy(output, inputs[0], (size_t)(count * shale_layer_width(layer)) * sizeof(float));
  return SHALE_OK;
}

static void predict_alone(objects *made) {
  CALL(shale_layer_register(made->context, "same", set_up_layer, pass_on, NULL, NULL));
  CALL(shale_model_create(made->context, NULL, &made->model));
  shale_tensor *hidden = shale_dense(shale_input(made->model, 1, &(int64_t){3}, NULL), 2, "activation: relu");
  shale_output(shale_layer_add(made->model, "same", &hidden, 1, NULL));
  CALL_ONCE(shale_model_build(made->model));
  CALL(shale_model_set_normalization(made->model, "input", (double[]){1, 2, 3}, (double[]){1, 2, 3}));
  CALL_ONCE(shale_context_agree(made->context, shale_workspace_create(made->model, NULL, &made->workspace)));
}

TEST(memory_for_workspaces) { trials_run(predict_alone); }

static const char *model_options;

static void use_trainer(objects *made) {
  shale_matrix **m = made->matrices;
  shale_trainer *trainer = made->trainer;
  CALL(shale_trainer_step(trainer, NULL, &m[0], &m[1]));
  CALL(shale_trainer_fit(trainer, &m[0], &m[1]));
  CALL(shale_trainer_evaluate(trainer, NULL, &m[0], &m[1]));
  CALL(shale_trainer_forward(trainer, NULL, &m[0], NULL, &m[2]));
  CALL(shale_trainer_backward(trainer, &m[2]));
  CALL(shale_trainer_update(trainer));
  CALL(shale_model_predict(made->model, NULL, &m[0], &m[2]));
}

static void train(objects *made) {
  static const char *const layers[] = {"type: dense, units: 4, activation: relu, name: first",
                                       "type: batch_norm",
                                       "type: dropout, p: 0.25",
                                       "type: expr, expr: 'a * sigmoid(b)', inputs: [first, '2']",
                                       "type: layer_norm",
                                       "type: concat, inputs: [first, '4']",
                                       "type: slice, start: 1, stop: 6",
                                       "type: softmax",
                                       "type: dense, units: 2, init: {type: normal, std: 0.1}"};
  shale_matrix **m = made->matrices;
  CALL(shale_matrix_create(made->context, 3, 7, "layout: row", &m[0]));
  CALL(shale_matrix_create(made->context, 1, 7, "dtype: int32", &m[1]));
  CALL(shale_matrix_create(made->context, 2, 7, "layout: root", &m[2]));
  CALL(shale_model_create(made->context, model_options, &made->model));
  shale_input(made->model, 1, &(int64_t){3}, NULL);
  for (int i = 0; i < COUNT(layers); i++) shale_layer_add(made->model, NULL, NULL, 0, layers[i]);
  CALL_ONCE(shale_model_build(made->model));
  CALL(shale_model_fit_normalization(made->model, "input", m[0], NULL));
  CALL(shale_trainer_create(made->model,
                            "loss: cross_entropy, optimizer: adam, clip_norm: 1, batch: 4, input_gradients: true",
                            &made->trainer));
  use_trainer(made);
}

TEST(memory_for_training) {
  model_options = "layout: column";
  trials_run(train);
  model_options = "layout: element";
  trials_run(train);
}

static void save_and_load(objects *made) {
  CALL(shale_model_create(made->context, "layout: element", &made->model));
  shale_dense(shale_input(made->model, 1, &(int64_t){3}, NULL), 2, NULL);
  CALL_ONCE(shale_model_build(made->model));
  CALL(shale_model_set_normalization(made->model, "output", (double[]){1, 2}, (double[]){1, 2}));
  CALL(shale_model_save(made->model, test_path("model.safetensors")));
  CALL(shale_model_load_weights(made->model, test_path("model.safetensors"), "strict: true"));
  shale_model_destroy(made->model);
  CALL(shale_model_load(made->context, test_path("model.safetensors"), NULL, &made->model));
  CALL(shale_trainer_create(made->model, "loss: mse, optimizer: adam", &made->trainer));
  CALL(shale_trainer_save(made->trainer, test_path("checkpoint.safetensors")));
  CALL(shale_trainer_load(made->trainer, test_path("checkpoint.safetensors")));
}

TEST(memory_for_model_files) { trials_run(save_and_load); }

static void train_on_graph(objects *made) {
  static const char *const layers[] = {
      "type: gcn, units: 3",       "type: sage, units: 3, reduce: max", "type: gat, units: 2, heads: 2, dropout: 0.5",
      "type: gather, end: source", "type: scatter, reduce: mean",       "type: dense, units: 2"};
  shale_context *context = made->context;
  shale_matrix **m = made->matrices;
  int64_t rank = shale_context_rank(context), next = (rank + 1) % shale_context_ranks(context);
  const int64_t ids[] = {10 * rank, 10 * rank + 1}, targets[] = {10 * rank + 1, 10 * next};
  CALL(shale_graph_create(context, 12, 1, &rank, &next, "undirected: true", &made->graph));
  shale_graph_destroy(made->graph);
  CALL(shale_graph_create_partitioned(context, 2, ids, 2, ids, targets, NULL, &made->graph));
  CALL(shale_graph_set_features(made->graph, 4, 2, (int64_t[]){0, 1, 2}, (int64_t[]){0, 3}, (double[]){1, 2}));
  CALL(shale_matrix_create_columns(context, 2, 2, NULL, &m[1]));
  CALL(shale_model_create(context, NULL, &made->model));
  shale_input(made->model, 1, &(int64_t){4}, "constant: true");
  for (int i = 0; i < COUNT(layers); i++) shale_layer_add(made->model, NULL, NULL, 0, layers[i]);
  CALL_ONCE(shale_model_build(made->model));
  CALL(shale_trainer_create(made->model, "loss: mse", &made->trainer));
  CALL(shale_trainer_step(made->trainer, made->graph, &m[0], &m[1]));
  CALL(shale_model_predict(made->model, made->graph, &m[0], &m[1]));
}

TEST(memory_for_graphs) { trials_run(train_on_graph); }

static void train_on_grid(objects *made) {
  static const char *const layers[] = {
      "type: conv, channels: 2, kernel: 3, padding: 1, padding_mode: [circular, reflect]", "type: max_pool, kernel: 2",
      "type: dropout, p: 0.5", "type: conv_transpose, channels: 2, kernel: 1"};
  const int64_t rank = shale_context_rank(made->context),
                sizes[] = {4 * (int64_t)shale_context_ranks(made->context), 40};
  shale_matrix **m = made->matrices;
  CALL(shale_grid_create(made->context, 2, sizes, (int64_t[]){4 * rank, 0}, (int64_t[]){4, 40}, &made->grids[0]));
  CALL(shale_grid_resize(made->grids[0], (int64_t[]){sizes[0] / 2, 20}, &made->grids[1]));
  CALL(shale_field_create(made->grids[0], 1, 2, NULL, &m[0]));
  for (int i = 1; i < 3; i++) CALL(shale_field_create(made->grids[1], 2, 2, NULL, &m[i]));
  CALL(shale_model_create(made->context, NULL, &made->model));
  shale_input(made->model, 2, sizes, "field: scalar");
  for (int i = 0; i < COUNT(layers); i++) shale_layer_add(made->model, NULL, NULL, 0, layers[i]);
  CALL_ONCE(shale_model_build(made->model));
  made->model->tile_entries = 1;
  CALL(shale_model_fit_normalization(made->model, "input", m[0], NULL));
  CALL(shale_trainer_create(made->model, "loss: mse, batch: 1, input_gradients: true", &made->trainer));
  use_trainer(made);
}

TEST(memory_for_fields) { trials_run(train_on_grid); }
