// The bf16 arithmetic of one thread of a consumer warpgroup: its share of two query rows, 8 apart.
//
// A weight is 2^(logit - shift), and softmax is the same under any shift. So no running maximum is kept: the shift stays
// put until a thread's weights in one tile add up to more than CEILING, and then moves so that they add up to 1.
#pragma once
#include "hopper_tiles.cuh"

constexpr float CEILING = 0x1p40f, OVERFLOWED = 0x1p100f;

struct Rows {
  int q[32];
  float scores[SCORES], weights[SCORES];
  int packed[SCORES / 2];  // the weights, as the left operand of the product with V
  float out[64] = {};
  float shift[2] = {MINUS_INFINITY, MINUS_INFINITY};
  float sum[2] = {}, tile_sum[2];
  const int quad_lane = threadIdx.x % 4;

  // `from` is the row's 128 bf16 values.
  INLINE void load_query(int row, const char* from) {
    UNROLL for (int i = 0; i < 16; ++i) q[2 * i + row] = __ldg(reinterpret_cast<const int*>(from) + 4 * i + quad_lane);
  }

  // A tile is two panels of 64 channels, each (keys, 128 bytes).
  INLINE void start_scores(u32 tile_16) {
    mma_begin();
    UNROLL for (int i = 0; i < 8; ++i)
      mma_keys(scores, q + 4 * i, describe<128>(tile_16 + (i / 4 * TILE_BLOCKS * 8192 + i % 4 * 32) / 16), i > 0);
    mma_commit();
  }

  INLINE void start_values(u32 tile_16) {
    pin(out), pin(packed);
    mma_begin();
    UNROLL for (int i = 0; i < TILE_BLOCKS * 4; ++i)
      mma_values_bf16(out, packed + 4 * i, describe<128>(tile_16 + i * 2048 / 16, TILE_BLOCKS * 8192));
    mma_commit();
  }

  INLINE void count_weights() { UNROLL for (int row = 0; row < 2; ++row) sum[row] += tile_sum[row]; }

  // The first tile sets the shift. Only its first `keys` keys are real.
  INLINE void weigh_first(int keys) {
    weigh_safely(keys);
    shrink_weights();
    pack();
  }

  // The fast path: scores FROM to TO become weights under the shift as it stands.
  template <int FROM, int TO>
  INLINE void weigh() {
    UNROLL for (int i = FROM; i < TO; ++i) {
      const int row = i / 2 % 2;
      weights[i] = exp2_fast(fmaf(scores[i], LOG2_SCALE, -shift[row]));
      tile_sum[row] = i == 2 * row ? weights[i] : tile_sum[row] + weights[i];
    }
  }

  INLINE void pack() { UNROLL for (int i = 0; i < SCORES / 2; ++i) packed[i] = pack_bf16(weights[2 * i], weights[2 * i + 1]); }

  INLINE bool too_large() const { return warp_passes(CEILING); }

  // The slow path, for weights that are too large. `tile` holds their keys.
  INLINE void weigh_again(const char* tile) {
    if (warp_passes(OVERFLOWED)) {
      redo_scores(tile);
      weigh_safely(64 * TILE_BLOCKS);
    }
    shrink_weights();
    pack();
  }

  INLINE void normalise() {
    float inverse[2];
    UNROLL for (int row = 0; row < 2; ++row) inverse[row] = __fdividef(1.f, quad_sum(sum[row] + tile_sum[row]));
    UNROLL for (int i = 0; i < 64; ++i) out[i] *= inverse[i / 2 % 2];
  }

 private:
  INLINE bool warp_passes(float limit) const { return __any_sync(~0u, fmaxf(tile_sum[0], tile_sum[1]) > limit); }

  // The same scores again, by a product that one warp can run without the other three.
  INLINE void redo_scores(const char* tile) {
    const int key = threadIdx.x % 32 / 4;
    UNROLL for (int i = 0; i < SCORES; ++i) scores[i] = 0;
    UNROLL for (int i = 0; i < 8; ++i)
      UNROLL for (int n = 0; n < SCORES / 4; ++n) {
        const int* row = reinterpret_cast<const int*>(tile + i / 4 * TILE_BLOCKS * 8192 + (8 * n + key) * 128) + quad_lane;
        warp_mma(scores + 4 * n, q + 4 * i, row[(i % 4 * 2 ^ key) * 4], row[(i % 4 * 2 + 1 ^ key) * 4]);
      }
  }

  // Weighs the tile's first `keys` keys under a shift that is at least their maximum, so that nothing can overflow.
  INLINE void weigh_safely(int keys) {
    UNROLL for (int row = 0; row < 2; ++row) {
      float top = MINUS_INFINITY;
      UNROLL for (int j = 0; j < SCORES / 2; ++j) {
        const int i = element(row, j);
        weights[i] = i / 4 * 8 + quad_lane * 2 + i % 2 < keys ? scores[i] * LOG2_SCALE : MINUS_INFINITY;
        top = fmaxf(top, weights[i]);
      }
      raise_shift(row, quad_max(top));
      tile_sum[row] = 0;
      UNROLL for (int j = 0; j < SCORES / 2; ++j)
        tile_sum[row] += weights[element(row, j)] = exp2_fast(weights[element(row, j)] - shift[row]);
    }
  }

  // Brings weights that are too large, but finite, back to a sum of 1.
  INLINE void shrink_weights() {
    UNROLL for (int row = 0; row < 2; ++row) {
      const float factor = raise_shift(row, shift[row] + __log2f(quad_max(tile_sum[row])));
      tile_sum[row] *= factor;
      UNROLL for (int j = 0; j < SCORES / 2; ++j) weights[element(row, j)] *= factor;
    }
  }

  // Rescales what has been summed so far, and returns the factor.
  INLINE float raise_shift(int row, float wanted) {
    const float next = fmaxf(shift[row], wanted), factor = exp2_fast(shift[row] - next);
    shift[row] = next, sum[row] *= factor;
    UNROLL for (int j = 0; j < 32; ++j) out[element(row, j)] *= factor;
    return factor;
  }
};
