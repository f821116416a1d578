// Dense and block-sparse attention for Hopper, in bf16 or in INT8 (Q K) and FP8 (P V), for a head size of 128.
//
// A CTA owns one query block of one head. One producer thread copies tiles of K and V into two rings in shared memory.
// Each consumer warpgroup keeps 64 query rows in registers; two take turns, so that one's softmax runs under the
// other's products. Tiles run from last to first, so that only the first can be ragged.
//
// The capital constants that are not defined here are the fields of `Variant` in hopper.py.
#if BITS == 8
#include "hopper_8bit.cuh"
#else
#include "hopper_bf16.cuh"
#endif

constexpr int BLOCK_BYTES = 64 * DIM * BITS / 8;
constexpr int ONES_BYTES = BITS == 8 ? 8 * 64 : 0;  // 8 more channels follow each block of an 8-bit V; see Rows
constexpr int TILE_BYTES = TILE_BLOCKS * (BLOCK_BYTES + ONES_BYTES);
constexpr int K_SLOTS = (SLOTS + 1) / 2;  // the rest hold V
constexpr int CTAS_PER_SM = CONSUMERS == 1 ? 2 : 1;

struct Shared {
  char tiles[SLOTS][TILE_BYTES];
#if BITS == 8
  float4 banked[16][128 * CONSUMERS];
  float k_scales[K_SLOTS][TILE_BLOCKS][4];
#endif
  u64 full[SLOTS], empty[SLOTS];
};
static_assert(sizeof(Shared) <= SHARED_BYTES && SLOTS >= 4 && TILE_BYTES % 1024 == 0);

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

// A place in the ring of slots from FIRST to END.
struct Place {
  u32 slot, lap;
};
template <int FIRST, int END>
struct Ring {
  Place place{FIRST, 0};
  INLINE Place next() {
    const Place now = place;
    if (++place.slot == END) place = {FIRST, place.lap ^ 1};
    return now;
  }
};
struct Rings {
  Ring<0, K_SLOTS> k;
  Ring<K_SLOTS, SLOTS> v;
};

// Copies K0, K1, V0, K2, V1, ... in the order of use.
INLINE void produce(Shared& shared, const Source& k, const Source& v, const Job& job, int head, Keys keys) {
  Rings rings;
  const auto copy = [&](const Source& source, bool of_keys, const int (&blocks)[TILE_BLOCKS]) {
    const Place at = of_keys ? rings.k.next() : rings.v.next();
    const u32 full = offset_of(shared.full + at.slot), tile = offset_of(shared.tiles[at.slot]);
    barrier_wait(offset_of(shared.empty + at.slot), at.lap ^ 1);
    barrier_expect(full, TILE_BLOCKS * (BLOCK_BYTES + (BITS == 8 && of_keys ? 16 : 0)));
    UNROLL for (int b = 0; b < TILE_BLOCKS; ++b) {
      if (b % CLUSTER != blockIdx.x % CLUSTER) continue;
#if BITS == 8
      const u32 to = tile + b * (BLOCK_BYTES + (of_keys ? 0 : ONES_BYTES));
      copy_bytes<CLUSTER>(to, job.blocks.at(source, head, blocks[b]), BLOCK_BYTES, full);
      if (of_keys)
        copy_bytes<CLUSTER>(offset_of(shared.k_scales[at.slot][b]), job.scales.at(job.k_scales, head, blocks[b]), 16, full);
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

INLINE void consume(Shared& shared, const Job& job, int head, Keys keys, int consumer) {
  const int lane = threadIdx.x % 32;
  const int first_row = (blockIdx.x * CONSUMERS + consumer) * 64 + threadIdx.x % 128 / 32 * 16 + lane / 4;
  const auto place = [&](int row) { return (i64(min(first_row + 8 * row, job.rows - 1)) * job.heads + head) * DIM * 2; };
  Rows rows;
#if BITS == 8
  if (job.q_scales) {
    UNROLL for (int row = 0; row < 2; ++row) {
      const int at = min(first_row + 8 * row, job.rows - 1);
      const float scale = __ldg(job.scales.at(job.q_scales, head, at / 64) + at % 64);
      rows.load_rounded_query(row, job.blocks.at(job.q, head, at / 64) + at % 64 * DIM, scale);
    }
  } else
#endif
    UNROLL for (int row = 0; row < 2; ++row) rows.load_query(row, job.q + place(row));
  const int ragged = (keys.count - 1) % TILE_BLOCKS * 64 + min(64, job.rows - 64 * keys.block(keys.count - 1));

  Rings rings;
  const u32 tiles_16 = offset_of(shared.tiles) % (1 << 18) / 16;  // without the CTA's rank in the cluster
  const auto acquire = [&](Place at) {
    barrier_wait(offset_of(shared.full + at.slot), at.lap);
    return at.slot;
  };
  const auto release = [&](u32 slot) { barrier_arrive_all<CLUSTER>(offset_of(shared.empty + slot), lane); };
  const auto tile_16 = [&](u32 slot) { return tiles_16 + slot * (TILE_BYTES / 16); };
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
  u32 k_slot = acquire(rings.k.next());
  rows.start_scores(tile_16(k_slot));
#if BITS == 8
  rows.load_scales(shared.k_scales[k_slot]);
#endif
  mma_wait<0>(), pin(rows.scores);
  rows.weigh_first(ragged);
  // The next tile of K, or after the last, the last tile of V.
  const auto acquire_ahead = [&](bool more) {
    const Place of_keys = rings.k.next();
    return acquire(more ? of_keys : rings.v.place);
  };
  u32 next_slot = acquire_ahead(keys.tiles() > 1);

  _Pragma("unroll 1") for (int left = keys.tiles() - 1; left > 0;) {
    // What is rare stays outside this loop, so that it runs straight through.
    bool too_large;
    _Pragma("unroll 1") do {
      if (TURN_AT_PRODUCTS) wait_turn();
      rows.start_scores(tile_16(next_slot));
      const u32 v_slot = acquire(rings.v.next());
      rows.start_values(tile_16(v_slot));
      if (TURN_AT_PRODUCTS) pass_turn();
      release(k_slot);
      k_slot = next_slot;
#if BITS == 8
      rows.load_scales(shared.k_scales[k_slot]);
#else
      rows.count_weights();
#endif
      if (SPLIT == 0) next_slot = acquire_ahead(left > 1);
      if (!TURN_AT_PRODUCTS) wait_turn();
      mma_wait<1>(), pin(rows.scores);
      rows.weigh<0, SPLIT>();
      if (SPLIT > 0) {
        // This wait is a loop, which keeps the assembler from hoisting the wait for P V above those weights.
#if BITS == 8
        UNROLL for (int i = 0; i < SPLIT; ++i) asm volatile("" : "+f"(rows.levels[i])::"memory");
#else
        pin(rows.tile_sum);
#endif
        next_slot = acquire_ahead(left > 1);
      }
      if (!TURN_AT_PRODUCTS) pass_turn();
      mma_wait<0>(), pin(rows.out), pin(rows.packed);
      release(v_slot);
      if (BITS == 8) rows.count_weights();
      rows.weigh<SPLIT, SCORES>();
      rows.pack();
      pin(rows.packed);
      too_large = rows.too_large();
#if BITS == 8
    } while (((--left & (BANK_TILES - 1)) != 0) & !too_large);
    if (too_large) rows.weigh_again(shared.tiles[k_slot]);
    if (left > 0 && left % BANK_TILES == 0) bank.withdraw(rows), bank.deposit(rows);
#else
    } while ((--left != 0) & !too_large);
    if (too_large) rows.weigh_again(shared.tiles[k_slot]);
#endif
  }
  rows.start_values(tile_16(next_slot));
  mma_wait<0>(), pin(rows.out);

#if BITS == 8
  rows.count_weights();
  bank.withdraw(rows);
  rows.normalise(job.channels + (head * 3 + 1) * DIM);
#else
  rows.normalise();
#endif
  UNROLL for (int row = 0; row < 2; ++row) store_row(rows.out, row, job.out + place(row), first_row + 8 * row < job.rows);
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
#if BITS == 8
  if (threadIdx.x < ONES_BYTES / 4) {  // only the even channels are read
    UNROLL for (int block = 0; block < (SLOTS - K_SLOTS) * TILE_BLOCKS; ++block)
      reinterpret_cast<u32*>(shared.tiles[K_SLOTS] + block * (BLOCK_BYTES + ONES_BYTES) + BLOCK_BYTES)[threadIdx.x] =
          threadIdx.x / 16 % 2 ? 0 : 0x38383838;
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  }
#endif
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
