// The instructions that the 8-bit product needs beyond attention's, one function each.
#pragma once
#include "../attention/hopper_ptx.cuh"

// Warpgroup matrix products: D (64 x 256, registers) = A (64 x 32 bytes) B [+ D], with both A and B in shared memory.

#define THIRD_32 "%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79,%80,%81,%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95"
#define FOURTH_32 "%96,%97,%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111,%112,%113,%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127"
#define MMA_256(kind, flags, add) \
  asm volatile("{ .reg .pred add; setp.ne.b32 add, %130, 0;\n" \
               "wgmma.mma_async.sync.aligned.m64n256" kind " {" FIRST_32 "," NEXT_32 "," THIRD_32 "," FOURTH_32 "}," \
               " %128, %129, add" flags "; }" \
               : D32("+r", 0), D32("+r", 32), D32("+r", 64), D32("+r", 96) : "l"(a), "l"(b), "r"(add))

INLINE void mma_8_bits(int (&d)[128], u64 a, u64 b, int add) {
  if constexpr (INT8) MMA_256("k32.s32.s8.s8", "", add);
  else MMA_256("k32.f32.e4m3.e4m3", ", 1, 1", add);
}
INLINE void mma_bf16(int (&d)[128], u64 a, u64 b) { MMA_256("k16.f32.bf16.bf16", ", 1, 1, 0, 0", 1); }

// Copies from shared to global memory.

// Four 8 x 8 matrices of 16-bit values, as a product leaves them in a warp. Each lane gives the address of one of their rows.
INLINE void store_matrices(u32 row, const int (&packed)[4]) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
               ::"r"(row), "r"(packed[0]), "r"(packed[1]), "r"(packed[2]), "r"(packed[3]) : "memory");
}

// Between a thread's writes to shared memory and the copy engine's reading them.
INLINE void fence_for_copies() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

INLINE void store_box(const TensorMap& map, int column, int row, u32 from, bool add) {
  if (add)
    asm volatile("cp.reduce.async.bulk.tensor.2d.global.shared::cta.add.bulk_group [%0, {%1, %2}], [%3];"
                 ::"l"(&map), "r"(column), "r"(row), "r"(from) : "memory");
  else
    asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];"
                 ::"l"(&map), "r"(column), "r"(row), "r"(from) : "memory");
  asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}

// Wait until all but the last PENDING of this thread's boxes have left shared memory.
template <int PENDING>
INLINE void stores_read() { asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(PENDING) : "memory"); }

// A load that the compiler may not move down to its use.
INLINE int load_early(const int* from) {
  int value;
  asm volatile("ld.global.nc.b32 %0, [%1];" : "=r"(value) : "l"(from) : "memory");
  return value;
}
INLINE float load_early(const float* from) { return __int_as_float(load_early(reinterpret_cast<const int*>(from))); }

INLINE float inverse_fast(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
