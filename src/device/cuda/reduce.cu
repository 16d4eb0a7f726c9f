/* Reductions, without atomics. A line is cut into pieces by its length alone; a thread or a warp reduces each piece,
 * and the pieces' results are lines for the next pass. */
#include "device/cuda/module.h"

constexpr int64_t THREAD_PIECE = 128, WARP_PIECE = 1024, PIECE_LIMIT = 65536;
constexpr int TERMS_AT_ONCE = 4;

/* A is double, or int64_t for the exact extremes of integers. The position is ARGMAX's. */
template <class A> struct partial {
  A value;
  int64_t position;
};

struct reduce_task {
  int lanes; /* the threads of one piece: 1 or WARP */
  int64_t lines, length, piece, pieces;
  struct {
    uintptr_t address;
    int64_t line_step, term_step;
  } in[2];
  uintptr_t partials, out; /* where the results go if there are several pieces, and if there is one */
  int64_t out_step;
  shale_dtype out_dtype;
  bool accumulate;
};

template <class A> __device__ inline partial<A> neutral(reduction operation) {
  A greatest;
  if constexpr (std::is_integral_v<A>)
    greatest = INT64_MAX;
  else
    greatest = INFINITY;
  A least = -greatest - 1;
  return {operation == REDUCE_MIN                                 ? greatest
          : operation == REDUCE_MAX || operation == REDUCE_ARGMAX ? least
                                                                  : 0,
          INT64_MAX};
}

template <class A> __device__ inline partial<A> combine(reduction operation, partial<A> a, partial<A> b) {
  bool a_is_nan = a.value != a.value, b_is_nan = b.value != b.value;
  if (operation == REDUCE_MAX || operation == REDUCE_MAX_ABS)
    return {b.value > a.value || b_is_nan ? b.value : a.value, 0};
  if (operation == REDUCE_MIN) return {b.value < a.value || b_is_nan ? b.value : a.value, 0};
  if (operation != REDUCE_ARGMAX) return {a.value + b.value, 0};
  bool tied = a.value == b.value || (a_is_nan && b_is_nan);
  return (tied ? b.position < a.position : b.value > a.value || b_is_nan) ? b : a;
}

template <class A, class T>
__device__ inline partial<A> term(reduction operation, T first, T second, int64_t position) {
  if constexpr (std::is_class_v<T>) {
    return first;
  } else {
    A x = (A)first;
    if (operation == REDUCE_SUM_SQUARES) x *= x;
    if (operation == REDUCE_DOT) x *= (A)second;
    if (operation == REDUCE_SUM_ABS || operation == REDUCE_MAX_ABS) x = x < 0 ? -x : x;
    return {x, position};
  }
}

template <class To, class A> __device__ inline void deliver_as(const reduce_task &t, int64_t line, A value) {
  To *to = (To *)t.out + line * t.out_step;
  *to = t.accumulate ? plus(*to, convert<To>(value)) : convert<To>(value);
}

template <class A> __device__ inline void deliver(const reduce_task &t, int64_t line, A value) {
  if (t.out_dtype == SHALE_F32) deliver_as<float>(t, line, value);
  if (t.out_dtype == SHALE_F64) deliver_as<double>(t, line, value);
  if (t.out_dtype == SHALE_I32) deliver_as<int32_t>(t, line, value);
  if (t.out_dtype == SHALE_I64) deliver_as<int64_t>(t, line, value);
}

/* Several loads are under way before the first is needed. */
template <reduction operation, class T, class A>
__device__ inline partial<A> reduce_share(const reduce_task &t, int64_t line, int64_t first, int64_t end) {
  const int64_t x_step = t.lanes * t.in[0].term_step, y_step = t.lanes * t.in[1].term_step;
  const T *x = (const T *)t.in[0].address + line * t.in[0].line_step + first * t.in[0].term_step;
  const T *y = (const T *)t.in[1].address + line * t.in[1].line_step + first * t.in[1].term_step;
  partial<A> total = neutral<A>(operation);
#pragma unroll TERMS_AT_ONCE
  for (; first < end; first += t.lanes, x += x_step, y += y_step)
    total = combine(operation, total, term<A>(operation, *x, operation == REDUCE_DOT ? *y : *x, first));
  return total;
}

/* With the operation known, a thread has no position or second term that it does not need, and so few registers. */
template <reduction operation, class T, class A> __global__ void reduce_pieces(const reduce_task t) {
  const int64_t job = t.lanes == 1 ? place_in_line() : place_in_line() / WARP;
  if (job >= t.lines * t.pieces) return; /* a warp that shuffles leaves as a whole */
  const int64_t line = job % t.lines, start = job / t.lines * t.piece, lane = threadIdx.x & (t.lanes - 1);
  partial<A> total = reduce_share<operation, T, A>(t, line, start + lane, MIN(start + t.piece, t.length));
  for (int distance = t.lanes / 2; distance > 0; distance /= 2) {
    partial<A> other = {__shfl_down_sync(~0U, total.value, distance), 0};
    if (operation == REDUCE_ARGMAX) other.position = __shfl_down_sync(~0U, total.position, distance);
    total = combine(operation, total, other);
  }
  if (lane != 0) return;
  if (t.pieces > 1)
    ((partial<A> *)t.partials)[job] = total;
  else if (operation == REDUCE_ARGMAX)
    deliver(t, line, t.length > 0 ? total.position : (int64_t)0);
  else
    deliver(t, line, total.value);
}

/* Neighbouring threads should read neighbouring entries: of different rows, or of one long column. */
static void cut_into_pieces(reduce_task &t, bool each_row) {
  t.lanes = each_row || t.length <= WARP ? 1 : WARP;
  t.piece = MAX(t.lanes == 1 ? THREAD_PIECE : WARP_PIECE, divide_up(t.length, PIECE_LIMIT * WARP) * WARP);
  t.pieces = MAX(divide_up(t.length, t.piece), 1);
}

/* Passes take turns with the two halves of the workspace. */
template <reduction operation, class T> static void reduce_lines(cuda_device *gpu, reduce_task t) {
  constexpr bool is_extreme = operation == REDUCE_MAX || operation == REDUCE_MIN || operation == REDUCE_ARGMAX;
  constexpr reduction later = is_extreme ? operation : operation == REDUCE_MAX_ABS ? REDUCE_MAX : REDUCE_SUM;
  using A = std::conditional_t<is_extreme && std::is_integral_v<T>, int64_t, double>;
  void (*pass)(reduce_task) = reduce_pieces<operation, T, A>;
  for (int half = 0;; half ^= 1) {
    t.partials = (uintptr_t)(gpu->workspace + half * (WORKSPACE_BYTES / 2));
    launch(gpu, pass, line_of(t.lines * t.pieces * t.lanes), t);
    if (t.pieces == 1) return;
    pass = reduce_pieces<later, partial<A>, A>;
    t.in[0] = t.in[1] = {t.partials, 1, t.lines};
    t.length = t.pieces;
    cut_into_pieces(t, false);
  }
}

void cuda_reduce(cuda_device *gpu, const kernel *k) {
  const reduction operation = k->reduce.operation;
  const bool each_row = k->reduce.each_row;
  const block in[2] = {k->in[0], k->in[operation == REDUCE_DOT]}, out = k->out[0];
  reduce_task t = {};
  t.length = each_row ? in[0].columns : in[0].rows;
  t.out_step = each_row ? 1 : out.stride;
  t.out_dtype = out.dtype;
  t.accumulate = k->accumulate & 1;
  cut_into_pieces(t, each_row);
  const int64_t lines = each_row ? in[0].rows : in[0].columns;
  const int64_t batch = t.pieces == 1 ? lines : (int64_t)(WORKSPACE_BYTES / 2 / sizeof(partial<double>)) / t.pieces;
  for (int64_t first = 0; first < lines; first += batch) {
    auto start_of = [&](block b) { return block_part(b, each_row ? first : 0, 0, each_row ? 0 : first, 0).address; };
    t.lines = MIN(batch, lines - first);
    t.out = start_of(out);
    for (int i = 0; i < 2 && t.length > 0; i++)
      t.in[i] = {start_of(in[i]), each_row ? 1 : in[i].stride, each_row ? in[i].stride : 1};
    for_dtype(in[0].dtype, [&](auto zero) {
      using T = decltype(zero);
      void (*const operations[])(cuda_device *, reduce_task) = {
          reduce_lines<REDUCE_SUM, T>,     reduce_lines<REDUCE_MAX, T>,     reduce_lines<REDUCE_MIN, T>,
          reduce_lines<REDUCE_ARGMAX, T>,  reduce_lines<REDUCE_SUM_ABS, T>, reduce_lines<REDUCE_SUM_SQUARES, T>,
          reduce_lines<REDUCE_MAX_ABS, T>, reduce_lines<REDUCE_DOT, T>};
      operations[operation](gpu, t);
    });
  }
}
