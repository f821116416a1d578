// The 8-bit arithmetic of one thread of a consumer warpgroup: its share of two query rows, 8 apart.
//
// Exponentials would take as long as both products, so there are none. A float's bits, read as an integer, are nearly
// its logarithm: exact at each power of two, and a straight line between. So a logit is scaled and shifted to a "level"
// from 0 to 1023, and the level gives the bits of a float16. That is within 3% of the true weight, times a constant that
// softmax divides out. Rounding it to FP8 then moves it by up to 6% anyway.
//
// Going straight to FP8's bits would be quicker, but loses the weights below 2^-14 of the largest. Where one key stands
// far above thousands of others, that trebles the error.
#pragma once
#include "hopper_tiles.cuh"

// Levels are counted in float16's smallest step, so that converting one to float16 leaves the integer in its bits.
constexpr float LEVEL = 0x1p-24f, HIGHEST = 1023 * LEVEL;
// The bits of a float16 weight are level x STRIDE + LEAST. Level 0 then rounds to an FP8 zero, and HIGHEST is FP8's largest.
constexpr u32 STRIDE = 20, LEAST = 0x5f00 - 1023 * STRIDE;
constexpr float OCTAVE = 1024.f / STRIDE * LEVEL;  // the levels over which a weight doubles
// No running maximum is kept. A row's offset stays put until a level passes HIGHEST, and then moves that level to
// LATER_TOP. The first tile leaves more room, since later ones are likely to beat it.
constexpr float FIRST_TOP = HIGHEST - 3 * OCTAVE, LATER_TOP = HIGHEST - OCTAVE;

struct Rows {
  int q[16];
  float q_scale[2];
  int scores[SCORES];
  float levels[SCORES];
  int packed[SCORES / 4];  // the weights, as the left operand of the product with V
  u32 overflow;            // all the levels' bits, two by two, or-ed together
  // V has 8 more channels, which are ones. So the product also sums the weights, as they were rounded, into out[64] and out[66].
  float out[68] = {};
  float scale[TILE_BLOCKS][2], offset[2] = {};  // from a score to its level
  float sum[2] = {};
  float decay[2] = {};  // the product of the factors that `out` has been rescaled by, for the Bank
  float poison = 0;     // not finite if a key is not, which integers would hide
  const int quad_lane = threadIdx.x % 4;

  // `from` is the row's 128 bf16 values.
  INLINE void load_query(int row, const char* from) {
    float x[32], top = 1e-12f;
    UNROLL for (int i = 0; i < 8; ++i) {
      const uint2 four = __ldg(reinterpret_cast<const uint2*>(from) + 4 * i + quad_lane);
      x[4 * i] = __uint_as_float(four.x << 16), x[4 * i + 1] = __uint_as_float(four.x & 0xffff0000);
      x[4 * i + 2] = __uint_as_float(four.y << 16), x[4 * i + 3] = __uint_as_float(four.y & 0xffff0000);
    }
    UNROLL for (int i = 0; i < 32; ++i) top = fmaxf(top, fabsf(x[i])), sum[row] = fmaf(x[i], 0.f, sum[row]);  // NaN stays
    top = quad_max(top);
    const float up = __fdividef(127.f, top);
    UNROLL for (int i = 0; i < 8; ++i)
      q[2 * i + row] = pack_int8(x[4 * i] * up, x[4 * i + 1] * up, x[4 * i + 2] * up, x[4 * i + 3] * up);
    q_scale[row] = top * (OCTAVE * LOG2_SCALE / 127.f);
  }

  // `from` is the row's 128 int8 values. A `step` that is NaN marks a row that was not finite.
  INLINE void load_rounded_query(int row, const char* from, float step) {
    UNROLL for (int i = 0; i < 8; ++i) q[2 * i + row] = __ldg(reinterpret_cast<const int*>(from) + 4 * i + quad_lane);
    q_scale[row] = step * (OCTAVE * LOG2_SCALE), sum[row] = step * 0.f;
  }

  // A tile of K is (keys, 128 bytes).
  INLINE void start_scores(u32 tile_16) {
    mma_begin();
    UNROLL for (int i = 0; i < 4; ++i) mma_keys(scores, q + 4 * i, describe<128>(tile_16 + i * 32 / 16), i > 0);
    mma_commit();
  }

  // A tile of V is (blocks, 136 channels, 64 keys).
  INLINE void start_values(u32 tile_16) {
    pin(out), pin(packed);
    mma_begin();
    UNROLL for (int i = 0; i < TILE_BLOCKS * 2; ++i)
      mma_values_fp8(out, packed + 4 * i, describe<64>(tile_16 + (i / 2 * 136 * 64 + i % 2 * 32) / 16));
    mma_commit();
  }

  INLINE void load_scales(const float (&k_scales)[TILE_BLOCKS][4]) {
    UNROLL for (int b = 0; b < TILE_BLOCKS; ++b) {
      const float k_scale = k_scales[b][quad_lane];
      poison += k_scale;
      UNROLL for (int row = 0; row < 2; ++row) scale[b][row] = q_scale[row] * k_scale;
    }
  }

  // After each product with V. The FP8 tensor cores would cut small weights off a longer sum.
  INLINE void count_weights() {
    UNROLL for (int row = 0; row < 2; ++row) sum[row] += out[64 + 2 * row], out[64 + 2 * row] *= 0.f;
  }

  // The first tile sets the offset. Only its first `keys` keys are real.
  INLINE void weigh_first(int keys) {
    weigh<0, SCORES>();
    // Keys are stored shuffled, so that a thread's weights are the neighbours that the FP8 product wants in one register.
    UNROLL for (int i = 0; i < SCORES; ++i)
      if (i / 8 * 16 + quad_lane * 4 + i / 4 % 2 * 2 + i % 2 >= keys) levels[i] = MINUS_INFINITY;
    UNROLL for (int row = 0; row < 2; ++row) lower(row, top(row) - FIRST_TOP);
    pack();
  }

  // The fast path: scores FROM to TO become levels under the offset as it stands.
  template <int FROM, int TO>
  INLINE void weigh() {
    UNROLL for (int i = FROM; i < TO; ++i) levels[i] = fmaf(float(scores[i]), scale[i / 32][i / 2 % 2], offset[i / 2 % 2]);
  }

  INLINE void pack() {
    overflow = 0;
    UNROLL for (int i = 0; i < SCORES / 4; ++i) {
      const float* x = levels + i / 2 * 8 + i % 2 * 2;
      const u32 first = pack_positive_halves(x[0], x[1]), second = pack_positive_halves(x[4], x[5]);
      overflow |= first | second;
      packed[i] = halves_to_fp8(first * STRIDE + LEAST * 0x10001, second * STRIDE + LEAST * 0x10001);
    }
  }

  INLINE bool too_large() const { return __any_sync(~0u, overflow & 0xfc00fc00); }

  // The slow path, for levels that are too high. It rescales what has been summed so far.
  INLINE void weigh_again(const char*) {
    UNROLL for (int row = 0; row < 2; ++row) {
      const float drop = fmaxf(top(row) - LATER_TOP, 0.f), factor = exp2_fast(drop * (-1 / OCTAVE));
      lower(row, drop);
      sum[row] *= factor, decay[row] *= factor;
      UNROLL for (int j = 0; j < 32; ++j) out[element(row, j)] *= factor;
    }
    pack();
  }

  // `v_mean` is V's mean for each channel, followed by its scale for each.
  INLINE void normalise(const float* v_mean) {
    float inverse[2];  // each lane of a quad has the whole sum, but only its own NaNs
    UNROLL for (int row = 0; row < 2; ++row) inverse[row] = __fdividef(4.f, quad_sum(fmaf(poison, 0.f, sum[row])));
    const float2* means = reinterpret_cast<const float2*>(v_mean) + quad_lane;
    UNROLL for (int i = 0; i < 64; i += 2) {
      const float2 mean = __ldg(means + i / 4 * 4), step = __ldg(means + DIM / 2 + i / 4 * 4);
      out[i] = fmaf(out[i] * inverse[i / 2 % 2], step.x, mean.x);
      out[i + 1] = fmaf(out[i + 1] * inverse[i / 2 % 2], step.y, mean.y);
    }
  }

 private:
  INLINE float top(int row) const {
    float most = levels[2 * row];
    UNROLL for (int j = 1; j < SCORES / 2; ++j) most = fmaxf(most, levels[element(row, j)]);
    return quad_max(most);
  }

  INLINE void lower(int row, float drop) {
    offset[row] -= drop;
    UNROLL for (int j = 0; j < SCORES / 2; ++j) levels[element(row, j)] -= drop;
  }
};

// The FP8 tensor cores cut their running sum to some 13 bits, too few for 100,000 keys.
// So it is moved into an fp32 bank in shared memory every BANK_TILES tiles.
constexpr int BANK_TILES = 4096 / (64 * TILE_BLOCKS);

struct Bank {
  float4* mine;

  INLINE void deposit(Rows& rows) {
    UNROLL for (int i = 0; i < 16; ++i) {
      float* x = rows.out + 4 * i;
      mine[i * 128 * CONSUMERS] = {x[0], x[1], x[2], x[3]};
      x[0] = x[1] = x[2] = x[3] = 0;
    }
    rows.decay[0] = rows.decay[1] = 1.f;
  }

  INLINE void withdraw(Rows& rows) const {
    UNROLL for (int i = 0; i < 16; ++i) {
      const float4 held = mine[i * 128 * CONSUMERS];
      float* x = rows.out + 4 * i;
      x[0] += held.x * rows.decay[0], x[1] += held.y * rows.decay[0];
      x[2] += held.z * rows.decay[1], x[3] += held.w * rows.decay[1];
    }
  }
};
