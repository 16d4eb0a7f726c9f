/* Starts and ends the program under a limit on address space, where OpenBLAS would spin and MPI would crash.
 *
 * As it is loaded, OpenBLAS maps a buffer for each of its threads, and tries for ever. The pthread build does so on
 * those threads, and waits for them at exit. No call can prevent either, so a timer looks in before and after main. */
#include "cli/address_space.h"

#include <malloc.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <unistd.h>

/* Processor time, and far more than loading or exiting takes. */
enum { PERIOD_MICROSECONDS = 100000 };

enum { OPENBLAS_BUFFER_BYTES = 129 << 20, MPI_START_BYTES = 64 << 20 };

static volatile sig_atomic_t started, exit_code = EXIT_FAILURE;

static bool has_room(size_t bytes) {
  void *range = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return range != MAP_FAILED && munmap(range, bytes) == 0;
}

static void give_up(void) {
  static const char message[] = "shale: out of memory: too little address space to start; raise `ulimit -v`. OpenBLAS "
                                "takes 128 MiB for each core, unless you set OMP_NUM_THREADS=1 and use --threads\n";
  if (!started) (void)!write(STDERR_FILENO, message, sizeof message - 1);
  _exit(exit_code);
}

static void look_in(int signal_number) {
  if (!has_room(OPENBLAS_BUFFER_BYTES)) give_up();
}

static void set_period(int microseconds) {
  const struct timeval period = {.tv_usec = microseconds};
  setitimer(ITIMER_VIRTUAL, &(struct itimerval){.it_interval = period, .it_value = period}, NULL);
}

static void start_timer(void) {
  sigaction(SIGVTALRM, &(struct sigaction){.sa_handler = look_in, .sa_flags = SA_RESTART}, NULL);
  set_period(PERIOD_MICROSECONDS);
}

__attribute__((section(".preinit_array"), used)) static void (*const before_libraries)(void) = start_timer;

void address_space_check(void) {
  set_period(0);
  if (!has_room(MPI_START_BYTES)) give_up();
  started = true;
  atexit(start_timer);

  /* Each thread's own heap would take 64 MiB, whenever that much is left. */
  struct rlimit limit;
  if (getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) mallopt(M_ARENA_MAX, 1);
}

int address_space_note_exit(int code) {
  exit_code = code;
  return code;
}
