/* What the commands that take a job file share. */
#ifndef CLI_JOB_H
#define CLI_JOB_H

#include "cli/cli.h"

#include <shale/job.h>

#define CLI_SET_FLAG                                                                                                   \
  { "set", "KEY=VALUE", "override a key of the job, as in optimizer.lr=0.01", .repeats = true }

/* Loads a job and applies --set. The caller destroys it, also after a failure. */
shale_status cli_load_job(invocation *call, const char *path, shale_job **job);

#endif
