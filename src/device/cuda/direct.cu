/* A kernel for each built-in operator's value, made just as for a caller's operator. */
#include "device/cuda/formulas.h"

#define LAUNCHER(name, type) shale_cuda::launch_formula<formula<formula_number(OPERATOR_##name, 0)>, type>
#define SHALE_UNARY(name, ...) {LAUNCHER(name, float), LAUNCHER(name, double)},
#define SHALE_BINARY SHALE_UNARY

shale_cuda::launcher *cuda_direct_launcher(int operator_number, shale_dtype dtype) {
  static shale_cuda::launcher *const launchers[OPERATOR_REGISTERED][2] = {
#include "ops/list.h"
      SHALE_UNARY(where, )};
  return launchers[operator_number][dtype];
}
