// The fused 8-bit product for Hopper: out = (x weight^T) * scales + low up^T, or SwiGLU of that.
//
// Each CTA stays on its multiprocessor and makes one tile of 128 rows x 256 outputs after another. A producer thread
// copies slices 128 bytes deep into a ring in shared memory, and two consumer warpgroups multiply 64 rows each. A LoRA's
// bf16 factors pass through the same ring after the layer's own, so they cost their arithmetic and nothing more.
// The two CTAs of a cluster have the same outputs: each copies half of the weight's slice, for both.
//
// INT8 (0 or 1), BAND and SHARED_BYTES come from hopper_product.py.
#include "hopper_product_ptx.cuh"

constexpr int SLOTS = 4, HALF_BYTES = 128 * 128;  // 128 rows of a slice

struct Shared {
  char slices[SLOTS][3][HALF_BYTES];  // x, then the weight's two halves
  char staged[8][2][16 * 128];        // for each consumer warp, two boxes of 16 rows x 64 bf16 on their way out
  float2 scales[2][128];              // for each consumer, those of the tile's outputs
  u64 full[SLOTS], empty[SLOTS];
};
static_assert(sizeof(Shared) <= SHARED_BYTES);

struct Maps {
  const TensorMap &x, &weight, &low, &up, &out;
};

struct Job {
  const float* x_scales;
  const float* weight_scales;
  const u32* gates;  // bf16 (slots, outputs), in pairs. If not null, the result times its row's gate is added to `out`
  const int* slots;  // (rows,)
  int rows, outputs, steps;  // `steps` are slices of x
  int gated;
  int first_ranks[3], lora_steps;  // see LoraTerm.ranks
};

INLINE u32 offset_of(const void* shared) { return u32(__cvta_generic_to_shared(shared)); }

// This CTA's tiles, in order. BAND clusters' rows go across the weight together, so that both stay in the L2 cache.
struct Tiles {
  const Job& job;
  int next = blockIdx.x / 2;
  int top, across;

  INLINE bool advance() {
    const int high = (job.rows + 255) / 256, wide = (job.outputs + 255) / 256;
    if (next >= high * wide) return false;
    const int band = next / (BAND * wide), place = next % (BAND * wide), height = min(high - band * BAND, BAND);
    top = (band * BAND + place % height) * 256 + blockIdx.x % 2 * 128, across = place / height;
    next += gridDim.x / 2;
    return true;
  }

  // The first output of either half. A gated tile has 128 values and then their gates.
  INLINE int first_output(int half) const {
    return job.gated ? across * 128 + half * (job.outputs / 2) : across * 256 + half * 128;
  }
};

struct Cursor {
  u32 slot = 0, lap = 0;
  INLINE Cursor next() {
    const Cursor now = *this;
    if (++slot == SLOTS) slot = 0, lap ^= 1;
    return now;
  }
};

INLINE void produce(Shared& shared, const Maps& maps, const Job& job) {
  Cursor cursor;
  const int half = blockIdx.x % 2;
  for (Tiles tiles{job}; tiles.advance();) {
    const auto copy = [&](const TensorMap& left, const TensorMap& right, int column) {  // a map's columns have 2 bytes
      const Cursor at = cursor.next();
      const u32 full = offset_of(shared.full + at.slot), slice = offset_of(shared.slices[at.slot]);
      barrier_wait(offset_of(shared.empty + at.slot), at.lap ^ 1);
      barrier_expect(full, 3 * HALF_BYTES);
      copy_box<1>(slice, left, column, tiles.top, full);
      copy_box<2>(slice + (1 + half) * HALF_BYTES, right, column, tiles.first_output(half), full);
    };
    const int first_rank = job.first_ranks[3 * 256 * tiles.across / job.outputs];
    _Pragma("unroll 1") for (int step = 0; step < job.steps; ++step) copy(maps.x, maps.weight, 64 * step);
    _Pragma("unroll 1") for (int step = 0; step < job.lora_steps; ++step) copy(maps.low, maps.up, first_rank + 64 * step);
  }
}

// One warpgroup's 64 rows of a tile. A thread has two rows, 8 apart, and of every 8 outputs two neighbours:
// sums[4 * i] and sums[4 * i + 1] in its first row, and the next two in its second.
struct Consumer {
  Shared& shared;
  const int index, thread = threadIdx.x % 128, lane = thread % 32;
  Cursor cursor;
  int sums[128];  // the bits of floats, except while an INT8 product is adding up

  INLINE float at(int i) const { return __int_as_float(sums[i]); }
  INLINE void sync() const { asm volatile("bar.sync %0, 128;" ::"r"(1 + index) : "memory"); }
  INLINE void release(u32 slot) const { barrier_arrive_all<2>(offset_of(shared.empty + slot), lane); }

  // A LoRA's slices add to the sums; the layer's own start afresh.
  template <bool LORA>
  INLINE void multiply(int steps) {
    u32 before = 0;
    int step = 0;
    _Pragma("unroll 1") do {  // a loop that might not run would have the compiler run each product to its end
      const Cursor now = cursor.next();
      const u32 slice = offset_of(shared.slices[now.slot]) % (1 << 18) / 16;
      barrier_wait(offset_of(shared.full + now.slot), now.lap);
      pin(sums), mma_begin();
      UNROLL for (int k = 0; k < 4; ++k) {
        const u64 a = describe<128>(slice + index * 64 * 128 / 16 + 2 * k), b = describe<128>(slice + HALF_BYTES / 16 + 2 * k);
        if constexpr (LORA) mma_bf16(sums, a, b);
        else mma_8_bits(sums, a, b, step | k);
      }
      mma_commit(), mma_wait<1>();
      if (step) release(before);
      before = now.slot;
    } while (++step < steps);
    mma_wait<0>(), pin(sums);
    release(before);
  }

  INLINE void scale(float2 of_rows, float2 of_outputs) {
    sync();  // all have read the last tile's scales
    shared.scales[index][thread] = of_outputs;
    sync();
    UNROLL for (int i = 0; i < 32; ++i) {
      const float2 pair = shared.scales[index][4 * i + lane % 4];
      UNROLL for (int j = 0; j < 4; ++j) {
        const float sum = INT8 ? float(sums[4 * i + j]) : at(4 * i + j);
        sums[4 * i + j] = __float_as_int(sum * (j / 2 ? of_rows.y : of_rows.x) * (j % 2 ? pair.y : pair.x));
      }
    }
  }

  INLINE void gate() {
    UNROLL for (int i = 0; i < 64; ++i) {
      const float gate = at(64 + i);
      sums[i] = __float_as_int(at(i) * gate * inverse_fast(1.f + exp2_fast(-1.44269504f * gate)));
    }
  }

  // `first` and `second` point to the gates of this thread's first two outputs, in either row. Only `pairs` are inside.
  INLINE void weigh(const u32* first, const u32* second, int pairs) {
    UNROLL for (int i = 0; i < 64; ++i) {
      const u32 gates = i / 2 * 4 < pairs ? __ldg((i % 2 ? second : first) + i / 2 * 4) : 0;
      sums[2 * i] = __float_as_int(at(2 * i) * __uint_as_float(gates << 16));
      sums[2 * i + 1] = __float_as_int(at(2 * i + 1) * __uint_as_float(gates & 0xffff0000));
    }
  }

  // Outputs 64 * BOX and on, of this warp's 16 rows. The copy engine leaves out whatever is past the matrix's edges.
  template <int BOX>
  INLINE void store(const TensorMap& out, int top, int left, bool add) {
    const u32 box = offset_of(shared.staged[4 * index + thread / 32][BOX % 2]);
    if (lane == 0) stores_read<1>();
    __syncwarp();
    UNROLL for (int i = 0; i < 4; ++i) {
      int packed[4];
      UNROLL for (int j = 0; j < 4; ++j) packed[j] = pack_bf16(at(32 * BOX + 8 * i + 2 * j), at(32 * BOX + 8 * i + 2 * j + 1));
      store_matrices(box + lane % 16 * 128 + ((2 * i + lane / 16) ^ lane % 8) * 16, packed);  // swizzled
    }
    fence_for_copies();
    __syncwarp();
    if (lane == 0) store_box(out, left + 64 * BOX, top + thread / 32 * 16, box, add);
  }
};

INLINE void consume(Shared& shared, const Maps& maps, const Job& job, int index) {
  Consumer me{shared, index};
  for (Tiles tiles{job}; tiles.advance();) {
    // The scales are asked for now, and arrive while the product runs.
    const int top = tiles.top + 64 * index, row = top + me.thread / 32 * 16 + me.lane / 4;
    const int output = min(tiles.first_output(me.thread / 64) + me.thread % 64 * 2, job.outputs - 2);
    const float2 of_rows{load_early(job.x_scales + min(row, job.rows - 1)), load_early(job.x_scales + min(row + 8, job.rows - 1))};
    const float2 of_outputs{load_early(job.weight_scales + output), load_early(job.weight_scales + output + 1)};
    int slots[2];
    UNROLL for (int i = 0; i < 2; ++i) slots[i] = job.gates ? load_early(job.slots + min(row + 8 * i, job.rows - 1)) : 0;

    me.multiply<false>(job.steps);
    me.scale(of_rows, of_outputs);
    if (job.lora_steps) me.multiply<true>(job.lora_steps);
    if (job.gated) me.gate();
    const int left = tiles.first_output(0);
    if (job.gates) {
      const int pairs = job.outputs / 2, mine = left / 2 + me.lane % 4;
      me.weigh(job.gates + slots[0] * pairs + mine, job.gates + slots[1] * pairs + mine, pairs - mine);
    }
    me.store<0>(maps.out, top, left, job.gates), me.store<1>(maps.out, top, left, job.gates);
    if (!job.gated) me.store<2>(maps.out, top, left, job.gates), me.store<3>(maps.out, top, left, job.gates);
  }
  if (me.lane == 0) stores_read<0>();
}

extern "C" __global__ void __launch_bounds__(384, 1) __cluster_dims__(2, 1, 1)
multiply(const __grid_constant__ TensorMap x, const __grid_constant__ TensorMap weight, const __grid_constant__ TensorMap low,
         const __grid_constant__ TensorMap up, const __grid_constant__ TensorMap out, const __grid_constant__ Job job) {
  extern __shared__ __align__(1024) char memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  if (threadIdx.x < SLOTS) {
    barrier_init(offset_of(shared.full + threadIdx.x), 1);
    barrier_init(offset_of(shared.empty + threadIdx.x), 2 * 8);  // each consumer warp of both CTAs
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }
  cluster_sync();

  const Maps maps{x, weight, low, up, out};
  const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
  if (warp < 4) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    if (warp == 0 && elected()) produce(shared, maps, job);
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    consume(shared, maps, job, warp / 4 - 1);
  }
  cluster_sync();  // the other CTA may still signal this one's barriers
}
