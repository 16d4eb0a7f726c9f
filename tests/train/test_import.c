/* Weights that are loaded into a model bring their meaning, and a load that fails changes nothing. */
#include "io/archive.h"
#include "layers/model.h"
#include "support/models.h"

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
