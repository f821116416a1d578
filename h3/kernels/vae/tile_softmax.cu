// Attention inside the video decoder's tiles on Hopper: float16, with heads of 64 channels.
//
// The decoder RMS-normalises Q and K and has no gain for them, so every logit lies within -8 and 8. Its exponential is
// then a normal float16, and softmax needs no running maximum and no rescaling.
//
// A CTA loops over items, each a block of queries of one head of one tile. One producer thread copies K and V into a
// ring in shared memory, from the last keys to the first, so that only an item's first step is ragged. Each consumer
// warpgroup keeps 64 queries in registers. CONSUMERS, KEYS, SLOTS and SHARED_BYTES come from hopper_tile_attention.py.
#include "../attention/hopper_ptx.cuh"

constexpr int DIM = 64, PART_BYTES = KEYS * DIM * 2;

struct Shared {
  char slots[SLOTS][2 * PART_BYTES];  // K, then V
  u64 full[SLOTS], empty[SLOTS];
};
static_assert(sizeof(Shared) <= SHARED_BYTES && KEYS == 96);

struct Job {
  const u32* qkv;  // pairs of float16: (tiles * rows, 3, heads, DIM)
  u32* out;        // (tiles * rows, heads, DIM)
  int tiles, rows, heads;
  INLINE int blocks() const { return (rows + 64 * CONSUMERS - 1) / (64 * CONSUMERS); }
  INLINE int items() const { return tiles * heads * blocks(); }
  INLINE int steps() const { return (rows + KEYS - 1) / KEYS; }
  INLINE int head(int item) const { return item / blocks() % heads; }
  INLINE int first_row(int item) const { return item / blocks() / heads * rows; }  // of its tile
};

INLINE u32 offset_of(const void* shared) { return u32(__cvta_generic_to_shared(shared)); }

INLINE void produce(Shared& shared, const TensorMap& qkv, const Job& job) {
  u32 count = 0;
  _Pragma("unroll 1") for (int item = blockIdx.x; item < job.items(); item += gridDim.x) {
    const int head = job.head(item), first = job.first_row(item);
    _Pragma("unroll 1") for (int step = job.steps(); step--; ++count) {
      const u32 slot = offset_of(shared.slots[count % SLOTS]), full = offset_of(shared.full + count % SLOTS);
      barrier_wait(offset_of(shared.empty + count % SLOTS), count / SLOTS % 2 ^ 1);
      barrier_expect(full, 2 * PART_BYTES);
      copy_box<1>(slot, qkv, (job.heads + head) * DIM, first + step * KEYS, full);
      copy_box<1>(slot + PART_BYTES, qkv, (2 * job.heads + head) * DIM, first + step * KEYS, full);
    }
  }
}

#define MMA_96(c, add) \
  asm volatile("wgmma.mma_async.sync.aligned.m64n96k16.f32.f16.f16 {" FIRST_32 \
               ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47}, {%48,%49,%50,%51}, %52, " add ", 1, 1, 0;" \
               : D32(c, 0), D8(c, 32), D8(c, 40) : A_AND_B)

INLINE int pack_halves(float a, float b) {
  int packed;
  asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(packed) : "f"(a), "f"(b));
  return packed;
}

// A warpgroup's 64 queries. A thread has two rows, 8 apart, and in each two neighbouring columns of every 8.
struct Queries {
  int q[16], weights[KEYS / 4];
  float scores[KEYS / 2], out[32], totals[2];

  // Q is scaled, so that the scores are logarithms to base 2.
  INLINE void scale() {
    UNROLL for (int i = 0; i < 16; ++i) {
      float a, b;
      asm("{ .reg .b16 a, b; mov.b32 {a, b}, %2; cvt.f32.f16 %0, a; cvt.f32.f16 %1, b; }" : "=f"(a), "=f"(b) : "r"(q[i]));
      q[i] = pack_halves(a * (1.44269504f / 8), b * (1.44269504f / 8));
    }
  }

  INLINE void start_scores(u32 slot_16) {
    float (&d)[KEYS / 2] = scores;
    mma_begin();
    UNROLL for (int k = 0; k < 4; ++k) {
      const int* a = q + 4 * k;
      const u64 b = describe<128>(slot_16 + 2 * k);
      if (k) MMA_96("+f", "1");
      else MMA_96("=f", "0");
    }
    mma_commit();
  }

  INLINE void start_values(u32 slot_16) {
    float (&d)[32] = out;
    mma_begin();
    UNROLL for (int k = 0; k < KEYS / 16; ++k) {
      const int* a = weights + 4 * k;
      const u64 b = describe<128>(slot_16 + (PART_BYTES + k * 16 * 128) / 16);
      MMA_64("k16.f32.f16.f16", "+f", "1, 1, 1, 1");
    }
    mma_commit();
  }

  // Only the first `keys` count. The rest are the next tile's.
  INLINE void exponentiate(int keys) {
    pin(scores);
    UNROLL for (int i = 0; i < KEYS / 2; ++i) {
      scores[i] = exp2_fast(scores[i]);
      if (keys < KEYS && i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2 >= keys) scores[i] = 0;
      totals[i / 2 % 2] += scores[i];
    }
    pin(scores);
  }

  INLINE void round_weights() {
    UNROLL for (int i = 0; i < KEYS / 4; ++i) weights[i] = pack_halves(scores[2 * i], scores[2 * i + 1]);
    pin(weights);
  }
};

INLINE void consume(Shared& shared, const Job& job, int warp) {
  const u32 lane = threadIdx.x % 32, slots_16 = offset_of(shared.slots) / 16;
  const auto acquire = [&](u32 count) { barrier_wait(offset_of(shared.full + count % SLOTS), count / SLOTS % 2); };
  const auto release = [&](u32 count) { barrier_arrive_all<1>(offset_of(shared.empty + count % SLOTS), lane); };
  const auto slot_16 = [&](u32 count) { return slots_16 + count % SLOTS * (2 * PART_BYTES / 16); };
  const auto top = [&](int item) { return item % job.blocks() * 64 * CONSUMERS + 16 * warp; };  // this warp's first row
  Queries queries;
  const auto load = [&](int item) {
    UNROLL for (int r = 0; r < 2; ++r) {
      const i64 row = job.first_row(item) + min(top(item) + int(lane) / 4 + 8 * r, job.rows - 1);
      const u32* from = job.qkv + (row * 3 * job.heads + job.head(item)) * (DIM / 2) + lane % 4;
      UNROLL for (int group = 0; group < 8; ++group) queries.q[2 * group + r] = __ldg(from + 4 * group);
    }
  };

  const int items = job.items(), steps = job.steps();
  load(min(blockIdx.x, items - 1));
  u32 count = 0;
  _Pragma("unroll 1") for (int item = blockIdx.x; item < items; item += gridDim.x) {
    const int next = min(item + gridDim.x, items - 1);
    if (top(item) / 64 * 64 >= job.rows) {  // no query is left for this warpgroup
      load(next);
      _Pragma("unroll 1") for (int step = 0; step < steps; ++step, ++count) acquire(count), release(count);
      continue;
    }
    queries.scale();
    UNROLL for (int i = 0; i < 32; ++i) queries.out[i] = 0;
    queries.totals[0] = queries.totals[1] = 0;
    pin(queries.q), pin(queries.out);
    acquire(count);
    queries.start_scores(slot_16(count));
    mma_wait<0>();
    queries.exponentiate(job.rows - (steps - 1) * KEYS);
    queries.round_weights();
    _Pragma("unroll 1") for (int step = 1; step < steps; ++step, ++count) {
      acquire(count + 1);
      queries.start_scores(slot_16(count + 1));
      queries.start_values(slot_16(count));
      mma_wait<1>();
      queries.exponentiate(KEYS);
      mma_wait<0>();
      release(count);
      queries.round_weights();
    }
    load(next);
    queries.start_values(slot_16(count));
    mma_wait<0>();
    pin(queries.out);
    release(count++);

    UNROLL for (int r = 0; r < 2; ++r) {
      const float inverse = __fdividef(1.f, quad_sum(queries.totals[r]));
      const int row = top(item) + lane / 4 + 8 * r;
      u32* to = job.out + (i64(job.first_row(item) + row) * job.heads + job.head(item)) * (DIM / 2) + lane % 4;
      if (row < job.rows) UNROLL for (int group = 0; group < 8; ++group)
        to[4 * group] = pack_halves(queries.out[4 * group + 2 * r] * inverse, queries.out[4 * group + 2 * r + 1] * inverse);
    }
  }
}

extern "C" __global__ void __launch_bounds__(128 * (1 + CONSUMERS), 1)
attend(const __grid_constant__ TensorMap qkv, const __grid_constant__ Job job) {
  extern __shared__ __align__(1024) char memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  if (threadIdx.x < SLOTS) {
    barrier_init(offset_of(shared.full + threadIdx.x), 1);
    barrier_init(offset_of(shared.empty + threadIdx.x), 4 * CONSUMERS);
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }
  __syncthreads();

  const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
  if (warp < 4) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 32;");
    if (warp == 0 && elected()) produce(shared, qkv, job);
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 160;");
    consume(shared, job, warp - 4);
  }
}
