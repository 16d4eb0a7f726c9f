/* Chooses the allocations to fail, and judges each trial. */
#include "trials.h"

#include "base/error.h"
#include "inject.h"

#include <dirent.h>
#include <execinfo.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { ALLOCATION_LIMIT = 1 << 16, HANG_SECONDS = 30 };

static uint64_t sites[ALLOCATION_LIMIT], tried_sites[ALLOCATION_LIMIT];
static int rank, ranks, victim = -1, tried_count, trial_number, complaints;
static bool failure_seen;
static char title[64];

static void complain(const char *what, const char *call) {
  complaints++;
  if (rank != victim) return;
  fprintf(stderr, "%s%s %s: \"%s\"\n", title, call, what, shale_error_message());
  inject_print_site();
}

// NOLINTBEGIN(bugprone-signal-handler,cert-sig30-c): the process is lost anyway
static void report_signal(int number) {
  void *frames[16];
  if (write(STDERR_FILENO, title, strlen(title)) > 0 && rank == victim) inject_print_site();
  backtrace_symbols_fd(frames, backtrace(frames, COUNT(frames)), STDERR_FILENO);
  if (number == SIGALRM) sleep(1); /* until the other ranks have said where they wait */
  _exit(128 + number);
}
// NOLINTEND(bugprone-signal-handler,cert-sig30-c)

static bool anywhere(int condition) {
  MPI_Allreduce(MPI_IN_PLACE, &condition, 1, MPI_INT, MPI_LOR, MPI_COMM_WORLD);
  return condition;
}

bool trials_failed(shale_status status, const char *call) {
  if (status == SHALE_OK) return false;
  if (victim < 0) test_fail(__FILE__, __LINE__, "%s: %s", call, shale_error_message());
  char mine[2 * ERROR_CAPACITY], first[sizeof mine];
  snprintf(mine, sizeof mine, "%d %.200s %s", status, call, shale_error_message());
  memcpy(first, mine, sizeof mine);
  MPI_Bcast(first, sizeof first, MPI_CHAR, 0, MPI_COMM_WORLD);
  if (anywhere(strcmp(mine, first) != 0))
    complain("ends differently on the ranks", call);
  else if (status != SHALE_ERROR_MEMORY || !strstr(shale_error_message(), "out of"))
    complain("blames something else than memory", call);
  failure_seen = true;
  return true;
}

void trials_check_retry(shale_status status, const char *call) {
  if (anywhere(status != SHALE_OK)) complain("fails again", call);
}

static int open_files(void) {
  int count = 0;
  DIR *folder = opendir("/proc/self/fd");
  while (folder && readdir(folder)) count++;
  if (folder) closedir(folder);
  return count;
}

static void play(void (*scenario)(objects *)) {
  objects made = {0};
  shale_error_set(SHALE_OK, "");
  if (!trials_failed(shale_context_create(MPI_COMM_WORLD, "threads: 2", &made.context), "shale_context_create"))
    scenario(&made);
  shale_text_destroy(made.text);
  shale_job_destroy(made.job);
  shale_workspace_destroy(made.workspace);
  shale_trainer_destroy(made.trainer);
  shale_model_destroy(made.model);
  shale_graph_destroy(made.graph);
  for (int i = 0; i < 2; i++) shale_grid_destroy(made.grids[i]);
  shale_transfer_destroy(made.transfer);
  for (int i = COUNT(made.matrices); i-- > 0;) shale_matrix_destroy(made.matrices[i]);
  shale_context_destroy(made.context);
}

static void run_trial(void (*scenario)(objects *), int64_t failing) {
  int64_t blocks = inject_live_blocks();
  int files = open_files();
  snprintf(title, sizeof title, "trial %d, seen by rank %d:\n", trial_number, rank);
  failure_seen = false;
  alarm(HANG_SECONDS);
  inject_begin(rank == victim ? failing : -1, NULL, 0);
  play(scenario);
  bool injected = anywhere(rank == victim && inject_allocations() > failing);
  if (injected && !failure_seen) complain("goes unreported", "the failure");
  if (anywhere(inject_live_blocks() != blocks)) complain("leaks memory", "the scenario");
  if (anywhere(open_files() > files)) complain("leaves a file open", "the scenario");
  alarm(0);
}

static bool is_new(uint64_t site) {
  for (int i = 0; i < tried_count; i++)
    if (tried_sites[i] == site) return false;
  CHECK(tried_count < ALLOCATION_LIMIT);
  tried_sites[tried_count++] = site;
  return true;
}

/* Gives every rank the sites of one rank's allocations in an undisturbed run, and returns their number. */
static int survey(void (*scenario)(objects *), int of_rank) {
  victim = -1;
  inject_begin(-1, sites, rank == of_rank ? ALLOCATION_LIMIT : 0);
  play(scenario);
  int count = (int)inject_allocations();
  MPI_Bcast(&count, 1, MPI_INT, of_rank, MPI_COMM_WORLD);
  CHECK(count > 0 && count <= ALLOCATION_LIMIT);
  MPI_Bcast(sites, count, MPI_UINT64_T, of_rank, MPI_COMM_WORLD);
  return count;
}

void trials_run(void (*scenario)(objects *)) {
  const char *mode = getenv("SHALE_FAULTS"), *from = getenv("SHALE_FAULTS_FROM");
  bool all = mode && strcmp(mode, "all") == 0;
  long first = from ? strtol(from, NULL, 10) : 0;
  int before = trial_number;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  signal(SIGALRM, report_signal);
  signal(SIGSEGV, report_signal);
  /* Rank 0 comes last, and so is left the sites that only it reaches. */
  for (int r = ranks - 1; r >= 0; r--) {
    int count = survey(scenario, r);
    victim = r;
    for (int i = 0; i < count; i++)
      if ((all || is_new(sites[i])) && ++trial_number >= first) run_trial(scenario, i);
  }
  inject_begin(-1, NULL, 0);
  if (rank == 0) printf("%d trials\n", trial_number - before);
  CHECK(complaints == 0);
}

void write_bytes(const char *name, const void *data, size_t bytes) {
  const char *path = test_path(name);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  if (rank == 0) {
    FILE *file = fopen(path, "wb");
    CHECK(file && fwrite(data, 1, bytes, file) == bytes && fclose(file) == 0);
  }
  MPI_Barrier(MPI_COMM_WORLD);
}

void write_text(const char *name, const char *text) { write_bytes(name, text, strlen(text)); }
