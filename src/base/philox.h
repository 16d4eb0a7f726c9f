/* Counter-based random numbers: Philox4x32-10 (Salmon et al., 2011), for the host and the GPU.
 * A draw depends on what it is for and on its global index, never on who computes it. */
#ifndef BASE_PHILOX_H
#define BASE_PHILOX_H

#include <stdint.h>

#ifdef __CUDACC__
#define HOST_AND_DEVICE __host__ __device__ static inline
#else
#define HOST_AND_DEVICE static inline
#endif

typedef struct {
  uint32_t word[4];
} philox_bits;

HOST_AND_DEVICE philox_bits philox(uint64_t key, uint32_t a, uint32_t b, uint32_t c, uint32_t d) {
  uint32_t low_key = (uint32_t)key, high_key = (uint32_t)(key >> 32);
  for (int round = 0; round < 10; round++) {
    uint64_t first = (uint64_t)0xD2511F53U * a, second = (uint64_t)0xCD9E8D57U * c;
    a = (uint32_t)(second >> 32) ^ b ^ low_key;
    b = (uint32_t)second;
    c = (uint32_t)(first >> 32) ^ d ^ high_key;
    d = (uint32_t)first;
    low_key += 0x9E3779B9U;
    high_key += 0xBB67AE85U;
  }
  philox_bits bits = {{a, b, c, d}};
  return bits;
}

/* 64 bits for a pair of indices. */
HOST_AND_DEVICE uint64_t philox_draw(uint64_t key, uint64_t i, uint64_t j) {
  philox_bits bits = philox(key, (uint32_t)i, (uint32_t)(i >> 32), (uint32_t)j, (uint32_t)(j >> 32));
  return (uint64_t)bits.word[1] << 32 | bits.word[0];
}

typedef enum {
  PURPOSE_FILL,
  PURPOSE_WEIGHT,
  PURPOSE_SHUFFLE,
  PURPOSE_DROPOUT,
  PURPOSE_GENERATE,
  PURPOSE_NOISE,
  PURPOSE_HOLD_OUT
} purpose;

/* The key of one stream; `which` tells apart those of a purpose (the weight, the layer, the epoch). */
HOST_AND_DEVICE uint64_t philox_key(uint64_t seed, purpose purpose, uint64_t which) {
  return philox_draw(seed, (uint64_t)purpose, which);
}

#endif
