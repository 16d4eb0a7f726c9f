/* Runs a scenario once for each allocation that can fail in it, with that one failing on one rank.
 *
 * By default each site fails once. SHALE_FAULTS=all fails every allocation of every rank, and SHALE_FAULTS_FROM=N skips
 * the trials before number N. */
#ifndef TESTS_FAULTS_TRIALS_H
#define TESTS_FAULTS_TRIALS_H

#include "support/test.h"

#include <shale/shale.h>

/* What a scenario has made. All is destroyed after it, wherever it stopped. */
typedef struct {
  shale_context *context;
  shale_matrix *matrices[8];
  shale_transfer *transfer;
  shale_graph *graph;
  shale_grid *grids[2];
  shale_model *model;
  shale_trainer *trainer;
  shale_workspace *workspace;
  shale_job *job;
  char *text;
} objects;

void trials_run(void (*scenario)(objects *made));

/* Whether a call failed, which all ranks must have seen alike, as a lack of memory. */
bool trials_failed(shale_status status, const char *call);
void trials_check_retry(shale_status status, const char *call);

/* A call of a scenario. If it fails, the same call must then succeed, and the scenario ends. */
#define CALL(call)                                                                                                     \
  if (trials_failed(call, #call)) {                                                                                    \
    trials_check_retry(call, #call);                                                                                   \
    return;                                                                                                            \
  }

/* A call whose failure is final. */
#define CALL_ONCE(call)                                                                                                \
  if (trials_failed(call, #call)) return

/* Rank 0 writes a file in the tests' folder. Collective. */
void write_bytes(const char *name, const void *data, size_t bytes);
void write_text(const char *name, const char *text);

#endif
