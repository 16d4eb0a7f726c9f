/* Loads a job file for a command. */
#include "cli/job.h"

#include <stdio.h>
#include <string.h>

shale_status cli_load_job(invocation *call, const char *path, shale_job **job) {
  shale_status status = shale_job_load(call->context, path, NULL, job);
  for (int i = 0; status == SHALE_OK; i++) {
    const char *setting = cli_flag_at(call, "set", i);
    if (!setting) break;
    char key[256];
    size_t length = strcspn(setting, "=");
    if (length == 0 || length >= sizeof key || !setting[length])
      return cli_refuse(call, "--set has '%s'; expected KEY=VALUE, as in optimizer.lr=0.01", setting);
    snprintf(key, sizeof key, "%.*s", (int)length, setting);
    status = shale_job_set(*job, key, setting + length + 1);
  }
  return status;
}
