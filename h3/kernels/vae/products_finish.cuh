// What a warp does with its 16 x 256 sums of a product, before they leave its registers.
//
// The columns come in 32 groups of 8. Of each group, a thread has two neighbouring columns in two rows, 8 apart.
#pragma once
#include "../attention/hopper_ptx.cuh"

constexpr int ROTATE = 0, SWIGLU = 1, ADD = 2;  // the values of FINISH
constexpr int BOX_BYTES = 16 * 128;  // results leave through shared memory, 128 bytes of each row at a time

#if BITS == 8
using Sum = int;
#else
using Sum = float;
#endif

struct Job {
  const float *bias, *row_scales, *column_scales;  // the scales are for INT8
  const float* stream;                             // ADD: the output, to prefetch
  const float* gate;                               // ADD: (columns,)
  const float *cos, *sin;                          // ROTATE: (period, 64), as `Rope` has them
  int rows, columns, inner, band, period;
  float eps;
};

struct Finisher {
  const Job& job;
  const TensorMap& out;
  const u32 boxes, lane = threadIdx.x % 32;
  const int row, tile;
  float row_scales[2];
  float2 cos[2][3], sin[2][3];  // by row and group. Groups 0 to 2 of a head turn with groups 3 to 5

  // Runs before the product, which hides these loads.
  INLINE Finisher(const Job& job, const TensorMap& out, u32 boxes, int row, int tile)
      : job(job), out(out), boxes(boxes), row(row), tile(tile) {
    if (lane < 8) {
      prefetch(job.bias + column(4 * lane));
      if (BITS == 8) prefetch(job.column_scales + column(4 * lane));
      if (FINISH == ADD) prefetch(job.gate + column(4 * lane));
    }
    if (FINISH == ADD && lane < 16 && row + lane < job.rows)
      asm volatile("cp.async.bulk.prefetch.L2.global [%0], 1024;" ::"l"(job.stream + i64(row + lane) * job.columns + 256 * tile));
    UNROLL for (int r = 0; r < 2; ++r) {
      const int own = min(row + int(lane) / 4 + 8 * r, job.rows - 1);
      if (BITS == 8) row_scales[r] = __ldg(job.row_scales + own);
      if (FINISH == ROTATE) UNROLL for (int g = 0; g < 3; ++g) {
        const int at = own % job.period * 64 + 8 * (g + 3);  // where the sine is not negated
        cos[r][g] = pair(job.cos + at), sin[r][g] = pair(job.sin + at);
      }
    }
  }

  INLINE void operator()(const Sum (&sums)[128]) const {
    float x[8][4];  // 8 groups, which are one head
    if constexpr (FINISH == ADD) {
      UNROLL for (int box = 0; box < 8; ++box) {
        UNROLL for (int g = 0; g < 4; ++g) {
          affine(sums, 4 * box + g, x[g]);
          const float2 gate = pair(job.gate + column(4 * box + g));
          UNROLL for (int i = 0; i < 4; ++i) x[g][i] *= i % 2 ? gate.y : gate.x;
        }
        add_box(x, box);
      }
    } else if constexpr (FINISH == SWIGLU) {
      UNROLL for (int box = 0; box < 2; ++box) {
        UNROLL for (int g = 0; g < 8; ++g) {
          float gate[4];
          affine(sums, 8 * box + g, x[g]), affine(sums, 16 + 8 * box + g, gate);
          UNROLL for (int i = 0; i < 4; ++i) x[g][i] *= gate[i] * reciprocal(1.f + exp2_fast(-1.44269504f * gate[i]));
        }
        store_box(x, box, tile * 128);
      }
    } else {
      UNROLL for (int box = 0; box < 4; ++box) {
        UNROLL for (int g = 0; g < 8; ++g) affine(sums, 8 * box + g, x[g]);
        if (3 * (tile * 256 + box * 64) < 2 * job.columns) normalise_and_rotate(x);  // Q and K, not V
        store_box(x, box, tile * 256);
      }
    }
  }

  INLINE int column(int group) const {
    return FINISH == SWIGLU ? tile * 128 + group % 16 * 8 + group / 16 * (job.columns / 2) : tile * 256 + group * 8;
  }

  INLINE float2 pair(const float* group) const { return __ldg(reinterpret_cast<const float2*>(group) + lane % 4); }

  INLINE static void prefetch(const float* line) { asm volatile("prefetch.global.L1 [%0];" ::"l"(line)); }

  INLINE static float reciprocal(float x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
  }

  // One group of the linear layer's output.
  INLINE void affine(const Sum (&sums)[128], int group, float (&x)[4]) const {
    const float2 bias = pair(job.bias + column(group));
    UNROLL for (int i = 0; i < 4; ++i) x[i] = sums[4 * group + i];
    if constexpr (BITS == 8) {
      const float2 scale = pair(job.column_scales + column(group));
      UNROLL for (int i = 0; i < 4; ++i) x[i] = x[i] * row_scales[i / 2] * (i % 2 ? scale.y : scale.x);
    }
    UNROLL for (int i = 0; i < 4; ++i) x[i] += i % 2 ? bias.y : bias.x;
  }

  INLINE void normalise_and_rotate(float (&x)[8][4]) const {
    UNROLL for (int r = 0; r < 2; ++r) {
      float squares = 0;
      UNROLL for (int g = 0; g < 8; ++g) UNROLL for (int i = 2 * r; i < 2 * r + 2; ++i) squares += x[g][i] * x[g][i];
      const float inverse = rsqrtf(quad_sum(squares) / 64 + job.eps);
      UNROLL for (int i = 2 * r; i < 2 * r + 2; ++i) {
        UNROLL for (int g = 0; g < 8; ++g) x[g][i] *= inverse;
        UNROLL for (int g = 0; g < 3; ++g) {
          const float c = i % 2 ? cos[r][g].y : cos[r][g].x, s = i % 2 ? sin[r][g].y : sin[r][g].x;
          const float first = x[g][i], second = x[g + 3][i];
          x[g][i] = first * c - second * s, x[g + 3][i] = second * c + first * s;
        }
      }
    }
  }

  // The warp has two boxes. This waits until the copy engine has read the older one.
  INLINE u32 free_box(int box) const {
    asm volatile("cp.async.bulk.wait_group.read 1;" ::: "memory");
    __syncwarp();
    return boxes + box % 2 * BOX_BYTES;
  }

  // Where the copy engine wants the `piece`th 16 bytes of a row.
  INLINE static u32 swizzled(u32 line, u32 piece) { return line * 128 + (piece ^ line % 8) * 16; }

  INLINE void send(u32 box, int first) const {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    __syncwarp();
    if (lane) return;
#if FINISH == 2  // ADD
    asm volatile("cp.reduce.async.bulk.tensor.2d.global.shared::cta.add.bulk_group [%0, {%1, %2}], [%3];"
#else
    asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];"
#endif
                 ::"l"(&out), "r"(first), "r"(row), "r"(box) : "memory");
    asm volatile("cp.async.bulk.commit_group;" ::: "memory");
  }

  INLINE static int halves(const float* x) {
    int packed;
    asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(packed) : "f"(x[0]), "f"(x[1]));
    return packed;
  }

  INLINE void store_box(const float (&x)[8][4], int box, int first) const {
    const u32 at = free_box(box);
    UNROLL for (int g = 0; g < 8; g += 2)
      asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
                   ::"r"(at + swizzled(lane % 16, g + lane / 16)),
                   "r"(halves(x[g])), "r"(halves(x[g] + 2)), "r"(halves(x[g + 1])), "r"(halves(x[g + 1] + 2)) : "memory");
    send(at, first + 64 * box);
  }

  // Each element has one addend in a launch, so the result does not depend on timing.
  INLINE void add_box(const float (&x)[8][4], int box) const {
    const u32 at = free_box(box);
    UNROLL for (int g = 0; g < 4; ++g) UNROLL for (int r = 0; r < 2; ++r)
      asm volatile("st.shared.v2.f32 [%0], {%1, %2};"
                   ::"r"(at + swizzled(lane / 4 + 8 * r, 2 * g + lane % 4 / 2) + lane % 2 * 8),
                   "f"(x[g][2 * r]), "f"(x[g][2 * r + 1]) : "memory");
    send(at, tile * 256 + 32 * box);
  }
};
