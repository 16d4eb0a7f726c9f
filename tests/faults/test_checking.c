/* Under SHALE_CHECK, every collective call notices a rank that makes another, or passes other arguments. */
#include "matrix/context.h"
#include "support/models.h"
#include "trials.h"

static bool is_odd_one(const shale_context *context) {
  return shale_context_rank(context) == shale_context_ranks(context) - 1;
}

#define CHECK_NOTICED(call) CHECK_REFUSED(call, "the ranks disagree")

/* A call that sends a message before its check would hang here, or garble the report. */
#define CHECK_MISSED(call) CHECK_NOTICED(is_odd_one(context) ? shale_context_synchronize(context) : (call))

SHALE_UNARY(twice, 2 * x, none, 2 * g)

TEST(checking_matrix_calls) {
  if (shale_context_ranks(context) == 1) return;
  const int odd = is_odd_one(context);
  double data[16] = {0}, value = 0;
  char *text = NULL;
  shale_matrix *a = normal_matrix(context, 4, 4, 1), *b = normal_matrix(context, 4, 4, 2), *wrapped = NULL, *m = NULL;
  shale_transfer *transfer = NULL, *other = NULL;
  CHECK_OK(shale_matrix_wrap_columns(context, SHALE_F64, 4, 1, data, 4, NULL, &wrapped));
  CHECK_OK(shale_transfer_create(a, b, NULL, &transfer));
  context->comm.checking = true;
  CHECK_MISSED(shale_context_agree(context, SHALE_OK));
  CHECK_MISSED(shale_context_set_stream(context, NULL));
  CHECK_MISSED(shale_operator_register(context, &twice_operator));
  CHECK_MISSED(shale_matrix_create(context, 1, 1, NULL, &m));
  CHECK_MISSED(shale_matrix_create_like(a, NULL, &m));
  CHECK_MISSED(shale_matrix_create_columns(context, 1, 1, NULL, &m));
  CHECK_MISSED(shale_matrix_create_rows(context, 1, 1, NULL, &m));
  CHECK_MISSED(shale_matrix_wrap_columns(context, SHALE_F64, 1, 1, data, 1, NULL, &m));
  CHECK_MISSED(shale_matrix_wrap_rows(context, SHALE_F64, 1, 1, data, 1, NULL, &m));
  CHECK_MISSED(shale_matrix_wrap_scalapack(context, SHALE_F64, (int[]){1, 0, 2, 2, 1, 1, 0, 0, 2}, data, NULL, &m));
  CHECK_MISSED(shale_matrix_rebind(wrapped, 4, 2, data, 4));
  CHECK_MISSED(shale_matrix_view(a, 0, 1, 0, 1, &m));
  CHECK_MISSED(shale_matrix_get(a, 0, 0, &value));
  CHECK_MISSED(shale_matrix_set(a, 0, 0, 1));
  CHECK_MISSED(shale_matrix_gather(a, 0, SHALE_F64, data, 4));
  CHECK_MISSED(shale_matrix_scatter(a, 0, SHALE_F64, data, 4));
  CHECK_MISSED(shale_matrix_copy(a, b));
  CHECK_MISSED(shale_matrix_transpose(a, b));
  CHECK_MISSED(shale_transfer_create(a, b, NULL, &other));
  CHECK_MISSED(shale_transfer_run(transfer));
  CHECK_MISSED(shale_matrix_fill(a, 1));
  CHECK_MISSED(shale_matrix_fill_uniform(a, 0, 1, 1));
  CHECK_MISSED(shale_matrix_fill_normal(a, 0, 1, 1));
  CHECK_MISSED(shale_matrix_apply("a", &a, 1, b));
  CHECK_MISSED(shale_matrix_axpy(1, a, b));
  CHECK_MISSED(shale_matrix_gemm(1, a, a, 0, b, NULL));
  CHECK_MISSED(shale_matrix_reduce(a, SHALE_SUM, &value));
  CHECK_MISSED(shale_matrix_reduce_each(a, SHALE_ROWS, SHALE_SUM, b));
  CHECK_MISSED(shale_matrix_dot(a, b, &value));
  CHECK_MISSED(shale_matrix_read(context, test_path("a.npy"), NULL, &m));
  CHECK_MISSED(shale_matrix_write(a, test_path("a.npy"), NULL));
  CHECK_MISSED(shale_file_describe(context, test_path("a.npy"), NULL, &text));

  CHECK_NOTICED(shale_matrix_create_like(odd ? a : wrapped, NULL, &m));
  CHECK_NOTICED(odd ? shale_matrix_create_rows(context, 1, 1, NULL, &m)
                    : shale_matrix_create_columns(context, 1, 1, NULL, &m));
  CHECK_NOTICED(odd ? shale_matrix_gather(a, 0, SHALE_F64, data, 4) : shale_matrix_scatter(a, 0, SHALE_F64, data, 4));
  CHECK_NOTICED(shale_matrix_get(a, odd, 0, &value));
  CHECK_NOTICED(shale_matrix_gather(a, odd, SHALE_F64, data, 4));
  CHECK_NOTICED(shale_matrix_fill_normal(a, 0, 1, odd));
  CHECK_NOTICED(shale_matrix_apply("a", odd ? &a : &wrapped, 1, b));
  CHECK_NOTICED(shale_matrix_gemm(1, a, a, odd, b, NULL));
  CHECK_NOTICED(shale_matrix_gemm(1, a, a, 0, odd ? b : wrapped, NULL));
  CHECK_NOTICED(shale_matrix_write(a, test_path(odd ? "a.npy" : "b.npy"), NULL));
  CHECK_OK(shale_matrix_gemm(1, a, a, 0, b, NULL));
  shale_transfer_destroy(transfer);
  DESTROY(a, b, wrapped);
}

TEST(checking_model_calls) {
  if (shale_context_ranks(context) == 1) return;
  const int odd = is_odd_one(context);
  const char *path = test_path("model.safetensors");
  double figures[] = {1, 1}, value = 0;
  shale_model *model = model_from(context, NULL, 2, LAYERS("type: dense, units: 2")), *other = NULL;
  shale_trainer *trainer = trainer_for(model, "loss: mse"), *second = NULL;
  shale_matrix *x = normal_matrix(context, 2, 4, 1), *longer = normal_matrix(context, 2, 5, 1);
  context->comm.checking = true;
  CHECK_MISSED(shale_layer_register(context, "own", NULL, NULL, NULL, NULL));
  CHECK_MISSED(shale_model_create(context, NULL, &other));
  CHECK_MISSED(shale_model_load(context, path, NULL, &other));
  CHECK_MISSED(shale_model_load_weights(model, path, NULL));
  CHECK_MISSED(shale_model_save(model, path));
  CHECK_MISSED(shale_model_set_normalization(model, "input", figures, figures));
  CHECK_MISSED(shale_model_fit_normalization(model, "input", x, NULL));
  CHECK_MISSED(shale_model_predict(model, NULL, &x, &x));
  CHECK_MISSED(shale_trainer_create(model, NULL, &second));
  CHECK_MISSED(shale_trainer_step(trainer, NULL, &x, &x));
  CHECK_MISSED(shale_trainer_fit(trainer, &x, &x));
  CHECK_MISSED(shale_trainer_end_epoch(trainer));
  CHECK_MISSED(shale_trainer_evaluate(trainer, NULL, &x, &x));
  CHECK_MISSED(shale_trainer_metric(trainer, "loss", &value));
  CHECK_MISSED(shale_trainer_forward(trainer, NULL, &x, &x, NULL));
  CHECK_MISSED(shale_trainer_backward(trainer, NULL));
  CHECK_MISSED(shale_trainer_update(trainer));
  CHECK_MISSED(shale_trainer_save(trainer, path));
  CHECK_MISSED(shale_trainer_load(trainer, path));

  CHECK_NOTICED(shale_trainer_step(trainer, NULL, odd ? &x : &longer, &x));
  CHECK_NOTICED(shale_trainer_step(trainer, NULL, &x, odd ? &x : &longer));
  CHECK_NOTICED(shale_trainer_step(trainer, NULL, &x, odd ? &x : NULL));
  CHECK_NOTICED(shale_trainer_fit(trainer, &x, odd ? &x : NULL));
  CHECK_NOTICED(shale_trainer_evaluate(trainer, NULL, &x, odd ? &x : NULL));
  CHECK_NOTICED(shale_model_fit_normalization(model, "input", odd ? x : longer, NULL));
  shale_trainer_set_sample_weights(trainer, odd ? x : NULL);
  CHECK_NOTICED(shale_trainer_step(trainer, NULL, &x, &x));
  other = model_from(context, NULL, 2, LAYERS(odd ? "type: relu" : "type: tanh"));
  CHECK_NOTICED(shale_model_build(other));
  shale_model_destroy(other);
  other = model_from(context, NULL, 2, LAYERS(odd ? "type: dropout, p: 0.1" : "type: dropout, p: 0.2"));
  CHECK_NOTICED(shale_model_build(other));
  shale_model_destroy(other);
  shale_trainer_destroy(trainer);
  shale_model_destroy(model);
  DESTROY(x, longer);
}

TEST(checking_graph_and_job_calls) {
  if (shale_context_ranks(context) == 1) return;
  shale_graph *graph = NULL, *other = NULL;
  shale_job *job = NULL, *second = NULL;
  char *text = NULL;
  write_text("job.yaml", "epochs: 1\n");
  const char *path = test_path("job.yaml");
  CHECK_OK(shale_graph_create(context, 4, 0, NULL, NULL, NULL, &graph));
  CHECK_OK(shale_job_load(context, path, NULL, &job));
  context->comm.checking = true;
  CHECK_MISSED(shale_graph_create(context, 4, 0, NULL, NULL, NULL, &other));
  CHECK_MISSED(shale_graph_create_partitioned(context, 0, NULL, 0, NULL, NULL, NULL, &other));
  CHECK_MISSED(shale_graph_read(context, path, 4, NULL, &other));
  CHECK_MISSED(shale_graph_set_features(graph, 1, 0, NULL, NULL, NULL));
  CHECK_MISSED(shale_job_load(context, path, NULL, &second));
  CHECK_MISSED(shale_job_set(job, "epochs", "2"));
  CHECK_MISSED(shale_job_train(job, test_path("run"), NULL));
  CHECK_MISSED(shale_job_rehearse(job, NULL));
  CHECK_MISSED(shale_job_describe(job, NULL, &text));
  CHECK_MISSED(shale_job_partition(job, 2, test_path("parts.txt"), NULL));
  CHECK_MISSED(shale_predict_file(context, path, path, test_path("out.npy"), NULL));
  shale_job_destroy(job);
  shale_graph_destroy(graph);
}
