/* shale train: runs a job, prints its progress, and stops it on a signal or at a time limit. */
#include "cli/job.h"

#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Progress comes as whole lines, with no carriage return or colour: under mpirun a log file looks like a terminal. */
enum { EPOCHS_ALL_SHOWN = 30, SECONDS_BETWEEN_EPOCHS = 1, SECONDS_WITHIN_EPOCH = 15 };

static volatile sig_atomic_t signalled;

static void note_signal(int number) { signalled = 1; }

static void catch_signal(int number, int flags) {
  struct sigaction action = {.sa_handler = note_signal, .sa_flags = SA_RESTART | flags};
  sigaction(number, &action, NULL);
}

typedef struct {
  invocation *call;
  const shale_job *job;
  double deadline, shown_at;
  double first_at, first_samples; /* when this launch was first seen to advance, and how far the run was then */
  bool started, epoch_shown;
} watch;

typedef struct {
  char text[256];
} line;

static line duration(double seconds) {
  line result;
  long long whole = llround(fmin(seconds, 1e12));
  snprintf(result.text, sizeof result.text, "%lld:%02lld:%02lld", whole / 3600, whole / 60 % 60, whole % 60);
  return result;
}

/* Such as "  valid loss 0.3521  accuracy 87.20%", or nothing if the part was not measured. */
static line scores(const shale_job *job, const char *part) {
  static const char *const names[] = {"loss", "accuracy", "rmse", "r2"};
  line result = {""};
  for (size_t i = 0; i < sizeof names / sizeof names[0]; i++) {
    char key[32];
    snprintf(key, sizeof key, "%s_%s", part, names[i]);
    double value = shale_job_metric(job, key);
    size_t length = strlen(result.text), room = sizeof result.text - length;
    if (isnan(value)) continue;
    if (i == 0)
      snprintf(result.text + length, room, "  %s loss %#.4g", part, value);
    else
      snprintf(result.text + length, room, i == 1 ? "  %s %.2f%%" : "  %s %#.4g", names[i],
               i == 1 ? 100 * value : value);
  }
  return result;
}

static double epochs_done(const shale_job *job) { return fmax(shale_job_metric(job, "epoch"), 0); }

static double samples_done(const shale_job *job) {
  return epochs_done(job) * shale_job_metric(job, "samples") + shale_job_metric(job, "samples_done");
}

static void show_progress(watch *w, bool whole_epoch, double now) {
  const shale_job *job = w->job;
  double epochs = shale_job_metric(job, "planned_epochs"), samples = shale_job_metric(job, "samples");
  double pace = (samples_done(job) - w->first_samples) / (now - w->first_at); /* with evaluations and checkpoints */
  double rate = whole_epoch ? shale_job_metric(job, "samples_per_second") : pace;
  double left = (epochs * samples - samples_done(job)) / (pace > 0 ? pace : rate);
  int digits = snprintf(NULL, 0, "%.0f", epochs);
  cli_remark(w->call, "epoch %*.0f/%.0f", digits, epochs_done(job) + !whole_epoch, epochs);
  if (whole_epoch)
    cli_remark(w->call, "  loss %#.4g%s", shale_job_metric(job, "train_loss"), scores(job, "valid").text);
  else
    cli_remark(w->call, "  %.0f%% done", 100 * shale_job_metric(job, "samples_done") / samples);
  cli_remark(w->call, "  %.*f samples/s  %s left\n", rate < 10 ? 2 : 0, rate, duration(left).text);
  w->shown_at = now;
  w->epoch_shown |= whole_epoch;
}

static void show_start(watch *w, double now) {
  const shale_context *context = w->call->context;
  int ranks = shale_context_ranks(context), threads = shale_context_threads(context);
  cli_remark(w->call, "training %.0f parameters on %.0f samples, with %d rank%s of %d thread%s\n",
             shale_job_metric(w->job, "parameters"), shale_job_metric(w->job, "samples"), ranks, ranks == 1 ? "" : "s",
             threads, threads == 1 ? "" : "s");
  w->shown_at = now;
  w->started = true;
}

static bool is_worth_showing(const watch *w, double now) {
  double epochs = shale_job_metric(w->job, "planned_epochs");
  return epochs <= EPOCHS_ALL_SHOWN || !w->epoch_shown || epochs_done(w->job) == epochs ||
         now - w->shown_at >= SECONDS_BETWEEN_EPOCHS;
}

static int observe(void *user, shale_event event, const char *text) {
  watch *w = user;
  double now = cli_now();
  if (event == SHALE_EVENT_START) {
    /* Until now there was nothing to save. A second interrupt ends the process at once. */
    catch_signal(SIGTERM, 0);
    catch_signal(SIGINT, (int)SA_RESETHAND);
    show_start(w, now);
  }
  if ((event == SHALE_EVENT_STEP || event == SHALE_EVENT_EPOCH) && isnan(w->first_at)) {
    w->first_at = now;
    w->first_samples = samples_done(w->job);
  } else if (event == SHALE_EVENT_STEP && now - w->shown_at >= SECONDS_WITHIN_EPOCH) {
    show_progress(w, false, now);
  }
  if (event == SHALE_EVENT_EPOCH && is_worth_showing(w, now)) show_progress(w, true, now);
  if (event == SHALE_EVENT_NOTE) cli_remark(w->call, "%s\n", text);
  if (event == SHALE_EVENT_WARNING) cli_warn(w->call, "%s", text);
  return signalled || now >= w->deadline;
}

/* H:MM:SS, or D-H:MM:SS as Slurm prints it. Shorter forms mean different things to different batch systems. */
static shale_status read_time_limit(invocation *call, double *seconds) {
  const char *text = cli_flag(call, "time-limit"), *at = text;
  if (!text) return SHALE_OK;
  static const struct {
    char end;
    double unit, bound;
  } fields[] = {{'-', 86400, INFINITY}, {':', 3600, INFINITY}, {':', 60, 60}, {'\0', 1, 60}};
  *seconds = 0;
  for (size_t i = strchr(text, '-') ? 0 : 1; i < sizeof fields / sizeof fields[0]; i++) {
    size_t length = strspn(at, "0123456789");
    double value = strtod(at, NULL);
    if (length == 0 || at[length] != fields[i].end || value >= fields[i].bound)
      return cli_refuse(call, "--time-limit is '%s'; expected H:MM:SS, as in 1:50:00", text);
    *seconds += value * fields[i].unit;
    at += length + 1;
  }
  return SHALE_OK;
}

static shale_status train(invocation *call, shale_job *job, double deadline) {
  const char *path = call->operands[0], *folder = cli_flag(call, "out");
  const char *name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path, *suffix = strrchr(name, '.');
  char usual[300];
  snprintf(usual, sizeof usual, "runs/%.*s", suffix && suffix > name ? (int)(suffix - name) : (int)strlen(name), name);
  if (!folder) folder = usual;

  option_text options = {0};
  cli_pass_flag(&options, call, "weights");
  cli_pass_flag(&options, call, "resume");
  cli_pass_flag(&options, call, "force");
  watch w = {call, job, deadline, .first_at = NAN};
  shale_job_set_observer(job, observe, &w);
  shale_status status = shale_job_train(job, folder, options.text);
  shale_job_set_observer(job, NULL, NULL);
  if (status == SHALE_STOPPED) cli_print(call, "%s; --resume goes on from there\n", shale_error_message());
  if (status != SHALE_OK || !w.started) return status;
  line test = scores(job, "test");
  if (*test.text) cli_remark(call, "%s\n", test.text + strspn(test.text, " "));
  cli_remark(call, "wrote model.safetensors, summary.json and report.html in %s\n", folder);
  return SHALE_OK;
}

static shale_status run(invocation *call) {
  double start = cli_now(), limit = INFINITY;
  shale_job *job = NULL;
  catch_signal(SIGUSR1, 0);
  shale_status status = read_time_limit(call, &limit);
  if (status == SHALE_OK) status = cli_load_job(call, call->operands[0], &job);
  if (status == SHALE_OK) status = train(call, job, start + limit);
  shale_job_destroy(job);
  return status;
}

static const flag flags[] = {
    {"out", "DIR", "the run's folder (default: runs/ and the job file's name)"},
    CLI_SET_FLAG,
    {"weights", "FILE", "start from a safetensors state_dict, or from a model with its normalisation"},
    {"resume", NULL, "go on from DIR's checkpoint, or start afresh if it has none"},
    {"force", NULL, "replace an earlier run in DIR"},
    {"time-limit", "H:MM:SS", "then write a checkpoint and exit with status 75"},
    {0},
};

const command train_command = {
    .name = "train",
    .operands = "JOB.yaml",
    .summary = "Train the model that a job file describes",
    .details = "SIGUSR1, SIGTERM and SIGINT act like the time limit.",
    .example = "mpirun -np 2 shale train examples/fashion-mnist.yaml --out run --set epochs=5",
    .least_operands = 1,
    .most_operands = 1,
    .flags = flags,
    .run = run,
};
