/* What tests of models share: matrices with seeded entries, and models from a list of layers. */
#ifndef TESTS_SUPPORT_MODELS_H
#define TESTS_SUPPORT_MODELS_H

#include "support/test.h"

#include <math.h>
#include <shale/trainer.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>

static inline shale_matrix *normal_matrix(shale_context *context, int64_t rows, int64_t columns, int64_t seed) {
  shale_matrix *m = NULL;
  CHECK_OK(shale_matrix_create(context, rows, columns, "dtype: float64", &m));
  CHECK_OK(shale_matrix_fill_normal(m, 0, 1, seed));
  return m;
}

/* A float64 matrix from a column-major array that every rank has. */
static inline shale_matrix *matrix_from(shale_context *context, int64_t rows, int64_t columns, const double *values) {
  shale_matrix *m = normal_matrix(context, rows, columns, 0);
  CHECK_OK(shale_matrix_scatter(m, SHALE_ALL_RANKS, SHALE_F64, values, rows));
  return m;
}

static inline shale_matrix *label_matrix(shale_context *context, int classes, int64_t columns, int64_t seed) {
  shale_matrix *m = normal_matrix(context, 1, columns, 0);
  CHECK_OK(shale_matrix_fill_uniform(m, 0, classes, seed));
  CHECK_OK(shale_matrix_apply("floor(a)", &m, 1, m));
  return m;
}

static inline void gather_all(const shale_matrix *m, double *values) {
  CHECK_OK(shale_matrix_gather(m, SHALE_ALL_RANKS, SHALE_F64, values, shale_matrix_rows(m)));
}

static inline void check_same_entries(const shale_matrix *got, const shale_matrix *want, double tolerance) {
  const int64_t count = shale_matrix_rows(want) * shale_matrix_columns(want);
  double *entries = malloc(2 * (size_t)count * sizeof *entries);
  CHECK(entries && shale_matrix_rows(got) == shale_matrix_rows(want));
  CHECK(shale_matrix_columns(got) == shale_matrix_columns(want));
  gather_all(got, entries);
  gather_all(want, entries + count);
  for (int64_t i = 0; i < count; i++) CHECK_NEAR(entries[i], entries[count + i], tolerance);
  free(entries);
}

/* `layers` are entries of a job's model, ended by NULL. */
static inline shale_model *model_from(shale_context *context, const char *options, int64_t width,
                                      const char *const *layers) {
  shale_model *model = NULL;
  CHECK_OK(shale_model_create(context, options, &model));
  shale_input(model, 1, &width, NULL);
  for (; *layers; layers++) shale_layer_add(model, NULL, NULL, 0, *layers);
  return model;
}

#define LAYERS(...) ((const char *const[]){__VA_ARGS__, NULL})

static inline shale_trainer *trainer_for(shale_model *model, const char *options) {
  shale_trainer *trainer = NULL;
  CHECK_OK(shale_trainer_create(model, options, &trainer));
  return trainer;
}

static inline shale_matrix *weight_of(shale_model *model, const char *name) {
  shale_matrix *weight = NULL;
  CHECK_OK(shale_model_weight(model, name, &weight));
  return weight;
}

static inline shale_matrix *gradient_of(shale_trainer *trainer, const char *name) {
  shale_matrix *gradient = NULL;
  CHECK_OK(shale_trainer_gradient(trainer, name, &gradient));
  return gradient;
}

static inline double entry_of(const shale_matrix *m, int64_t row, int64_t column) {
  double value = 0;
  CHECK_OK(shale_matrix_get(m, row, column, &value));
  return value;
}

static inline double metric_of(shale_trainer *trainer, const char *key) {
  double value = 0;
  CHECK_OK(shale_trainer_metric(trainer, key, &value));
  return value;
}

/* Writes all the weights one after another, and returns their number. */
static inline int64_t gather_weights(shale_model *model, double *values) {
  int64_t count = 0;
  CHECK_OK(shale_model_build(model));
  for (int i = 0; i < shale_model_weight_count(model); i++) {
    const shale_matrix *weight = weight_of(model, shale_model_weight_name(model, i));
    gather_all(weight, values + count);
    count += shale_matrix_rows(weight) * shale_matrix_columns(weight);
  }
  return count;
}

/* Two models have the same weights, in the same order. */
static inline void check_same_weights(shale_model *got, shale_model *want, double tolerance) {
  CHECK(shale_model_weight_count(got) == shale_model_weight_count(want));
  for (int i = 0; i < shale_model_weight_count(want); i++)
    check_same_entries(weight_of(got, shale_model_weight_name(got, i)),
                       weight_of(want, shale_model_weight_name(want, i)), tolerance);
}

/* A context of this rank alone, with one thread. */
static inline shale_context *context_alone(void) {
  char options[64];
  shale_context *alone = NULL;
  snprintf(options, sizeof options, "threads: 1, device: %s", test_device());
  CHECK_OK(shale_context_create(MPI_COMM_SELF, options, &alone));
  return alone;
}

static inline void destroy_matrices(shale_matrix *const *matrices) {
  for (; *matrices; matrices++) shale_matrix_destroy(*matrices);
}
#define DESTROY(...) destroy_matrices((shale_matrix *[]){__VA_ARGS__, NULL})

/* A block in which a recurrent layer has the first states h and c of some width, which depend on its input. */
#define FROM_STATES(width, keys)                                                                                       \
  "type: block, layers: [{type: global_pool, name: p}, {type: dense, name: h, units: " width                           \
  "}, {type: tanh, name: c}, {" keys "}]"

#endif
