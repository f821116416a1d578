// The arithmetic of one thread of a consumer warpgroup: its share of two query rows, 8 apart.
//
// Element i of a product lies in row i / 2 % 2 and column i / 4 * 8 + quad_lane * 2 + i % 2.
#pragma once
#include "hopper_ptx.cuh"

constexpr int DIM = 128;
constexpr int SCORES = 32 * TILE_BLOCKS;
constexpr float LOG2_SCALE = 1.4426950408889634f * 0.08838834764831845f;  // log2(e) / sqrt(DIM)
#define MINUS_INFINITY __int_as_float(0xff800000)

// A weight is 2^(logit - shift), and softmax is the same under any shift. So no running maximum is kept: the shift stays
// put until a thread's weights in one tile add up to more than CEILING, and then moves so that they add up to RESTART.
// FP8 ends at 448, and needs its range for the small weights.
constexpr float CEILING = BITS == 8 ? 448.f : 0x1p40f;
constexpr float LOG2_RESTART = BITS == 8 ? 7.f : 0.f;
constexpr float OVERFLOWED = 0x1p100f;

#if BITS == 8
using Score = int;
#else
using Score = float;
#endif

struct Rows {
  int q[BITS * 2];
  float q_scale[2];
  Score scores[SCORES];
  float weights[SCORES];
  int packed[SCORES * BITS / 32];  // the weights, as the left operand of the product with V
  float out[64] = {};
  float scale[TILE_BLOCKS][2];  // from a score to a logit in base 2
  float shift[2] = {MINUS_INFINITY, MINUS_INFINITY};
  float sum[2] = {}, tile_sum[2];
  float decay[2] = {};  // the product of the factors that `out` has been rescaled by, for the Bank
  int quad_lane;

  // `from` is the row's 128 bf16 values.
  INLINE void load_query(int row, const char* from) {
#if BITS == 8
    float x[32], top = 1e-12f;
    UNROLL for (int i = 0; i < 8; ++i) {
      const uint2 four = __ldg(reinterpret_cast<const uint2*>(from) + 4 * i + quad_lane);
      x[4 * i] = __uint_as_float(four.x << 16), x[4 * i + 1] = __uint_as_float(four.x & 0xffff0000);
      x[4 * i + 2] = __uint_as_float(four.y << 16), x[4 * i + 3] = __uint_as_float(four.y & 0xffff0000);
    }
    float poison = 0;  // NaN if the row is not finite, which integers would hide
    UNROLL for (int i = 0; i < 32; ++i) top = fmaxf(top, fabsf(x[i])), poison = fmaf(x[i], 0.f, poison);
    top = quad_max(top);
    const float up = __fdividef(127.f, top);
    UNROLL for (int i = 0; i < 8; ++i)
      q[2 * i + row] = pack_int8(x[4 * i] * up, x[4 * i + 1] * up, x[4 * i + 2] * up, x[4 * i + 3] * up);
    q_scale[row] = top * (LOG2_SCALE / 127.f) + poison;
#else
    UNROLL for (int i = 0; i < 16; ++i) q[2 * i + row] = __ldg(reinterpret_cast<const int*>(from) + 4 * i + quad_lane);
    q_scale[row] = LOG2_SCALE;
#endif
  }

  // `from` is the row's 128 int8 values.
  INLINE void load_rounded_query(int row, const char* from, float step) {
    UNROLL for (int i = 0; i < 8; ++i) q[2 * i + row] = __ldg(reinterpret_cast<const int*>(from) + 4 * i + quad_lane);
    q_scale[row] = step * LOG2_SCALE;
  }

  // A bf16 tile is two panels of 64 channels, each (keys, 128 bytes). An 8-bit tile of K is one such panel.
  INLINE void start_scores(u32 tile_16) {
    mma_begin();
    UNROLL for (int i = 0; i < BITS / 2; ++i)
      mma_keys(scores, q + 4 * i, describe<128>(tile_16 + (i / 4 * TILE_BLOCKS * 8192 + i % 4 * 32) / 16), i > 0);
    mma_commit();
  }

  // An 8-bit tile of V is (blocks, channels, 64 keys).
  INLINE void start_values(u32 tile_16) {
    pin(out), pin(packed);
    mma_begin();
    UNROLL for (int i = 0; i < TILE_BLOCKS * BITS / 4; ++i) {
      if constexpr (BITS == 8) mma_values_fp8(out, packed + 4 * i, describe<64>(tile_16 + (i / 2 * 8192 + i % 2 * 32) / 16));
      else mma_values_bf16(out, packed + 4 * i, describe<128>(tile_16 + i * 2048 / 16, TILE_BLOCKS * 8192));
    }
    mma_commit();
  }

  // The key of score i within its tile. 8-bit keys are stored shuffled, so that a thread's weights are the
  // neighbours that the FP8 product wants in one register.
  INLINE int key_of(int i) const {
    return BITS == 8 ? i / 8 * 16 + quad_lane * 4 + i / 4 % 2 * 2 + i % 2 : i / 4 * 8 + quad_lane * 2 + i % 2;
  }

  // The same scores again, by a product that one warp can run without the other three.
  INLINE void redo_scores(const char* tile) {
    const int key = threadIdx.x % 32 / 4;
    UNROLL for (int i = 0; i < SCORES; ++i) scores[i] = 0;
    UNROLL for (int i = 0; i < BITS / 2; ++i)
      UNROLL for (int n = 0; n < SCORES / 4; ++n) {
        const int* row = reinterpret_cast<const int*>(tile + i / 4 * TILE_BLOCKS * 8192 + (8 * n + key) * 128) + quad_lane;
        warp_mma(scores + 4 * n, q + 4 * i, row[(i % 4 * 2 ^ key) * 4], row[(i % 4 * 2 + 1 ^ key) * 4]);
      }
  }

  // The fast path: scores FROM to TO become weights under the shift as it stands.
  template <int FROM, int TO>
  INLINE void weigh() {
    UNROLL for (int i = FROM; i < TO; ++i) {
      const int row = i / 2 % 2;
      weights[i] = exp2_fast(fmaf(float(scores[i]), scale[i / 32][row], -shift[row]));
      tile_sum[row] = i == 2 * row ? weights[i] : tile_sum[row] + weights[i];
    }
  }

  INLINE bool warp_passes(float limit) const { return __any_sync(~0u, fmaxf(tile_sum[0], tile_sum[1]) > limit); }

  // Weighs the tile's first `keys` keys under a shift that is at least their maximum, so that nothing can overflow.
  INLINE void weigh_safely(int keys) {
    UNROLL for (int row = 0; row < 2; ++row) {
      float top = MINUS_INFINITY;
      UNROLL for (int j = 0; j < SCORES / 2; ++j) {
        const int i = j / 2 * 4 + 2 * row + j % 2;
        weights[i] = key_of(i) < keys ? float(scores[i]) * scale[i / 32][row] : MINUS_INFINITY;
        top = fmaxf(top, weights[i]);
      }
      raise_shift(row, quad_max(top) - LOG2_RESTART);
      tile_sum[row] = 0;
      UNROLL for (int j = 0; j < SCORES / 2; ++j) {
        const int i = j / 2 * 4 + 2 * row + j % 2;
        tile_sum[row] += weights[i] = exp2_fast(weights[i] - shift[row]);
      }
    }
  }

  // Brings weights that are too large, but finite, back to RESTART.
  INLINE void shrink_weights() {
    UNROLL for (int row = 0; row < 2; ++row) {
      const float factor = raise_shift(row, shift[row] + (__log2f(quad_max(tile_sum[row])) - LOG2_RESTART));
      tile_sum[row] *= factor;
      UNROLL for (int j = 0; j < SCORES / 2; ++j) weights[j / 2 * 4 + 2 * row + j % 2] *= factor;
    }
  }

  // Rescales what has been summed so far, and returns the factor.
  INLINE float raise_shift(int row, float wanted) {
    const float next = fmaxf(shift[row], wanted), factor = exp2_fast(shift[row] - next);
    shift[row] = next, sum[row] *= factor, decay[row] *= factor;
    UNROLL for (int j = 0; j < 32; ++j) out[j / 2 * 4 + 2 * row + j % 2] *= factor;
    return factor;
  }

  INLINE void pack() {
    const float* w = weights;
    UNROLL for (int i = 0; i < SCORES * BITS / 32; ++i) {
      const int at = i / 2 * 8 + i % 2 * 2;
      packed[i] = BITS == 8 ? pack_fp8(w[at], w[at + 1], w[at + 4], w[at + 5]) : pack_bf16(w[2 * i], w[2 * i + 1]);
    }
  }

  // `to` is the row's 128 bf16 values. Lanes swap in pairs, so that a quad writes whole 32-byte sectors.
  INLINE void store(int row, char* to, bool real) const {
    const bool odd = quad_lane % 2;
    UNROLL for (int i = 0; i < 8; ++i) {
      const float* x = out + 8 * i + 2 * row;
      const int left = pack_bf16(x[0], x[1]), right = pack_bf16(x[4], x[5]);
      const int got = __shfl_xor_sync(~0u, odd ? left : right, 1);
      if (real) reinterpret_cast<int2*>(to)[4 * i + 2 * odd + quad_lane / 2] = odd ? int2{got, right} : int2{left, got};
    }
  }
};
