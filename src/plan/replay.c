/* On a GPU, a series of kernels that is run again and again is recorded once, and then launched as a whole. */
#include "plan/plan.h"

/* Shorter series are as quick to launch one by one. A series is first run plainly, since many never come again. */
enum { SHORTEST_SERIES = 3, PLAIN_RUNS = 2 };

static bool continues_series(const step *s) { return s && (s->kind == STEP_KERNEL || s->kind == STEP_HOLD); }

static void launch_each(device *gpu, const step *first) {
  for (const step *s = first; continues_series(s); s = s->next)
    if (s->kind == STEP_KERNEL) gpu->run(gpu, &s->kernel, 0, 1);
}

step *plan_run_series(plan *plan, step *first) {
  device *gpu = plan->device;
  step *last = first;
  int kernels = 1;
  for (; continues_series(last->next); last = last->next) kernels += last->next->kind == STEP_KERNEL;
  if (first->runs == PLAIN_RUNS && kernels >= SHORTEST_SERIES && gpu->gpu->begin_recording(gpu)) {
    launch_each(gpu, first);
    first->recording = gpu->gpu->end_recording(gpu);
  }
  first->runs += first->runs <= PLAIN_RUNS;
  if (first->recording)
    gpu->gpu->replay(gpu, first->recording);
  else
    launch_each(gpu, first);
  return last;
}

void plan_forget_recordings(plan *plan) {
  for (step *s = plan->first; s; s = s->next) {
    if (s->recording) plan->device->gpu->release_recording(plan->device, s->recording);
    s->recording = NULL;
    s->runs = 0;
  }
}
