// Hopper's asynchronous instructions, one function each. Shared memory is addressed by 32-bit offsets.
#pragma once

using u32 = unsigned int;
using u64 = unsigned long long;
using i64 = long long;
#define INLINE __device__ __forceinline__
#define UNROLL _Pragma("unroll")

struct alignas(64) TensorMap {
  u64 opaque[16];
};

// True in one lane of the warp. The compiler knows that, and keeps what the lane computes in uniform registers.
INLINE bool elected() {
  int is;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.s32 %0, 1, 0, p; }" : "=r"(is));
  return is;
}

// Barriers

INLINE void barrier_init(u32 barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

INLINE void barrier_wait(u32 barrier, u32 parity) {
  asm volatile(
      "{ .reg .pred done;\n"
      "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
      "@!done bra again; }" ::"r"(barrier), "r"(parity) : "memory");
}

INLINE void barrier_expect(u32 barrier, u32 bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

// Lane i arrives at the barrier of the cluster's CTA i.
template <int CTAS>
INLINE void barrier_arrive_all(u32 barrier, u32 lane) {
  if constexpr (CTAS == 1)
    asm volatile("{ .reg .pred p; setp.eq.u32 p, %1, 0; @p mbarrier.arrive.shared::cta.b64 _, [%0]; }"
                 ::"r"(barrier), "r"(lane) : "memory");
  else
    asm volatile(
        "{ .reg .pred p; .reg .b32 remote; setp.lt.u32 p, %1, %2;\n"
        "@p mapa.shared::cluster.u32 remote, %0, %1;\n"
        "@p mbarrier.arrive.shared::cluster.b64 _, [remote]; }" ::"r"(barrier), "r"(lane), "n"(CTAS) : "memory");
}

INLINE void cluster_sync() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }

// Copies from global to shared memory. With CTAS > 1 the bytes land at the same place in every CTA of the cluster.

template <int CTAS>
INLINE void copy_box(u32 to, const TensorMap& map, int column, int row, u32 barrier) {
  if constexpr (CTAS == 1)
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];"
                 ::"r"(to), "l"(&map), "r"(column), "r"(row), "r"(barrier) : "memory");
  else
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
                 " [%0], [%1, {%2, %3}], [%4], %5;"
                 ::"r"(to), "l"(&map), "r"(column), "r"(row), "r"(barrier), "h"(short((1 << CTAS) - 1)) : "memory");
}

template <int CTAS>
INLINE void copy_bytes(u32 to, const void* from, u32 bytes, u32 barrier) {
  if constexpr (CTAS == 1)
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                 ::"r"(to), "l"(from), "r"(bytes), "r"(barrier) : "memory");
  else
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
                 " [%0], [%1], %2, [%3], %4;"
                 ::"r"(to), "l"(from), "r"(bytes), "r"(barrier), "h"(short((1 << CTAS) - 1)) : "memory");
}

// Warpgroup matrix products: D (64 x N, registers) = A (64 x 32 bytes, registers) B (shared memory) [+ D].

// Where B lies: rows of ROW_BYTES, swizzled in groups of 8. `panel` is the bytes between 128-byte panels of a transposed B.
template <int ROW_BYTES>
INLINE u64 describe(u32 address_16, u32 panel = 16) {
  constexpr u64 swizzle = ROW_BYTES == 128 ? 1 : 2;
  return swizzle << 62 | u64(8 * ROW_BYTES / 16) << 32 | u64(address_16 + (panel / 16 << 16));
}

INLINE void mma_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
INLINE void mma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int PENDING>
INLINE void mma_wait() { asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory"); }

// Keeps the compiler from moving uses of these registers across a begin or a wait.
template <int N>
INLINE void pin(float (&x)[N]) { UNROLL for (int i = 0; i < N; ++i) asm volatile("" : "+f"(x[i])::"memory"); }
template <int N>
INLINE void pin(int (&x)[N]) { UNROLL for (int i = 0; i < N; ++i) asm volatile("" : "+r"(x[i])::"memory"); }

#define D8(c, i) c(d[i]), c(d[i + 1]), c(d[i + 2]), c(d[i + 3]), c(d[i + 4]), c(d[i + 5]), c(d[i + 6]), c(d[i + 7])
#define D32(c, i) D8(c, i), D8(c, i + 8), D8(c, i + 16), D8(c, i + 24)
#define FIRST_32 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define NEXT_32 "%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define A_AND_B "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b)
#define MMA_64(kind, c, flags) \
  asm volatile("wgmma.mma_async.sync.aligned.m64n64" kind " {" FIRST_32 "}, {%32,%33,%34,%35}, %36, " flags ";" : D32(c, 0) : A_AND_B)
#define MMA_128(kind, c, flags) \
  asm volatile("wgmma.mma_async.sync.aligned.m64n128" kind " {" FIRST_32 "," NEXT_32 "}, {%64,%65,%66,%67}, %68, " flags ";" \
               : D32(c, 0), D32(c, 32) : A_AND_B)

INLINE void mma_keys(float (&d)[32], const int* a, u64 b, bool add) {
  if (add) MMA_64("k16.f32.bf16.bf16", "+f", "1, 1, 1, 0");
  else MMA_64("k16.f32.bf16.bf16", "=f", "0, 1, 1, 0");
}
INLINE void mma_keys(float (&d)[64], const int* a, u64 b, bool add) {
  if (add) MMA_128("k16.f32.bf16.bf16", "+f", "1, 1, 1, 0");
  else MMA_128("k16.f32.bf16.bf16", "=f", "0, 1, 1, 0");
}
INLINE void mma_keys(int (&d)[32], const int* a, u64 b, bool add) {
  if (add) MMA_64("k32.s32.s8.s8", "+r", "1");
  else MMA_64("k32.s32.s8.s8", "=r", "0");
}
INLINE void mma_keys(int (&d)[64], const int* a, u64 b, bool add) {
  if (add) MMA_128("k32.s32.s8.s8", "+r", "1");
  else MMA_128("k32.s32.s8.s8", "=r", "0");
}
INLINE void mma_values_bf16(float (&d)[64], const int* a, u64 b) { MMA_128("k16.f32.bf16.bf16", "+f", "1, 1, 1, 1"); }
INLINE void mma_values_fp8(float (&d)[68], const int* a, u64 b) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n136k32.f32.e4m3.e4m3 {" FIRST_32 "," NEXT_32 ",%64,%65,%66,%67},"
               " {%68,%69,%70,%71}, %72, 1, 1, 1;"
               : D32("+f", 0), D32("+f", 32), "+f"(d[64]), "+f"(d[65]), "+f"(d[66]), "+f"(d[67]) : A_AND_B);
}

// One warp's product, with the same layout of A and D: D (16 x 8) += A (16 x 32 bytes) B (registers).
INLINE void warp_mma(float* d, const int* a, int b0, int b1) {
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
               : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// Arithmetic

INLINE float exp2_fast(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

INLINE int pack_bf16(float a, float b) {
  int packed;
  asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(packed) : "f"(a), "f"(b));
  return packed;
}

// Two float16, with negative values as 0.
INLINE u32 pack_positive_halves(float a, float b) {
  u32 packed;
  asm("cvt.rn.relu.f16x2.f32 %0, %2, %1;" : "=r"(packed) : "f"(a), "f"(b));
  return packed;
}

INLINE int halves_to_fp8(u32 first, u32 second) {
  int packed;
  asm("{ .reg .b16 low, high; cvt.rn.satfinite.e4m3x2.f16x2 low, %1; cvt.rn.satfinite.e4m3x2.f16x2 high, %2;\n"
      "mov.b32 %0, {low, high}; }" : "=r"(packed) : "r"(first), "r"(second));
  return packed;
}

INLINE int pack_int8(float a, float b, float c, float d) {
  int packed;
  asm("{ .reg .b32 high; cvt.pack.sat.s8.s32.b32 high, %4, %3, 0; cvt.pack.sat.s8.s32.b32 %0, %2, %1, high; }"
      : "=r"(packed) : "r"(__float2int_rn(a)), "r"(__float2int_rn(b)), "r"(__float2int_rn(c)), "r"(__float2int_rn(d)));
  return packed;
}

// Four neighbouring lanes, a quad, share each row of a product.
INLINE float quad_max(float x) {
  x = fmaxf(x, __shfl_xor_sync(~0u, x, 1));
  return fmaxf(x, __shfl_xor_sync(~0u, x, 2));
}

INLINE float quad_sum(float x) {
  x += __shfl_xor_sync(~0u, x, 1);
  return x + __shfl_xor_sync(~0u, x, 2);
}
