// What the bf16 and the 8-bit arithmetic share: sizes, and how a product is spread over a warp's registers.
//
// Element i of a thread's share lies in its row i / 2 % 2 and in column i / 4 * 8 + quad_lane * 2 + i % 2.
#pragma once
#include "hopper_ptx.cuh"

constexpr int DIM = 128;
constexpr int SCORES = 32 * TILE_BLOCKS;  // a thread's, in one tile
constexpr float LOG2_SCALE = 1.4426950408889634f * 0.08838834764831845f;  // log2(e) / sqrt(DIM)
#define MINUS_INFINITY __int_as_float(0xff800000)

// The j-th element of a row.
INLINE constexpr int element(int row, int j) { return j / 2 * 4 + 2 * row + j % 2; }

// `to` is the row's 128 bf16 values. Lanes swap in pairs, so that a quad writes whole 32-byte sectors.
INLINE void store_row(const float* out, int row, char* to, bool real) {
  const int quad_lane = threadIdx.x % 4;
  const bool odd = quad_lane % 2;
  UNROLL for (int i = 0; i < 8; ++i) {
    const float* x = out + 8 * i + 2 * row;
    const int left = pack_bf16(x[0], x[1]), right = pack_bf16(x[4], x[5]);
    const int got = __shfl_xor_sync(~0u, odd ? left : right, 1);
    if (real) reinterpret_cast<int2*>(to)[4 * i + 2 * odd + quad_lane / 2] = odd ? int2{got, right} : int2{left, got};
  }
}
