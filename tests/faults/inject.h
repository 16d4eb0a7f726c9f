/* Counts the library's allocations, those of Jansson, libyaml and zlib included, and makes one of them fail. */
#ifndef TESTS_FAULTS_INJECT_H
#define TESTS_FAULTS_INJECT_H

#include <stdbool.h>
#include <stdint.h>

/* Numbers allocations from 0 again. That numbered `failing` will fail; -1 is none. The first `capacity` of them write
 * to `sites` a hash of their nearest callers, which is the same in every process. */
void inject_begin(int64_t failing, uint64_t *sites, int64_t capacity);

/* Requests since then, and blocks that are not yet freed. */
int64_t inject_allocations(void);
int64_t inject_live_blocks(void);

/* Prints the callers of the failed allocation, in the form that addr2line takes. Safe in a signal handler. */
void inject_print_site(void);

#endif
