/* The part of BLACS and ScaLAPACK that the tests and benchmarks call; the library comes with no C header. */
#ifndef TESTS_SCALAPACK_SCALAPACK_H
#define TESTS_SCALAPACK_SCALAPACK_H

#include <stddef.h>

void Cblacs_get(int context, int what, int *value);
void Cblacs_gridinit(int *context, const char *order, int rows, int columns);
void Cblacs_gridinfo(int context, int *rows, int *columns, int *row, int *column);
void Cblacs_gridexit(int context);

int numroc_(const int *length, const int *block, const int *part, const int *source, const int *parts);
void pselset_(float *a, const int *i, const int *j, const int *descriptor, const float *value);
void psgemr2d_(const int *m, const int *n, const float *a, const int *ia, const int *ja, const int *a_descriptor,
               float *b, const int *ib, const int *jb, const int *b_descriptor, const int *context);
void pstran_(const int *m, const int *n, const float *alpha, const float *a, const int *ia, const int *ja,
             const int *a_descriptor, const float *beta, float *c, const int *ic, const int *jc,
             const int *c_descriptor);
void psgemm_(const char *turn_a, const char *turn_b, const int *m, const int *n, const int *k, const float *alpha,
             const float *a, const int *ia, const int *ja, const int *a_descriptor, const float *b, const int *ib,
             const int *jb, const int *b_descriptor, const float *beta, float *c, const int *ic, const int *jc,
             const int *c_descriptor);

/* Completes a descriptor with a leading dimension of `padding` more than the local rows, and returns the entries that
 * this rank needs room for. */
static inline size_t scalapack_complete(int descriptor[9], int padding) {
  int rows = 0, columns = 0, row = 0, column = 0;
  Cblacs_gridinfo(descriptor[1], &rows, &columns, &row, &column);
  int local_rows = numroc_(&descriptor[2], &descriptor[4], &row, &descriptor[6], &rows);
  descriptor[8] = (local_rows > 0 ? local_rows : 1) + padding;
  return 1 + (size_t)descriptor[8] * (size_t)numroc_(&descriptor[3], &descriptor[5], &column, &descriptor[7], &columns);
}

#endif
