/* The layer `noise`. */
#include "support/models.h"

enum { WIDTH = 50, SAMPLES = 40, ENTRIES = WIDTH * SAMPLES };

/* What the layer makes of zeros: in two steps, and in a prediction. */
static void draw(shale_context *context, const char *options, double drawn[3][ENTRIES]) {
  shale_model *model = model_from(context, options, WIDTH, LAYERS("type: noise, std: 3"));
  shale_trainer *trainer = trainer_for(model, "loss: mse");
  shale_matrix *x = normal_matrix(context, WIDTH, SAMPLES, 0), *y = normal_matrix(context, WIDTH, SAMPLES, 0);
  CHECK_OK(shale_matrix_fill(x, 0));
  for (int step = 0; step < 2; step++) {
    CHECK_OK(shale_trainer_forward(trainer, NULL, &x, NULL, &y));
    gather_all(y, drawn[step]);
    CHECK_OK(shale_trainer_step(trainer, NULL, &x, &x));
  }
  CHECK_OK(shale_model_predict(model, NULL, &x, &y));
  gather_all(y, drawn[2]);
  shale_trainer_destroy(trainer);
  shale_model_destroy(model);
  DESTROY(x, y);
}

TEST(noise_is_normal_and_new_at_each_step_of_training_only) {
  static double drawn[3][ENTRIES];
  double sum = 0, squares = 0, products = 0, within = 0;
  draw(context, NULL, drawn);
  for (int i = 0; i < ENTRIES; i++) {
    const double z = drawn[0][i] / 3;
    sum += z;
    squares += z * z;
    products += z * drawn[1][i] / 3;
    within += fabs(z) < 1;
    CHECK(drawn[2][i] == 0);
  }
  const double error = 4 / sqrt(ENTRIES); /* four standard errors of a mean */
  CHECK_NEAR(sum / ENTRIES, 0, error);
  CHECK_NEAR(squares / ENTRIES, 1, sqrt(2) * error);
  CHECK_NEAR(products / ENTRIES, 0, error);
  CHECK_NEAR(within / ENTRIES, 0.6827, error / 2);
}

TEST(noise_is_the_same_on_any_ranks_and_layout) {
  static double want[3][ENTRIES], got[3][ENTRIES];
  shale_context *alone = context_alone();
  draw(alone, NULL, want);
  for (int element = 0; element < 2; element++) {
    draw(context, element ? "layout: element" : NULL, got);
    for (int i = 0; i < ENTRIES; i++) CHECK(got[0][i] == want[0][i] && got[1][i] == want[1][i]);
  }
  shale_context_destroy(alone);
}
