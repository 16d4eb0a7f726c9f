/* The timing loop and the report that every case of shale bench shares. */
#ifndef CLI_BENCH_H
#define CLI_BENCH_H

#include "cli/cli.h"

#include <jansson.h>

typedef shale_status bench_step(void *state);

/* Calls `step` --warmup times and then --repeats times, and adds to `report` the set-up, the times and the counters.
 * The case adds its own fields to that object, before or after. Collective. */
shale_status bench_time(invocation *call, bench_step *step, void *state, json_t *report);

/* Prints the report, as JSON under --json. The caller still owns it. Collective. */
shale_status bench_print(invocation *call, const json_t *report);

/* The cases. operands[0] is the name of the case, and operands[1] its expression or job, if it takes one. */
shale_status bench_apply(invocation *call);
shale_status bench_redistribute(invocation *call);
shale_status bench_transpose(invocation *call);
shale_status bench_matmul(invocation *call);
shale_status bench_job(invocation *call);

#endif
