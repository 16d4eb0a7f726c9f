/* How many threads a rank should have: its share of the cores that it, and others on its node, may use. */
#include "matrix/threads.h"

#include <math.h>
#include <omp.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* Reads up to two whole numbers from the start of a small file; those that are not there are 0. */
static void read_numbers(const char *path, long numbers[2]) {
  char line[64] = "", *rest = line;
  FILE *file = fopen(path, "re");
  if (file && !fgets(line, sizeof line, file)) line[0] = '\0';
  if (file) fclose(file);
  for (int i = 0; i < 2; i++) numbers[i] = strtol(rest, &rest, 10);
}

/* Replaces each hardware thread by the first of its core: vector code gains nothing from the second. */
static cpu_set_t cores_of(const cpu_set_t *processors) {
  cpu_set_t cores;
  CPU_ZERO(&cores);
  long smt[2];
  read_numbers("/sys/devices/system/cpu/smt/active", smt);
  for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
    if (!CPU_ISSET(cpu, processors)) continue;
    char path[96];
    long first[2] = {cpu, 0};
    snprintf(path, sizeof path, "/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list", cpu);
    if (smt[0]) read_numbers(path, first);
    CPU_SET(first[0], &cores);
  }
  return cores;
}

static cpu_set_t cores_of_process(pid_t process) {
  cpu_set_t processors;
  CPU_ZERO(&processors);
  sched_getaffinity(process, sizeof processors, &processors);
  /* With OMP_PROC_BIND, OpenMP has already pinned this thread to the first of its places. */
  for (int place = 0; process == 0 && place < omp_get_num_places(); place++) {
    int ids[CPU_SETSIZE], count = omp_get_place_num_procs(place);
    if (count > CPU_SETSIZE) continue;
    omp_get_place_proc_ids(place, ids);
    for (int i = 0; i < count; i++) CPU_SET(ids[i], &processors);
  }
  return cores_of(&processors);
}

/* A container may see every core and be allowed the time of a few. */
static double core_quota(void) {
  long quota[2];
  read_numbers("/sys/fs/cgroup/cpu.max", quota);
  return quota[0] > 0 && quota[1] > 0 ? ceil((double)quota[0] / (double)quota[1]) : CPU_SETSIZE;
}

int threads_fair_share(shale_context *context) {
  comm *comm = &context->comm;
  cpu_set_t mine = cores_of_process(0), launchers = cores_of_process(getppid());
  int32_t users[CPU_SETSIZE];
  for (int core = 0; core < CPU_SETSIZE; core++) users[core] = CPU_ISSET(core, &mine) != 0;
  comm_node_sum(comm, users, CPU_SETSIZE);
  double share = 0, quota = core_quota();
  int used = 0, available = (int)fmin(CPU_COUNT(&launchers), quota);
  for (int core = 0; core < CPU_SETSIZE; core++) {
    used += users[core] > 0;
    if (CPU_ISSET(core, &mine)) share += 1.0 / users[core];
  }
  snprintf(context->binding, sizeof context->binding, "may use %d of %ld cores, with %d %s on the node",
           CPU_COUNT(&mine), MAX((long)available, (long)CPU_COUNT(&mine)), comm->node_ranks,
           comm->node_ranks == 1 ? "rank" : "ranks");
  if (getenv("OMPI_COMM_WORLD_SIZE") && available / comm->node_ranks > used / comm->node_ranks &&
      available / comm->node_ranks > 1)
    snprintf(context->advice, sizeof context->advice,
             "mpirun bound this node's ranks to %d of its %d cores; to use them all, give mpirun --bind-to none", used,
             available);
  return (int)fmax(1, fmin(share, quota / comm->node_ranks) + 1e-6);
}
