/* What a training step costs on emulated GPUs, with messages by NCCL: its launches, its graphs and its waits. */
#include "support/models.h"

#include "caller.h"
#include "matrix/context.h"

enum { BATCH = 128, STEPS = 5 };

typedef struct {
  int64_t launches; /* in a step's graphs */
  int64_t graphs, others, waits, messages, bytes;
  double loss;
} cost;

/* Of the last step. The third is recorded. */
static cost train(const char *device, const char *const *layers) {
  shale_context *context = NULL;
  CHECK_OK(shale_context_create(MPI_COMM_WORLD, device, &context));
  shale_model *model = model_from(context, "dtype: float64", 130, layers);
  shale_trainer *trainer = trainer_for(model, "loss: cross_entropy, optimizer: adam");
  shale_matrix *x = normal_matrix(context, 130, BATCH, 1), *y = label_matrix(context, 10, BATCH, 2);
  caller_counts start, before, after;
  comm sent = {0};
  caller_count(&start);
  for (int step = 0; step < STEPS; step++) {
    caller_count(&before);
    sent = context->comm;
    CHECK_OK(shale_trainer_step(trainer, NULL, &x, &y));
    caller_count(&after);
  }

  const cost result = {.launches = after.recorded_launches - start.recorded_launches,
                       .graphs = after.replays - before.replays,
                       .others = after.launches - before.launches,
                       .waits = after.waits - before.waits,
                       .messages = context->comm.messages - sent.messages,
                       .bytes = context->comm.bytes - sent.bytes,
                       .loss = metric_of(trainer, "step_loss")};
  shale_trainer_destroy(trainer);
  shale_model_destroy(model);
  DESTROY(x, y);
  shale_context_destroy(context);
  return result;
}

#define DENSE "type: dense, units: 130, activation: relu"
#define HEAD "type: dense, units: 10"

TEST(a_small_step_has_few_launches) {
  const cost plain = train("device: cuda", LAYERS(DENSE, DENSE, HEAD));
  const cost normed = train("device: cuda", LAYERS(DENSE, DENSE, "type: layer_norm", HEAD));
  const int64_t for_messages = context->comm.ranks > 1 ? 8 : 0;
  CHECK(plain.launches <= 35 + for_messages);   /* 8 are products */
  CHECK(normed.launches == plain.launches + 4); /* one forward, and one for each gradient */
  CHECK(plain.others == 2 && plain.waits == 0); /* the samples and the labels are copied */
}

TEST(messages_do_not_break_a_steps_graphs) {
  const cost recorded = train("device: cuda", LAYERS(DENSE, DENSE, HEAD));
  setenv("SHALE_NCCL_GRAPHS", "0", 1);
  const cost broken = train("device: cuda", LAYERS(DENSE, DENSE, HEAD));
  unsetenv("SHALE_NCCL_GRAPHS");
  CHECK(recorded.messages == broken.messages && recorded.bytes == broken.bytes && recorded.loss == broken.loss);
  CHECK_NEAR(recorded.loss, train("device: cpu", LAYERS(DENSE, DENSE, HEAD)).loss, 1e-12);
  CHECK(recorded.graphs == 1 && (broken.graphs > 1) == (context->comm.ranks > 1));
}
