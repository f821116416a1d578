// Dense and block-sparse attention for Hopper, in bf16 or in INT8 (Q K) and FP8 (P V), for a head size of 128.
//
// A CTA owns one query block of one head. One producer thread copies tiles of K and V into a ring in shared memory.
// Each consumer warpgroup keeps 64 query rows in registers; two take turns, so that one's softmax runs under the
// other's products. Tiles run from last to first, so that only the first can be ragged.
//
// The capital constants that are not defined here are the fields of `Variant` in hopper.py.
#include "hopper_rows.cuh"

constexpr int BLOCK_BYTES = 64 * DIM * BITS / 8;
constexpr int TILE_BYTES = TILE_BLOCKS * BLOCK_BYTES;
constexpr int CTAS_PER_SM = CONSUMERS == 1 ? 2 : 1;

struct Shared {
  char tiles[SLOTS][TILE_BYTES];
#if BITS == 8
  float4 banked[16][128 * CONSUMERS];
  float k_scales[SLOTS][TILE_BLOCKS][4];
#endif
  u64 full[SLOTS], empty[SLOTS];
};
static_assert(sizeof(Shared) <= SHARED_BYTES && SLOTS >= 4 && (BITS == 16 || CLUSTER == 1));

#if BITS == 8
using Source = const char*;  // blocks that are already laid out as the tensor cores read them
#else
using Source = TensorMap;
#endif

// The bytes from one head to the next, and from one block of 64 rows to the next.
struct Steps {
  i64 head;
  int block;
  template <class T>
  INLINE const T* at(const T* first, int of_head, int of_block) const {
    return reinterpret_cast<const T*>(reinterpret_cast<const char*>(first) + of_head * head + i64(of_block) * block);
  }
};

struct Job {
  const char* q;  // bf16 (rows, heads, DIM), like `out`
  char* out;
  const int* counts;      // (heads, query blocks), or null if all are dense
  const short* indices;   // (heads, query blocks, width), ascending
  const float* k_scales;  // 8 bits: (heads, key blocks, 4)
  const float* channels;  // 8 bits: (heads, 3, DIM), K's mean, V's mean and V's scale
  const float* q_scales;  // null, unless `q` is int8 (heads, key blocks, 64, DIM) already
  Steps blocks, scales;   // 8 bits: of K, V and an int8 Q, and of their scales
  int rows, heads, width;
};

INLINE u32 offset_of(const void* shared) { return u32(__cvta_generic_to_shared(shared)); }

// The key blocks that a query block attends to.
struct Keys {
  const short* list;  // null for all
  int count;
  INLINE int tiles() const { return (count + TILE_BLOCKS - 1) / TILE_BLOCKS; }
  INLINE int block(int position) const {  // a last tile with room to spare repeats its block
    position = min(position, count - 1);
    return list ? __ldg(list + position) : position;
  }
};

// A place in the ring, which holds K0, K1, V0, K2, V1, ... in the order of use.
struct Cursor {
  u32 slot = 0, lap = 0;
  INLINE Cursor next() {
    const Cursor now = *this;
    if (++slot == SLOTS) slot = 0, lap ^= 1;
    return now;
  }
};

INLINE void produce(Shared& shared, const Source& k, const Source& v, const Job& job, int head, Keys keys) {
  Cursor cursor;
  const auto copy = [&](const Source& source, bool with_scales, const int (&blocks)[TILE_BLOCKS]) {
    const Cursor at = cursor.next();
    const u32 full = offset_of(shared.full + at.slot), tile = offset_of(shared.tiles[at.slot]);
    barrier_wait(offset_of(shared.empty + at.slot), at.lap ^ 1);
    barrier_expect(full, TILE_BYTES + (BITS == 8 && with_scales ? 16 * TILE_BLOCKS : 0));
    UNROLL for (int b = 0; b < TILE_BLOCKS; ++b) {
      if (b % CLUSTER != blockIdx.x % CLUSTER) continue;
#if BITS == 8
      copy_bytes(tile + b * BLOCK_BYTES, job.blocks.at(source, head, blocks[b]), BLOCK_BYTES, full);
      if (with_scales)
        copy_bytes(offset_of(shared.k_scales[at.slot][b]), job.scales.at(job.k_scales, head, blocks[b]), 16, full);
#else
      UNROLL for (int panel = 0; panel < 2; ++panel)
        copy_box<CLUSTER>(tile + (panel * TILE_BLOCKS + b) * 8192, source, head * DIM + panel * 64, blocks[b] * 64, full);
#endif
    }
  };
  int blocks[TILE_BLOCKS], before[TILE_BLOCKS];
  int tile = keys.tiles() - 1;
  UNROLL for (int b = 0; b < TILE_BLOCKS; ++b) blocks[b] = keys.block(tile * TILE_BLOCKS + b);
  copy(k, true, blocks);
  _Pragma("unroll 1") while (tile--) {
    UNROLL for (int b = 0; b < TILE_BLOCKS; ++b) before[b] = blocks[b], blocks[b] = keys.block(tile * TILE_BLOCKS + b);
    copy(k, true, blocks);
    copy(v, false, before);
  }
  copy(v, false, blocks);
}

// The FP8 tensor cores cut their running sum to some 13 bits, too few for 100,000 keys.
// So it is moved into an fp32 bank in shared memory every BANK_TILES tiles.
constexpr int BANK_TILES = 4096 / (64 * TILE_BLOCKS);

#if BITS == 8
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
#endif

INLINE void consume(Shared& shared, const Job& job, int head, Keys keys, int consumer) {
  const int lane = threadIdx.x % 32;
  const int first_row = (blockIdx.x * CONSUMERS + consumer) * 64 + threadIdx.x % 128 / 32 * 16 + lane / 4;
  const auto place = [&](int row) { return (i64(min(first_row + 8 * row, job.rows - 1)) * job.heads + head) * DIM * 2; };
  Rows rows;
  rows.quad_lane = lane % 4;
  if (BITS == 8 && job.q_scales) {
    UNROLL for (int row = 0; row < 2; ++row) {
      const int at = min(first_row + 8 * row, job.rows - 1);
      const float scale = __ldg(job.scales.at(job.q_scales, head, at / 64) + at % 64);
      rows.load_rounded_query(row, job.blocks.at(job.q, head, at / 64) + at % 64 * DIM, scale);
    }
  } else {
    UNROLL for (int row = 0; row < 2; ++row) rows.load_query(row, job.q + place(row));
  }
  const int ragged = (keys.count - 1) % TILE_BLOCKS * 64 + min(64, job.rows - 64 * keys.block(keys.count - 1));

  Cursor cursor;
  const u32 tiles_16 = offset_of(shared.tiles) % (1 << 18) / 16;  // without the CTA's rank in the cluster
  const auto acquire = [&] {
    const Cursor at = cursor.next();
    barrier_wait(offset_of(shared.full + at.slot), at.lap);
    return at.slot;
  };
  const auto release = [&](u32 slot) { barrier_arrive_all<CLUSTER>(offset_of(shared.empty + slot), lane); };
  const auto tile_16 = [&](u32 slot) { return tiles_16 + slot * (TILE_BYTES / 16); };
  const auto load_scales = [&](u32 slot) {
    UNROLL for (int b = 0; b < TILE_BLOCKS; ++b)
      UNROLL for (int row = 0; row < 2; ++row) {
        rows.scale[b][row] = rows.q_scale[row];
#if BITS == 8
        rows.scale[b][row] *= shared.k_scales[slot][b][rows.quad_lane];
#endif
      }
  };
  const auto wait_turn = [&] {
    if constexpr (CONSUMERS == 2) asm volatile("bar.sync %0, 256;" ::"r"(1 + consumer) : "memory");
  };
  const auto pass_turn = [&] {
    if constexpr (CONSUMERS == 2) asm volatile("bar.arrive %0, 256;" ::"r"(2 - consumer) : "memory");
  };
#if BITS == 8
  Bank bank{shared.banked[0] + threadIdx.x - 128};
  bank.deposit(rows);
#endif

  if (consumer == 1) pass_turn();
  u32 k_slot = acquire();
  rows.start_scores(tile_16(k_slot));
  load_scales(k_slot);
  mma_wait<0>(), pin(rows.scores);
  rows.weigh_safely(ragged);
  rows.shrink_weights();
  rows.pack();
  u32 next_slot = acquire();

  _Pragma("unroll 1") for (int left = keys.tiles() - 1; left > 0;) {
    // What is rare stays outside this loop, so that it runs straight through.
    bool too_large;
    _Pragma("unroll 1") do {
      if (TURN_FROM_SCORES) wait_turn();
      rows.start_scores(tile_16(next_slot));
      const u32 v_slot = acquire();
      rows.start_values(tile_16(v_slot));
      release(k_slot);
      k_slot = next_slot;
      load_scales(k_slot);
      UNROLL for (int row = 0; row < 2; ++row) rows.sum[row] += rows.tile_sum[row];
      if (SPLIT == 0) next_slot = acquire();
      if (!TURN_FROM_SCORES) wait_turn();
      mma_wait<1>(), pin(rows.scores);
      rows.weigh<0, SPLIT>();
      if (SPLIT > 0) {
        // This wait is a loop, which keeps the assembler from hoisting the wait for P V above those weights.
        pin(rows.tile_sum);
        next_slot = acquire();
      }
      pass_turn();
      mma_wait<0>(), pin(rows.out), pin(rows.packed);
      release(v_slot);
      rows.weigh<SPLIT, SCORES>();
      rows.pack();
      pin(rows.packed);
      too_large = rows.warp_passes(CEILING);
    } while (((BITS == 8 ? --left & (BANK_TILES - 1) : --left) != 0) & !too_large);
    if (too_large) {
      if (rows.warp_passes(OVERFLOWED)) {
        rows.redo_scores(shared.tiles[k_slot]);
        rows.weigh_safely(64 * TILE_BLOCKS);
      }
      rows.shrink_weights();
      rows.pack();
    }
#if BITS == 8
    if (left > 0 && left % BANK_TILES == 0) bank.withdraw(rows), bank.deposit(rows);
#endif
  }
  rows.start_values(tile_16(next_slot));
  mma_wait<0>(), pin(rows.out);

  float inverse[2];
  UNROLL for (int row = 0; row < 2; ++row) inverse[row] = __fdividef(1.f, quad_sum(rows.sum[row] + rows.tile_sum[row]));
#if BITS == 8
  bank.withdraw(rows);
  const float2* v_mean = reinterpret_cast<const float2*>(job.channels + (head * 3 + 1) * DIM) + rows.quad_lane;
  UNROLL for (int i = 0; i < 64; i += 2) {
    const float2 mean = __ldg(v_mean + i / 4 * 4), scale = __ldg(v_mean + DIM / 2 + i / 4 * 4);
    rows.out[i] = fmaf(rows.out[i] * inverse[i / 2 % 2], scale.x, mean.x);
    rows.out[i + 1] = fmaf(rows.out[i + 1] * inverse[i / 2 % 2], scale.y, mean.y);
  }
#else
  UNROLL for (int i = 0; i < 64; ++i) rows.out[i] *= inverse[i / 2 % 2];
#endif
  UNROLL for (int row = 0; row < 2; ++row) rows.store(row, job.out + place(row), first_row + 8 * row < job.rows);
}

extern "C" __global__ void __launch_bounds__(128 * (1 + CONSUMERS), CTAS_PER_SM)
#if CLUSTER > 1
__cluster_dims__(CLUSTER, 1, 1)
#endif
attend(const __grid_constant__ Source k, const __grid_constant__ Source v, const __grid_constant__ Job job) {
  extern __shared__ __align__(1024) char memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);

  int head = blockIdx.y;
  Keys keys{nullptr, (job.rows + 63) / 64};
  if (CLUSTER == 1 && job.counts) {
    // The grid has one head too many. Dense query blocks take longest, so they run a head ahead and leave no tail.
    head -= job.counts[blockIdx.x] < keys.count;
    if (head < 0 || head == job.heads) return;
    const i64 at = i64(head) * gridDim.x + blockIdx.x;
    const int count = __shfl_sync(~0u, job.counts[at], 0);
    if (count < keys.count) keys = {job.indices + at * job.width, count};
  }

  if (threadIdx.x < SLOTS) {
    barrier_init(offset_of(shared.full + threadIdx.x), 1);
    barrier_init(offset_of(shared.empty + threadIdx.x), 4 * CONSUMERS * CLUSTER);
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }
  if constexpr (CLUSTER > 1) cluster_sync();
  else __syncthreads();

  const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0), warpgroup = warp / 4;
  if (warpgroup == 0) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(CONSUMERS == 1 ? 32 : 40));
    if (warp == 0 && elected()) produce(shared, k, v, job, head, keys);
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(CONSUMERS == 1 ? 224 : 232));
    consume(shared, job, head, keys, warpgroup - 1);
  }
  if constexpr (CLUSTER > 1) cluster_sync();  // the others may still signal this CTA's barriers
}
