/* The C tests' harness. Each folder's files make one program, which runs every TEST on all its ranks:
 *   mpirun -np 3 build/tests/test_matrix [--device cuda] [START_OF_A_NAME] */
#ifndef TESTS_SUPPORT_TEST_H
#define TESTS_SUPPORT_TEST_H

#include <shale/context.h>
#include <stdbool.h>

/* The body gets a `context` on all ranks, with two threads and the device under test. */
#define TEST(name)                                                                                                     \
  static void test_##name(shale_context *context);                                                                     \
  __attribute__((constructor)) static void register_##name(void) { test_register(#name, test_##name); }                \
  static void test_##name(shale_context *context)

/* A failed check prints its place and ends the job, since the other ranks may be waiting. */
#define CHECK(condition) ((condition) ? (void)0 : test_fail(__FILE__, __LINE__, "%s", #condition))
#define CHECK_OK(call) ((call) == SHALE_OK ? (void)0 : test_fail(__FILE__, __LINE__, "%s", shale_error_message()))

/* |got - want| <= tolerance * max(1, |want|); NaN fails. */
#define CHECK_NEAR(got, want, tolerance) test_near(__FILE__, __LINE__, #got, got, want, tolerance)

/* The call is refused as bad input, with a message that contains `words`. */
#define CHECK_REFUSED(call, words) test_refused(__FILE__, __LINE__, call, words)

/* A warning with these `words` was given since the test began, or since the last of these two checks; or none was. */
#define CHECK_WARNED(words) test_warned(__FILE__, __LINE__, words)
#define CHECK_QUIET() test_warned(__FILE__, __LINE__, NULL)

/* "cpu" or "cuda". */
const char *test_device(void);

/* A path in a folder that all ranks share and that is removed at the end; the last eight results stay valid. */
const char *test_path(const char *name);

/* Seeded numbers, the same on every rank: in [0, 1), and in [0, bound). */
double test_uniform(uint64_t *state);
int64_t test_below(uint64_t *state, int64_t bound);

void test_register(const char *name, void (*body)(shale_context *));
_Noreturn void test_fail(const char *file, int line, const char *format, ...) __attribute__((format(printf, 3, 4)));
void test_near(const char *file, int line, const char *what, long double got, long double want, double tolerance);
void test_warned(const char *file, int line, const char *words);
void test_refused(const char *file, int line, shale_status status, const char *words);

#endif
