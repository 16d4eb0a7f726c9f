/* Fusion: entrywise work on blocks of one shape, gathered into a script for one launch of the interpreter. */
#ifndef DEVICE_CUDA_FUSION_H
#define DEVICE_CUDA_FUSION_H

#include "device/cuda/module.h"

/* A slot is a pack for each thread, in shared memory. */
constexpr int SLOT_LIMIT = 48, STORE_LIMIT = 16, CALL_LIMIT = 96;

/* A thread fills slots from memory and with constants, makes the calls, and then stores. So an output may be an input.
 */
struct script {
  struct access {
    uintptr_t address;
    int64_t stride; /* 0 repeats one column */
    int slot, repeats_row;
  };
  struct constant {
    union {
      double real;
      int64_t integer;
    };
    int64_t slot;
  };
  struct call {
    uint16_t formula, result;
    uint8_t operands[SHALE_OPERANDS];
  };

  int64_t rows, columns;
  int slots, load_count, constant_count, call_count, store_count;
  access loads[SLOT_LIMIT], stores[STORE_LIMIT];
  constant constants[SLOT_LIMIT];
  call calls[CALL_LIMIT];
};

__host__ __device__ constexpr int formula_number(int operator_number, int part) { return 3 * operator_number + part; }

void cuda_interpret(cuda_device *gpu, shale_dtype dtype, const script &work);

/* The kernel of a built-in operator's value alone, which is quicker than the interpreter. */
shale_cuda::launcher *cuda_direct_launcher(int operator_number, shale_dtype dtype);

/* Any two blocks that it is given must be the same or apart. What is stored is there for later loads, and reaches
 * memory at the next flush, which ends all slots. */
class fusion {
public:
  fusion(cuda_device *owner, block shape);

  /* Flushes unless that much more fits. Returns false if it does not fit even then. */
  bool make_room(int slots, int calls, int stores);

  bool is_empty() const { return work.slots == 0; }
  int new_slot() { return work.slots++; }
  int load(block from);
  int constant(double real, int64_t integer);
  void call(int formula, int result, const int *operands);
  int combine(int operator_number, int a, int b);
  void store(int slot, block to, bool accumulate);
  void flush();

  cuda_device *const gpu;

private:
  script::access access_of(block b, int slot) const;
  void merge_columns();

  const block like;
  script work;
};

/* These may leave work in `pending`, and flush it before any launch of their own. */
void cuda_map(fusion &pending, const kernel *k);
void cuda_gemm(fusion &pending, const kernel *k);
void cuda_conv(fusion &pending, const kernel *k); /* or its gradient */

#endif
