/* What the launcher's variables say about this process. */
#ifndef CLI_LAUNCHER_H
#define CLI_LAUNCHER_H

#include <shale/context.h>

/* Call it before MPI starts. */
void launcher_hasten_lone_start(void);

/* Refuses a launch whose tasks MPI did not join, since each would do all the work on the same files. Collective. */
shale_status launcher_check(shale_context *context);

#endif
