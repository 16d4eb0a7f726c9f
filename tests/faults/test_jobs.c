/* Failed allocations in whole jobs. */
#include "trials.h"

#include <stdio.h>
#include <string.h>

#define TRAINING                                                                                                       \
  "loss: cross_entropy\n"                                                                                              \
  "optimizer: adam\n"                                                                                                  \
  "epochs: 1\n"                                                                                                        \
  "evaluate: {keep: best}\n"

static const char *prediction_options, *features;

static void train(objects *made) {
  CALL(shale_job_load(made->context, test_path("job.yaml"), NULL, &made->job));
  CALL(shale_job_set(made->job, "optimizer.lr", "0.01"));
  CALL(shale_job_train(made->job, test_path("run"), "force: true"));
}

static void resume(objects *made) {
  CALL(shale_job_load(made->context, test_path("job.yaml"), NULL, &made->job));
  CALL(shale_job_train(made->job, test_path("run"), "resume: true"));
}

static void describe(objects *made) {
  CALL(shale_job_load(made->context, test_path("job.yaml"), NULL, &made->job));
  CALL(shale_job_describe(made->job, "ranks: 5", &made->text));
  CALL(shale_job_rehearse(made->job, "mode: predict"));
}

static void evaluate(objects *made) {
  CALL(shale_job_load(made->context, test_path("job.yaml"), NULL, &made->job));
  CALL(shale_job_evaluate(made->job, test_path("run/model.safetensors"), NULL, &made->text));
}

static void predict(objects *made) {
  CALL(shale_predict_file(made->context, test_path("run/model.safetensors"), test_path(features),
                          test_path("predicted.csv"), prediction_options));
}

static void partition(objects *made) {
  CALL(shale_job_load(made->context, test_path("job.yaml"), NULL, &made->job));
  CALL(shale_job_partition(made->job, 2, test_path("parts.txt"), NULL));
}

static void run_job(const char *text) {
  write_text("job.yaml", text);
  trials_run(train);
  trials_run(resume);
  trials_run(describe);
  trials_run(predict);
}

TEST(memory_for_a_table_job) {
  write_text("table.csv", "id,x,y,kind\na,1,2,cat\nb,2,1,dog\nc,3,5,cat\nd,4,4,dog\ne,0,1,cat\n");
  features = "table.csv";
  prediction_options = NULL;
  run_job("data:\n"
          "  train: &part {table: table.csv, target: kind, id: id}\n"
          "  valid: *part\n"
          "  normalize: standard\n"
          "model: [{type: dense, units: 2}]\n"
          "batch: 4\n" TRAINING);
}

TEST(memory_for_a_job_with_blocks_and_two_of_each_end) {
  char options[600];
  write_text("table.csv", "x,y,z,kind\n1,2,3,cat\n2,1,0,dog\n3,5,1,cat\n4,4,2,dog\n0,1,7,cat\n1,1,1,dog\n");
  snprintf(options, sizeof options, "probabilities: true, outputs: {size: '%s'}", test_path("size.npy"));
  features = "table.csv";
  prediction_options = options;
  write_text("job.yaml",
             "data:\n"
             "  train: {table: table.csv, columns: {u: x, v: y}, target: {size: z, kind: kind}}\n"
             "  valid: {fraction: 0.2}\n"
             "model:\n"
             "  - {type: block, name: size, times: 2, shared: true, recompute: true, inputs: [u], outputs: [d],\n"
             "     layers: [{type: dense, units: 1}, {type: tanh, name: d}]}\n"
             "  - {type: add, inputs: [size.d, v]}\n"
             "  - {type: dense, units: 2, name: kind}\n"
             "outputs: [size, kind]\n"
             "loss: [mse, {type: cross_entropy, class_weights: [1, 2]}]\n"
             "schedule: {type: multi_step, milestones: [0]}\n"
             "layout: auto\n"
             "micro_batch: 3\n");
  trials_run(train);
  trials_run(evaluate);
  trials_run(predict);
}

TEST(memory_for_a_job_on_a_grid) {
  char options[600];
  write_text("cells.txt", "1 2 3 4 5 6\n2 1 0 3 3 1\n0 5 1 2 2 2\n");
  write_bytes("mask.idx", "\0\0\x08\x02\0\0\0\2\0\0\0\3\1\0\1\1\2\1", 18);
  snprintf(options, sizeof options, "layout: domain, mask: '%s'", test_path("mask.idx"));
  features = "cells.txt";
  prediction_options = options;
  run_job("inputs: {input: {field: scalar, shape: [2, 3]}}\n"
          "data: {train: {features: cells.txt, targets: cells.txt}, mask: mask.idx, normalize: standard}\n"
          "model: [{type: conv, channels: 2, kernel: 2}, {type: group_norm, groups: 1}, {type: flatten},\n"
          "        {type: dense, units: 6}, {type: reshape, shape: [2, 3]}, {type: field, order: scalar}]\n"
          "layout: domain\n"
          "loss: mse\n"
          "epochs: 1\n");
}

TEST(memory_for_a_graph_job) {
  char options[600];
  write_text("edges.txt", "0 1\n1 2\n2 3\n3 0\n");
  write_text("features.mtx", "%%MatrixMarket matrix coordinate real general\n4 40 3\n1 1 1\n2 7 1\n4 40 2\n");
  write_text("labels.txt", "0\n1\n0\n1\n");
  write_text("split.txt", "train\ntrain\nval\ntest\n");
  snprintf(options, sizeof options, "edges: '%s'", test_path("edges.txt"));
  features = "features.mtx";
  prediction_options = options;
  run_job("data: {edges: edges.txt, undirected: true, features: features.mtx, targets: labels.txt, split: split.txt,\n"
          "       normalize: l1}\n"
          "model: [{type: gcn, units: 2}]\n" TRAINING);
  trials_run(partition);
  if (strcmp(test_device(), "cpu") != 0) return;
  write_text("job.yaml", "data: {edges: edges.txt, features: features.mtx, targets: labels.txt, split: split.txt}\n"
                         "model: [{type: gcn, units: 2}]\n"
                         "reproducible: true\n" TRAINING);
  trials_run(train);
}

TEST(memory_for_a_product_of_gathered_values) {
  write_text("job.yaml", "data: {generate: mesh, size: 27, features: 32, classes: 2}\n"
                         "model: [{type: gather, name: a}, {type: gather, name: b, end: target, inputs: input},\n"
                         "        {type: concat, inputs: [a, b]}, {type: dense, units: 2}, {type: layer_norm}, {type: "
                         "scatter}]\n" TRAINING);
  trials_run(describe);
}

TEST(memory_for_generated_data) {
  write_text("job.yaml", "data: {generate: table, size: 20, features: 3, classes: 2}\n"
                         "model: [{type: dense, units: 2}]\n" TRAINING);
  trials_run(describe);
  write_text("job.yaml", "data: {generate: mesh, size: 27, features: 3, classes: 2}\n"
                         "model: [{type: gcn, units: 2}]\n" TRAINING);
  trials_run(describe);
}

TEST(memory_for_a_job_on_sequences) {
  char options[600];
  write_text("ids.txt", "1 2 0 1\n2 1 9 9\n0 0 1 9\n");
  write_text("lengths.txt", "4\n2\n3\n");
  snprintf(options, sizeof options, "layout: domain, lengths: '%s'", test_path("lengths.txt"));
  features = "ids.txt";
  prediction_options = options;
  write_text(
      "job.yaml",
      "inputs: {input: {field: scalar}}\n"
      "data: {train: {features: ids.txt, targets: ids.txt, lengths: lengths.txt}}\n"
      "model: [{type: embedding, count: 3, channels: 2}, {type: position}, {type: attention}, {type: gru, units: 1}]\n"
      "layout: domain\n"
      "loss: mse\n");
  trials_run(train);
  trials_run(predict);
}

TEST(memory_for_physics) {
  write_text("points.txt", "1 2 0 1\n2 1 1 0\n0 0 1 2\n");
  write_text(
      "job.yaml",
      "data: {train: {table: points.txt, columns: [0, 1], target: 2, weights: 3}}\n"
      "model: [{type: gelu}, {type: concat, inputs: [0, input]}, {type: derivative, inputs: [1, input], feature: 0},\n"
      "        {type: field, order: scalar}, {type: spectral, channels: 1, modes: 2}, {type: global_pool}]\n"
      "loss: mse\n");
  trials_run(train);
}

TEST(memory_for_a_series) {
  char options[600];
  const char states[] = "\0\0\x08\x03\0\0\0\5\0\0\0\2\0\0\0\2"
                        "abcdefghijklmnopqrst";
  write_bytes("run0.idx", states, sizeof states - 1);
  write_bytes("run1.idx", states, sizeof states - 1);
  features = "run?.idx";
  prediction_options = "steps: 1";
  write_text("job.yaml",
             "inputs: {input: {field: scalar}}\n"
             "data: {train: {series: 'run?.idx', runs: files}, test: {fraction: 0.5}, history: 2, rollout: 2,\n"
             "       normalize: standard}\n"
             "model: [{type: dense, units: 1}]\n"
             "loss: mse\n");
  trials_run(train);
  trials_run(predict);

  write_text("edges.txt", "0 1\n");
  snprintf(options, sizeof options, "steps: 2, edges: '%s'", test_path("edges.txt"));
  features = "run0.idx";
  prediction_options = options;
  write_text("job.yaml", "data: {train: [{edges: edges.txt, series: run0.idx, runs: false}], history: 2}\n"
                         "model: [{type: gcn, units: 2}]\n"
                         "loss: mse\n");
  trials_run(train);
  trials_run(predict);
}

TEST(memory_for_a_stream) {
  const char rows[] = "\0\0\x08\x02\0\0\0\5\0\0\0\2"
                      "abcdefghij";
  write_bytes("rows.idx", rows, sizeof rows - 1);
  write_text("job.yaml",
             "data: {train: {features: rows.idx, targets: rows.idx}, valid: {fraction: 0.4}, stream: true}\n"
             "model: [{type: dense, units: 2}]\n"
             "loss: mse\n");
  trials_run(train);
}
