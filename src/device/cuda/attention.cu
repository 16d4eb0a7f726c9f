/* Attention: a thread for each head of each cell, which finds every score again where it needs it. */
#include "device/cuda/module.h"
#include "ops/random_formula.h"

struct attention_task {
  attention_work work;
  block in[ATTENTION_INPUTS], out, logarithms;
};

enum { PART_QUERIES, PART_KEYS, PART_VALUES };

/* One head of one sample. */
template <class T> struct head_view {
  const attention_task &t;
  int64_t head, sample, size, length;
  T scale;

  __device__ head_view(const attention_task &task, int64_t own_head, int64_t column)
      : t(task), head(own_head), sample(column / task.work.cells),
        size(task.in[ATTENTION_MIXED].rows / 3 / task.work.heads),
        length(task.in[ATTENTION_LENGTHS].address ? (int64_t)*entry<T>(task.in[ATTENTION_LENGTHS], 0, sample)
                                                  : task.work.cells),
        scale((T)(1 / sqrt((double)size))) {}

  __device__ T *at(const block &b, int part, int64_t cell) const {
    return entry<T>(b, (part * t.work.heads + head) * size, sample * t.work.cells + cell);
  }
  __device__ T *mixed(int part, int64_t cell) const { return at(t.in[ATTENTION_MIXED], part, cell); }
  __device__ T *logarithm(int64_t cell) const { return entry<T>(t.logarithms, head, sample * t.work.cells + cell); }
  __device__ int64_t keys_of(int64_t query) const { return query >= length ? 0 : t.work.causal ? query + 1 : length; }

  __device__ T dot(const T *a, const T *b) const {
    T sum = 0;
    for (int64_t i = 0; i < size; i++) sum += a[i] * b[i];
    return sum;
  }
  __device__ void add(T *to, T factor, const T *x) const {
    for (int64_t i = 0; i < size; i++) to[i] += factor * x[i];
  }
  __device__ T *cleared(int part, int64_t cell) const {
    T *to = at(t.out, part, cell);
    for (int64_t i = 0; i < size; i++) to[i] = 0;
    return to;
  }

  __device__ T score(int64_t query, int64_t key) const {
    return dot(mixed(PART_QUERIES, query), mixed(PART_KEYS, key)) * scale;
  }
  __device__ T share(int64_t query, int64_t key) const { return exp(score(query, key) - *logarithm(query)); }

  /* Dropout's factor. */
  __device__ T kept(int64_t query, int64_t key) const {
    const attention_work &w = t.work;
    if (w.probability == 0) return 1;
    const int64_t id =
        t.in[ATTENTION_IDS].address ? *entry<int64_t>(t.in[ATTENTION_IDS], 0, sample) : w.first_sample + sample;
    const uint64_t step_key =
        random_step_key(w.key, t.in[ATTENTION_STEP].address ? *entry<int64_t>(t.in[ATTENTION_STEP], 0, 0) : 0);
    return random_dropout_keeps(step_key, query, attention_id(&w, id, head, key),
                                random_dropout_threshold(w.probability))
               ? (T)random_dropout_scale(w.probability)
               : 0;
  }

  /* The gradient of a key's product with a query. */
  __device__ T slope(int64_t query, int64_t key) const {
    const T *gradient = at(t.in[ATTENTION_RESULT_GRADIENT], 0, query);
    const T own = kept(query, key) * dot(gradient, mixed(PART_VALUES, key));
    return share(query, key) * (own - dot(gradient, at(t.in[ATTENTION_RESULT], 0, query))) * scale;
  }
};

template <class T> __global__ void attend(const attention_task t) {
  walk(t.work.heads, t.out.columns, 1, [&](int64_t head, int64_t column) {
    const head_view<T> h(t, head, column);
    const int64_t query = column % t.work.cells;
    T *result = h.cleared(0, query), largest = -(T)INFINITY, total = 0;
    for (int64_t key = 0; key < h.keys_of(query); key++) {
      const T score = h.score(query, key), next = score > largest ? score : largest;
      total = total * exp(largest - next) + exp(score - next);
      largest = next;
    }
    *h.logarithm(query) = largest + log(total);
    for (int64_t key = 0; key < h.keys_of(query); key++)
      h.add(result, h.share(query, key) * h.kept(query, key), h.mixed(PART_VALUES, key));
  });
}

template <class T> __global__ void differentiate(const attention_task t) {
  walk(t.work.heads, t.out.columns, 1, [&](int64_t head, int64_t column) {
    const head_view<T> h(t, head, column);
    const int64_t cell = column % t.work.cells;
    T *of_query = h.cleared(PART_QUERIES, cell), *of_key = h.cleared(PART_KEYS, cell),
      *of_value = h.cleared(PART_VALUES, cell);
    for (int64_t key = 0; key < h.keys_of(cell); key++) h.add(of_query, h.slope(cell, key), h.mixed(PART_KEYS, key));
    for (int64_t query = t.work.causal ? cell : 0; cell < h.keys_of(query); query++) {
      h.add(of_key, h.slope(query, cell), h.mixed(PART_QUERIES, query));
      h.add(of_value, h.share(query, cell) * h.kept(query, cell), h.at(t.in[ATTENTION_RESULT_GRADIENT], 0, query));
    }
  });
}

void cuda_attention(cuda_device *gpu, const kernel *k) {
  const bool gradient = k->kind == KERNEL_ATTENTION_GRADIENT;
  attention_task t = {k->attention, {}, k->out[0], gradient ? k->in[ATTENTION_LOGARITHMS] : k->out[1]};
  for (int i = 0; i < k->inputs; i++) t.in[i] = k->in[i];
  for_real(t.out.dtype, [&](auto zero) {
    using T = decltype(zero);
    launch(gpu, gradient ? differentiate<T> : attend<T>, cover(t.work.heads, t.out.columns, 1), t);
  });
}
