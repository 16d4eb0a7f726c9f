/* Blocks and shared weights, against the same layers written out. */
#include "support/models.h"

#include <string.h>

enum { WIDTH = 4, SAMPLES = 11 };

#define F64 "dtype: float64, seed: 2"
#define TANH "type: dense, units: 4, activation: tanh"

static void check_names(shale_model *model, const char *const *names) {
  int count = 0;
  CHECK_OK(shale_model_build(model));
  for (; names[count]; count++) CHECK(strcmp(shale_model_weight_name(model, count), names[count]) == 0);
  CHECK(shale_model_weight_count(model) == count);
}

TEST(blocks_name_weights_as_nested_sequentials_do) {
  shale_model *model = model_from(
      context, NULL, WIDTH,
      LAYERS("type: block, name: p, times: 2, layers: [{type: relu}, {type: block, layers: [{" TANH ", bias: false}]}]",
             "type: block, times: 3, shared: true, layers: [{" TANH ", name: cell}]", TANH ", bias: false, name: last",
             TANH ", bias: false, share: last"));
  check_names(model, LAYERS("p.0.1.0.weight", "p.1.1.0.weight", "1.cell.weight", "1.cell.bias", "last.weight"));
  shale_model_destroy(model);
}

static void take_steps(shale_context *context, shale_model *model) {
  shale_trainer *trainer = trainer_for(model, "loss: mse, optimizer: {type: adam, lr: 0.1}");
  shale_matrix *x = normal_matrix(context, WIDTH, SAMPLES, 1), *y = normal_matrix(context, WIDTH, SAMPLES, 2);
  for (int step = 0; step < 3; step++) CHECK_OK(shale_trainer_step(trainer, NULL, &x, &y));
  shale_trainer_destroy(trainer);
  DESTROY(x, y);
}

static void copy_weights(shale_model *from, shale_model *to) {
  CHECK_OK(shale_model_build(from));
  CHECK_OK(shale_model_build(to));
  for (int i = 0; i < shale_model_weight_count(from); i++)
    CHECK_OK(shale_matrix_copy(weight_of(from, shale_model_weight_name(from, i)),
                               weight_of(to, shale_model_weight_name(to, i))));
}

static void check_train_alike(shale_context *context, const char *const *first, const char *const *second,
                              double tolerance) {
  const char *const settings[] = {F64, F64 ", layout: element"};
  for (int i = 0; i < 2; i++) {
    shale_model *a = model_from(context, settings[i], WIDTH, first),
                *b = model_from(context, settings[i], WIDTH, second);
    copy_weights(a, b);
    take_steps(context, a);
    take_steps(context, b);
    check_same_weights(a, b, tolerance);
    shale_model_destroy(a);
    shale_model_destroy(b);
  }
}

TEST(rounds_pass_their_outputs_on) {
  check_train_alike(context,
                    LAYERS(TANH ", name: u", TANH ", name: v, inputs: [input]",
                           "type: block, name: p, times: 2, inputs: [u, v], outputs: [s, t], layers: ["
                           "{" TANH ", name: t}, {type: expr, expr: a * b, inputs: [t, v], name: s}, {type: exp}]",
                           "type: expr, expr: a - 2 * b, inputs: [p, p.t]"),
                    LAYERS(TANH ", name: u", TANH ", name: v, inputs: [input]", TANH ", name: t0, inputs: [u]",
                           "type: expr, expr: a * b, inputs: [t0, v]", TANH ", name: t1",
                           "type: expr, expr: a * b, inputs: [t1, t0], name: s1",
                           "type: expr, expr: a - 2 * b, inputs: [s1, t1]"),
                    0);
}

TEST(shared_rounds_are_layers_that_share) {
  check_train_alike(context, LAYERS("type: block, times: 3, shared: true, layers: [{" TANH "}]"),
                    LAYERS(TANH, TANH ", share: 0", TANH ", share: 1"), 0);
}

TEST(a_shared_gradient_is_the_sum_of_its_uses) {
  shale_model *shared = model_from(context, F64, WIDTH, LAYERS(TANH ", bias: false", TANH ", bias: false, share: 0"));
  shale_model *apart = model_from(context, F64, WIDTH, LAYERS(TANH ", bias: false", TANH ", bias: false"));
  CHECK_OK(shale_matrix_copy(weight_of(shared, "0.weight"), weight_of(apart, "0.weight")));
  CHECK_OK(shale_matrix_copy(weight_of(shared, "0.weight"), weight_of(apart, "1.weight")));
  shale_trainer *trainers[] = {trainer_for(shared, "loss: mse"), trainer_for(apart, "loss: mse")};
  shale_matrix *x = normal_matrix(context, WIDTH, SAMPLES, 1);
  for (int i = 0; i < 2; i++) {
    CHECK_OK(shale_trainer_forward(trainers[i], NULL, &x, &x, NULL));
    CHECK_OK(shale_trainer_backward(trainers[i], NULL));
  }
  shale_matrix *sum = gradient_of(trainers[1], "0.weight");
  CHECK_OK(shale_matrix_axpy(1, gradient_of(trainers[1], "1.weight"), sum));
  check_same_entries(gradient_of(trainers[0], "0.weight"), sum, 1e-15);
  for (int i = 0; i < 2; i++) shale_trainer_destroy(trainers[i]);
  shale_model_destroy(shared);
  shale_model_destroy(apart);
  DESTROY(x);
}

/* Random layers must draw the same again, and batch_norm must count a batch once. */
#define NESTED(outer, inner)                                                                                           \
  LAYERS("type: block, times: 3, recompute: " #outer ", layers: [{type: dense, units: 6, activation: relu}, "          \
         "{type: dropout, p: 0.3}, {type: block, times: 2, recompute: " #inner ", layers: ["                           \
         "{type: batch_norm}, {type: noise, std: 0.1}, {type: dense, units: 6, activation: gelu}]}, "                  \
         "{" TANH ", name: change}, {type: add, inputs: [input, change]}]")

TEST(recomputing_changes_no_bit) {
  check_train_alike(context, NESTED(false, false), NESTED(true, false), 0);
  check_train_alike(context, NESTED(false, false), NESTED(false, true), 0);
  check_train_alike(context, NESTED(false, false), NESTED(true, true), 0);
}

TEST(a_model_with_blocks_is_stored_and_loaded) {
  shale_model *loaded = NULL,
              *model = model_from(context, F64, WIDTH,
                                  LAYERS(TANH ", name: first",
                                         "type: block, name: p, times: 2, outputs: [b, a], layers: [{" TANH
                                         ", name: a}, {" TANH ", name: b}]",
                                         TANH ", share: first, inputs: [p.a]"));
  shale_output(shale_model_tensor(model, "2"));
  shale_output(shale_model_tensor(model, "p.b"));
  CHECK_OK(shale_model_save(model, test_path("blocks.safetensors")));
  CHECK_OK(shale_model_load(context, test_path("blocks.safetensors"), "layout: element", &loaded));
  check_same_weights(loaded, model, 0);
  shale_matrix *x = normal_matrix(context, WIDTH, SAMPLES, 0), *y[4];
  for (int i = 0; i < 4; i++) y[i] = normal_matrix(context, WIDTH, SAMPLES, 1 + i);
  CHECK_OK(shale_model_predict(model, NULL, &x, y));
  CHECK_OK(shale_model_predict(loaded, NULL, &x, y + 2));
  for (int i = 0; i < 2; i++) check_same_entries(y[2 + i], y[i], 1e-14);
  shale_model_destroy(model);
  shale_model_destroy(loaded);
  DESTROY(x, y[0], y[1], y[2], y[3]);
}

TEST(a_frozen_block_keeps_its_weights) {
  const char *const *layers = LAYERS("type: block, frozen: true, layers: [{" TANH "}, {" TANH ", frozen: false}]");
  shale_model *model = model_from(context, F64, WIDTH, layers), *start = model_from(context, F64, WIDTH, layers);
  take_steps(context, model);
  check_same_entries(weight_of(model, "0.0.weight"), weight_of(start, "0.0.weight"), 0);
  CHECK(entry_of(weight_of(model, "0.1.weight"), 0, 0) != entry_of(weight_of(start, "0.1.weight"), 0, 0));
  shale_model_destroy(model);
  shale_model_destroy(start);
}

TEST(bad_blocks_and_shares_are_refused) {
  const struct {
    const char *layer, *words;
  } cases[] = {
      {"type: block, layers: []", "has no layers"},
      {"type: block, times: 0, layers: [{type: relu}]", "times"},
      {"type: block, outputs: [hiden], layers: [{type: relu, name: hidden}]", "did you mean 'hidden'"},
      {"type: block, times: 5000, layers: [{type: relu}]", "5001 layers, past the limit of 4096"},
      {"type: block, times: 4000000000000, layers: [{type: block, times: 4000000000000, layers: [{type: relu}]}]",
       "1.6e+25 layers"},
      {"type: block, times: 2, shared: true, layers: [{type: dense, units: 5}]", "5 x 5, but would share"},
      {"type: dense, units: 5, share: first", "would share 'first.weight' of 4 x 4"},
      {"type: dense, units: 4, bias: false, share: first", "lacks 'bias'"},
      {"type: layer_norm, share: first", "no layer_norm layer"},
      {"type: dense, units: 4, share: frist", "did you mean 'first'"},
  };
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    shale_model *model = model_from(context, NULL, WIDTH, LAYERS(TANH ", name: first", cases[i].layer));
    CHECK_REFUSED(shale_model_build(model), cases[i].words);
    shale_model_destroy(model);
  }
}
