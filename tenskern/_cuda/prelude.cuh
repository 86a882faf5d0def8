// What every kernel starts with. The kernels use no warp intrinsics and no atomics, and each sum
// is one thread's, so a result has the same bits for any number and order of threads.

typedef long long Index;

// A view of up to four axes, with strides in entries. An absent array has no data.
template <class T>
struct Array {
  T* data;
  Index shape[4];
  Index strides[4];

  __device__ T& operator()(Index i, Index j = 0, Index k = 0, Index l = 0) const {
    return data[i * strides[0] + j * strides[1] + k * strides[2] + l * strides[3]];
  }
};

// A thread may have at least 96 registers where a block shares its work, and 255 where it is alone.
// Left to itself, the compiler spills a few to make room for one more block.
#define BLOCKS_AT_ONCE (SHARED_BYTES == 0 ? 1 : THREADS < 64 ? 16 : 640 / THREADS)
#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_AT_ONCE)
#define STEP __device__ __forceinline__
#define UNROLLED _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")

// Loops that the threads of a block share, that the blocks share, and that all threads share.
#define EACH(i, count) for (int i = threadIdx.x; i < (count); i += blockDim.x)
#define EACH_BLOCK(item, count) for (Index item = blockIdx.x; item < (count); item += gridDim.x)
#define EACH_THREAD(item, count)                                                  \
  for (Index item = Index(blockIdx.x) * blockDim.x + threadIdx.x; item < (count); \
       item += Index(gridDim.x) * blockDim.x)

extern __shared__ double shared_memory[];

template <class Layout>
STEP Layout& shared() {
  static_assert(sizeof(Layout) <= SHARED_BYTES, "the launch must ask for more shared memory");
  return *reinterpret_cast<Layout*>(shared_memory);
}

template <class Real>
STEP constexpr Real epsilon() {
  return Real(sizeof(Real) == 8 ? 0x1p-52 : 0x1p-23);
}

template <class Real>
STEP Real not_a_number() {
  return Real(nan(""));
}

template <class Real>
STEP bool is_finite(Real x) {
  return x - x == 0;
}

// The larger of the two, or NaN if either is.
template <class Real>
STEP Real larger(Real a, Real b) {
  return b > a || b != b ? b : a;
}
