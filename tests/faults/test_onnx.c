/* Failed allocations while an ONNX file becomes a model. */
#include "io/buffer.h"
#include "trials.h"

#include <string.h>

/* A field of a message, with fewer than 2^14 bytes. */
static void put(buffer *to, int number, const void *data, size_t bytes) {
  buffer_add(to, (unsigned char[]){number << 3 | 2, bytes % 128 + 128, bytes / 128}, 3);
  buffer_add(to, data, (int64_t)bytes);
}
#define PUT(to, number, text) put(to, number, text, sizeof(text) - 1)

/* Each character is a tensor's name. */
static void put_node(buffer *graph, const char *kind, const char *inputs, char output) {
  buffer node = {.pool = graph->pool};
  for (const char *input = inputs; *input; input++) put(&node, 1, input, 1);
  put(&node, 2, &output, 1);
  put(&node, 4, kind, strlen(kind));
  put(graph, 1, node.data, (size_t)node.size);
}

static void put_tensor(buffer *graph, char name, const char *extents, const float *values, size_t count) {
  buffer tensor = {.pool = graph->pool};
  put(&tensor, 1, extents, strlen(extents));
  buffer_add(&tensor, "\x10\1", 2); /* float32 */
  put(&tensor, 8, &name, 1);
  put(&tensor, 9, values, count * sizeof *values);
  put(graph, 5, tensor.data, (size_t)tensor.size);
}

static void write_model(void) {
  pool pool = {0};
  buffer graph = {.pool = &pool}, model = {.pool = &pool};
  put_node(&graph, "Conv", "xw", 'a');
  put_node(&graph, "Neg", "k", 'b');
  put_node(&graph, "Mul", "ab", 'c');
  put_node(&graph, "Elu", "c", 'd');
  put_node(&graph, "Flatten", "d", 'y');
  put_tensor(&graph, 'w', "\2\1\2", (float[]){1, 2, 3, 4}, 4);
  put_tensor(&graph, 'k', "\2\1", (float[]){-1, -10}, 2);
  PUT(&graph, 11, "\n\1x\x12\x12\n\x10\x08\1\x12\x0c\n\2\x08\2\n\2\x08\1\n\2\x08\3"); /* x is float32, [2, 1, 3] */
  PUT(&graph, 12, "\n\1y");
  put(&model, 7, graph.data, (size_t)graph.size);
  PUT(&model, 8, "\x10\x11"); /* opset 17 */
  write_bytes("m.onnx", model.data, (size_t)model.size);
  pool_release(&pool);
}

static void load_and_save(objects *made) {
  CALL(shale_model_load(made->context, test_path("m.onnx"), NULL, &made->model));
  CHECK(shale_model_input_width(made->model, 0) == 3 && shale_model_output_width(made->model, 0) == 4);
  CALL(shale_model_save(made->model, test_path("m.safetensors")));
}

static void evaluate(objects *made) {
  CALL(shale_job_load(made->context, test_path("job.yaml"), NULL, &made->job));
  CALL(shale_job_evaluate(made->job, test_path("m.onnx"), NULL, &made->text));
  CHECK(shale_job_metric(made->job, "loss") == 0);
}

TEST(memory_for_an_onnx_file) {
  write_model();
  write_text("x.txt", "1 0 2\n");
  write_text("y.txt", "1 4 30 80\n");
  write_text("job.yaml", "{model: m.safetensors, loss: mse, data: {train: {features: x.txt, targets: y.txt}}}");
  trials_run(load_and_save);
  trials_run(evaluate);
}
