// The video decoder's matrix products on Hopper, in float16 or INT8, each with the operation that follows it.
//
// A CTA computes 128 x 256 of the product at a time, and loops over such tiles. One producer thread copies slices of
// both operands into a ring in shared memory, and two consumer warpgroups take 64 rows each. The two CTAs of a cluster
// work on the same columns, so each fetches half of the weights for both.
//
// BITS, FINISH and SHARED_BYTES come from hopper_products.py.
#include "products_finish.cuh"

constexpr int SLOTS = 4, ROW_BYTES = 128;
constexpr int SLICE = ROW_BYTES * 8 / BITS;  // of the inner axis, in one slot

struct Shared {
  char inputs[SLOTS][128 * ROW_BYTES], weights[SLOTS][256 * ROW_BYTES];
  char boxes[8][2 * BOX_BYTES];  // by consumer warp
  u64 full[SLOTS], empty[SLOTS];
};
static_assert(sizeof(Shared) <= SHARED_BYTES);

INLINE u32 offset_of(const void* shared) { return u32(__cvta_generic_to_shared(shared)); }

// Calls `work(first row, column tile)` for this CTA's tiles. The card takes `band` rows of clusters through all the
// columns before it goes on, so that those inputs stay in L2.
template <typename Work>
INLINE void each_tile(const Job& job, Work work) {
  const int down = (job.rows + 255) / 256, across = job.columns / 256;
  _Pragma("unroll 1") for (int tile = blockIdx.x / 2; tile < down * across; tile += gridDim.x / 2) {
    const int top = tile / (job.band * across) * job.band, height = min(job.band, down - top);
    const int within = tile - top * across;
    work((top + within % height) * 256 + blockIdx.x % 2 * 128, within / height);
  }
}

INLINE void produce(Shared& shared, const TensorMap& inputs, const TensorMap& weights, const Job& job) {
  const int half = blockIdx.x % 2;
  u32 count = 0;
  each_tile(job, [&](int row, int tile) {
    // SwiGLU pairs each column of the first half of the product with its twin in the second.
    const int column = FINISH == SWIGLU ? tile * 128 + half * (job.columns / 2) : tile * 256 + half * 128;
    _Pragma("unroll 1") for (int inner = 0; inner < job.inner; inner += SLICE, ++count) {
      const u32 slot = count % SLOTS, full = offset_of(shared.full + slot);
      barrier_wait(offset_of(shared.empty + slot), count / SLOTS % 2 ^ 1);
      barrier_expect(full, (128 + 256) * ROW_BYTES);
      copy_box<1>(offset_of(shared.inputs[slot]), inputs, inner, row, full);
      copy_box<2>(offset_of(shared.weights[slot]) + half * 128 * ROW_BYTES, weights, inner, column, full);
    }
  });
}

#define LAST_64 \
  "%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79,%80,%81,%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95," \
  "%96,%97,%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111,%112,%113,%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127"
#define MMA_256(kind, c, flags) \
  asm volatile("{ .reg .pred add; setp.ne.b32 add, %130, 0;\n" \
               "wgmma.mma_async.sync.aligned.m64n256" kind " {" FIRST_32 "," NEXT_32 "," LAST_64 "}, %128, %129, add" flags "; }" \
               : D32(c, 0), D32(c, 32), D32(c, 64), D32(c, 96) : "l"(a), "l"(b), "r"(add))

// D (64 x 256) = A (64 x 32 bytes) B [+ D], with both operands in shared memory.
INLINE void mma(float (&d)[128], u64 a, u64 b, int add) { MMA_256("k16.f32.f16.f16", "+f", ", 1, 1, 0, 0"); }
INLINE void mma(int (&d)[128], u64 a, u64 b, int add) { MMA_256("k32.s32.s8.s8", "+r", ""); }

INLINE void consume(Shared& shared, const TensorMap& out, const Job& job, int warp) {
  const u32 lane = threadIdx.x % 32;
  // In units of 16 bytes, and without the CTA's rank in the cluster.
  const u32 inputs = (offset_of(shared.inputs) % (1 << 18) + warp / 4 * 64 * ROW_BYTES) / 16;
  const u32 weights = offset_of(shared.weights) % (1 << 18) / 16;
  const auto release = [&](u32 count) { barrier_arrive_all<2>(offset_of(shared.empty + count % SLOTS), lane); };
  u32 count = 0;
  each_tile(job, [&](int row, int tile) {
    Finisher finisher(job, out, offset_of(shared.boxes[warp]), row + 16 * warp, tile);
    Sum sums[128];
    _Pragma("unroll 1") for (int inner = 0; inner < job.inner; inner += SLICE, ++count) {
      const u32 slot = count % SLOTS;
      barrier_wait(offset_of(shared.full + slot), count / SLOTS % 2);
      mma_begin();
      UNROLL for (int step = 0; step < 4; ++step)
        mma(sums, describe<128>(inputs + slot * 128 * ROW_BYTES / 16 + 2 * step),
            describe<128>(weights + slot * 256 * ROW_BYTES / 16 + 2 * step), inner + step);
      mma_commit();
      mma_wait<1>();
      if (inner) release(count - 1);
    }
    mma_wait<0>();
    pin(sums);
    release(count - 1);
    finisher(sums);
  });
  asm volatile("cp.async.bulk.wait_group 0;" ::: "memory");
}

extern "C" __global__ void __launch_bounds__(384, 1) __cluster_dims__(2, 1, 1)
product(const __grid_constant__ TensorMap inputs, const __grid_constant__ TensorMap weights,
        const __grid_constant__ TensorMap out, const __grid_constant__ Job job) {
  extern __shared__ __align__(1024) char memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  if (threadIdx.x < SLOTS) {
    barrier_init(offset_of(shared.full + threadIdx.x), 1);
    barrier_init(offset_of(shared.empty + threadIdx.x), 16);  // the consumer warps of both CTAs
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }
  cluster_sync();

  const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
  if (warp < 4) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    if (warp == 0 && elected()) produce(shared, inputs, weights, job);
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    consume(shared, out, job, warp - 4);
  }
  cluster_sync();  // the other CTA may still signal this one's barriers
}
