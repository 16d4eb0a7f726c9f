/* How much memory there is, by the machine and by its limits. */
#include "base/capacity.h"

#include "base/text.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>

/* The number in a control file, or infinity if it holds none. */
static double read_limit(const char *path) {
  char text[32] = "";
  FILE *file = fopen(path, "re");
  if (!file) return INFINITY;
  double limit = fgets(text, sizeof text, file) ? text_to_real(text, NULL) : 0;
  (void)fclose(file);
  return limit > 0 ? limit : INFINITY;
}

/* Batch systems and containers set limits on the process's control group or on one above it. */
static double control_group_limit(void) {
  char line[1024], path[1100];
  double limit = INFINITY;
  FILE *groups = fopen("/proc/self/cgroup", "re");
  while (groups && fgets(line, sizeof line, groups)) {
    const char *old = strstr(line, ":memory:");
    char *group = strchr(line, '/');
    if (!group || (!old && strncmp(line, "0::", 3) != 0)) continue;
    for (char *end = group + strcspn(group, "\n"); end; end = strrchr(group, '/')) {
      *end = '\0';
      snprintf(path, sizeof path, old ? "/sys/fs/cgroup/memory%s/memory.limit_in_bytes" : "/sys/fs/cgroup%s/memory.max",
               group);
      limit = fmin(limit, read_limit(path));
    }
  }
  if (groups) (void)fclose(groups);
  return limit;
}

/* Memory that other jobs hold now is counted as free: only a job that can never fit is refused. */
double memory_of_node(bool with_swap) {
  struct sysinfo system;
  if (sysinfo(&system) != 0) return INFINITY;
  return fmin((double)system.totalram * system.mem_unit, control_group_limit()) +
         (with_swap ? (double)system.totalswap * system.mem_unit : 0);
}

double memory_of_process(void) {
  struct rlimit own;
  return getrlimit(RLIMIT_AS, &own) == 0 && own.rlim_cur != RLIM_INFINITY ? (double)own.rlim_cur : INFINITY;
}

double memory_of_rank(int node_ranks) {
  return fmin(0.9 * memory_of_node(false) / node_ranks, 0.5 * memory_of_process());
}
