/* What the launcher's variables say about this process. */
#include "cli/launcher.h"

#include <stdio.h>
#include <stdlib.h>

/* Slurm gives numbers from here up to the steps that are a batch script or an allocation's shell. */
static const long long first_special_step = 0xFFFFFFF0;

/* A process on its own needs neither Open MPI's daemon nor its search for networks, which take most of its start. */
void launcher_hasten_lone_start(void) {
  static const char *const launchers[] = {"OMPI_COMM_WORLD_SIZE", "PMIX_RANK", "PMI_RANK", "PMI_FD", "SLURM_STEP_ID"};
  for (size_t i = 0; i < sizeof launchers / sizeof launchers[0]; i++)
    if (getenv(launchers[i])) return;
  setenv("OMPI_MCA_ess_singleton_isolated", "1", 0);
  setenv("OMPI_MCA_orte_create_session_dirs", "0", 0); /* all lone processes would share one, and race to remove it */
  setenv("OMPI_MCA_pml", "ob1", 0);
  setenv("OMPI_MCA_btl", "self", 0);
}

static long long number_in(const char *variable, long long fallback) {
  const char *text = getenv(variable);
  return text && *text ? strtoll(text, NULL, 10) : fallback;
}

/* SLURM_NTASKS is also set in a batch script, and the shell of `srun --pty` is one task of its step. */
static long long tasks_of_srun(void) {
  long long step = number_in("SLURM_STEP_ID", -1);
  if (step >= first_special_step || step < -1 || getenv("SLURM_PTY_PORT")) return 0;
  return number_in("SLURM_STEP_NUM_TASKS", step >= 0 ? number_in("SLURM_NTASKS", 0) : 0);
}

typedef struct {
  const char *name, *advice;
  long long tasks;
} launcher;

/* An MPI's own launcher comes first, as it may run inside a step of another size. srun can set PMI_SIZE too. */
static launcher find_launcher(void) {
  static const char *const own = "use the launcher of the MPI that Shale was built with";
  const long long open_mpi = number_in("OMPI_COMM_WORLD_SIZE", 0), pmi = number_in("PMI_SIZE", 0);
  if (open_mpi > 0) return (launcher){.name = "Open MPI's mpirun", .advice = own, .tasks = open_mpi};
  if (pmi > 0 && pmi != tasks_of_srun())
    return (launcher){.name = "MPICH's mpiexec, or a launcher like it,", .advice = own, .tasks = pmi};
  return (launcher){.name = "srun",
                    .advice = "give srun --mpi=pmix (for MPICH, --mpi=pmi2), or use mpirun",
                    .tasks = tasks_of_srun()};
}

/* There may be more ranks than tasks: each part of a heterogeneous step counts only its own. */
shale_status launcher_check(shale_context *context) {
  const launcher found = find_launcher();
  const int ranks = shale_context_ranks(context);
  if (found.tasks <= ranks) return shale_context_agree(context, SHALE_OK);
  char message[512];
  snprintf(message, sizeof message, "%s started %lld tasks, but %s sees only %d; %s", found.name, found.tasks,
           shale_context_property(context, "mpi"), ranks, found.advice);
  return shale_context_agree(context, shale_error_set(SHALE_ERROR_INPUT, message));
}
