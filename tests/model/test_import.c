/* Weights that are loaded into a model bring their meaning, and a load that fails changes nothing. */
#include "io/archive.h"
#include "io/file.h"
#include "model/members.h"
#include "support/models.h"

#include <shale/graph.h>
#include <shale/io.h>
#include <stdio.h>
#include <string.h>

#define NETWORK LAYERS("type: dense, units: 3, activation: tanh", "type: dense, units: 1")

static double prediction_of(shale_context *context, shale_model *model) {
  shale_matrix *x = matrix_from(context, 2, 1, (double[]){11, 290}), *y = normal_matrix(context, 1, 1, 0);
  CHECK_OK(shale_model_predict(model, NULL, &x, &y));
  const double result = entry_of(y, 0, 0);
  DESTROY(x, y);
  return result;
}

static void scale(shale_model *model, double mean) {
  CHECK_OK(shale_model_set_normalization(model, "input", (double[]){10, mean}, (double[]){2, 50}));
  CHECK_OK(shale_model_set_normalization(model, "output", (double[]){mean}, (double[]){7}));
}

TEST(import_brings_the_normalization_unless_the_caller_chose_one) {
  const char *path = test_path("scaled.safetensors");
  shale_model *saved = model_from(context, "seed: 1", 2, NETWORK), *plain = model_from(context, "seed: 1", 2, NETWORK);
  scale(saved, 300);
  CHECK_OK(shale_model_save(saved, path));

  shale_model *model = model_from(context, NULL, 2, NETWORK);
  CHECK_OK(shale_model_load_weights(model, path, "normalization: false"));
  CHECK(prediction_of(context, model) == prediction_of(context, plain));
  CHECK_QUIET();
  CHECK_OK(shale_model_load_weights(model, path, NULL));
  CHECK(prediction_of(context, model) == prediction_of(context, saved));
  CHECK_WARNED("takes the normalisation");

  scale(model, 300);
  CHECK_OK(shale_model_load_weights(model, path, NULL));
  CHECK_QUIET();
  scale(model, 280);
  scale(plain, 280);
  CHECK_OK(shale_model_load_weights(model, path, NULL));
  CHECK(prediction_of(context, model) == prediction_of(context, plain));
  CHECK_WARNED("keeps its own normalisation");

  /* A new head has no claim to the old one's units. */
  shale_model *other =
      model_from(context, NULL, 2, LAYERS("type: dense, units: 3", "type: dense, units: 1, name: head"));
  CHECK_OK(shale_model_load_weights(other, path, "strict: false"));
  CHECK(other->inputs[0]->normalization.mean[1] == 300 && other->outputs[0]->normalization.kind == NORMALIZE_NONE);
  CHECK_WARNED("does not suit 'head'");
  shale_model *models[] = {saved, plain, model, other};
  for (int i = 0; i < COUNT(models); i++) shale_model_destroy(models[i]);
}

TEST(import_lets_a_classifier_start_from_a_regression) {
  const char *path = test_path("regression.safetensors");
  shale_model *saved = model_from(context, NULL, 2, NETWORK),
              *model = model_from(context, "dtype: float32", 2, NETWORK);
  scale(saved, 101325);
  CHECK_OK(shale_model_save(saved, path));
  CHECK_OK(shale_model_load_weights(model, path, NULL));
  shale_trainer *trainer = trainer_for(model, "loss: bce_with_logits, input_gradients: true");
  shale_matrix *x = matrix_from(context, 2, 1, (double[]){11, 101300}), *y = matrix_from(context, 1, 1, (double[]){1});
  CHECK_OK(shale_trainer_forward(trainer, NULL, &x, &y, NULL));
  CHECK_WARNED("goes without the normalisation");

  /* The input is normalised in float64, but its gradient has the model's dtype. */
  shale_matrix *gradient = NULL;
  CHECK_OK(shale_trainer_backward(trainer, NULL));
  CHECK_OK(shale_trainer_gradient(trainer, "input", &gradient));
  CHECK(end_dtype(model->inputs[0]) == SHALE_F64 && shale_matrix_dtype(gradient) == SHALE_F32);
  CHECK(entry_of(gradient, 1, 0) != 0);
  shale_trainer_destroy(trainer);
  shale_model_destroy(saved);
  shale_model_destroy(model);
  DESTROY(x, y);
}

/* The last tensor's values do not fit their weight, which only reading them can tell. */
TEST(import_that_fails_at_the_last_tensor_changes_nothing) {
  shale_model *model = model_from(context, NULL, 1, LAYERS("type: batch_norm"));
  shale_matrix *half = matrix_from(context, 1, 1, (double[]){0.5});
  archive_item items[5];
  CHECK_OK(shale_model_build(model));
  for (int i = 0; i < COUNT(items); i++)
    items[i] = (archive_item){.name = shale_model_weight_name(model, i), .values = *half, .axes = i < 4, .shape = {1}};
  CHECK_OK(
      archive_write(context, test_path("halves.safetensors"), &(archive_content){.items = items, .item_count = 5}));
  CHECK_REFUSED(shale_model_load_weights(model, test_path("halves.safetensors"), NULL), "num_batches_tracked");
  CHECK(entry_of(weight_of(model, "0.weight"), 0, 0) == 1 && entry_of(weight_of(model, "0.bias"), 0, 0) == 0);
  shale_model_destroy(model);
  DESTROY(half);
}

static void write_file(shale_context *context, const char *name, const char *text) {
  CHECK_OK(file_write(&context->comm, test_path(name), text, (int64_t)strlen(text)));
}

/* The job's own features are the same at every step, and what follows from them is computed once. */
TEST(import_of_a_graph_job_reads_an_input_that_changes_in_place) {
  shale_model *saved = model_from(context, NULL, 1, LAYERS("type: gcn, units: 1, init: ones")), *model = NULL;
  CHECK_OK(shale_model_save(saved, test_path("gcn.safetensors")));
  write_file(context, "gcn.yaml",
             "data: {generate: mesh, size: 8, features: 1, classes: 1, normalize: standard}\n"
             "model: [{type: gcn, units: 1, weights: gcn.safetensors}]\nloss: mse\n");
  CHECK_OK(shale_model_load(context, test_path("gcn.yaml"), NULL, &model));
  shale_graph *graph = NULL;
  CHECK_OK(shale_graph_create(context, 2, 0, NULL, NULL, NULL, &graph));
  shale_matrix *x = normal_matrix(context, 1, 2, 1), *y = normal_matrix(context, 1, 2, 2);
  const normalization *fitted = &model->inputs[0]->normalization;
  for (int value = 1; value <= 2; value++) {
    CHECK_OK(shale_matrix_fill(x, value));
    CHECK_OK(shale_model_predict(model, graph, &x, &y));
    CHECK_NEAR(entry_of(y, 0, 1), (value - fitted->mean[0]) / fitted->deviation[0], 1e-6);
  }
  shale_model_destroy(saved);
  shale_model_destroy(model);
  shale_graph_destroy(graph);
  DESTROY(x, y);
}

TEST(a_layer_takes_its_weights_from_arrays) {
  const char *weight = test_path("weight.npy"), *bias = test_path("bias.csv");
  shale_matrix *w = matrix_from(context, 1, 2, (double[]){2, 3}), *b = matrix_from(context, 1, 1, (double[]){5});
  CHECK_OK(shale_matrix_write(w, weight, NULL));
  CHECK_OK(shale_matrix_write(b, bias, NULL));
  DESTROY(w, b);

  char layer[1000];
  snprintf(layer, sizeof layer, "type: dense, units: 1, weights: {weight: {file: '%s', transpose: true}, bias: '%s'}",
           weight, bias);
  shale_model *model = model_from(context, NULL, 2, LAYERS(layer));
  CHECK(prediction_of(context, model) == 2 * 11 + 3 * 290 + 5);
  shale_model_destroy(model);
}
