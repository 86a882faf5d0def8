// Lets g++ compile a CUDA kernel's text, from the file "kernel.cu", and run it on the host.
//
// As a library, a block's threads are fibers that take turns from barrier to barrier, in an order
// that the caller chooses. With SANITIZED it is a program, and they are real threads.

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

struct Dimension {
  unsigned x;
};
static Dimension blockIdx, blockDim, gridDim;
#ifdef SANITIZED
static thread_local Dimension threadIdx;
#else
static Dimension threadIdx;
#endif
static int barrier(int line, int vote);

#define __global__
#define __device__
#define __shared__
#define __forceinline__ inline
#define __launch_bounds__(threads, blocks)
#define __syncthreads() void(barrier(__LINE__, 0))
#define __syncthreads_or(vote) barrier(__LINE__, vote)

namespace device {

#define UNARY(name)                                             \
  inline auto name(double x) { return __builtin_##name(x); }    \
  inline auto name(float x) { return __builtin_##name##f(x); }
#define BINARY(name)                                                         \
  inline auto name(double x, double y) { return __builtin_##name(x, y); }    \
  inline auto name(float x, float y) { return __builtin_##name##f(x, y); }
UNARY(cbrt) UNARY(exp) UNARY(fabs) UNARY(ilogb) UNARY(log) UNARY(sqrt)
BINARY(copysign) BINARY(hypot) BINARY(pow)
inline double scalbn(double x, int n) { return __builtin_scalbn(x, n); }
inline float scalbn(float x, int n) { return __builtin_scalbnf(x, n); }
inline double nan(const char*) { return __builtin_nan(""); }

#include "kernel.cu"

double shared_memory[SHARED_BYTES ? (SHARED_BYTES + 7) / 8 : 1];

}  // namespace device

// The kernel's parameters arrive as the addresses of their bytes, as in cuLaunchKernel.
static void** parameters;

template <int... places>
struct Places {};

template <class... Types, int... places>
static void call(void (*kernel)(Types...), Places<places...>) {
  kernel(*static_cast<Types*>(parameters[places])...);
}

template <class... Types>
static void call(void (*kernel)(Types...)) {
  call(kernel, Places<__integer_pack(int(sizeof...(Types)))...>());
}

// A block finds anything in its shared memory. Here it finds NaN.
static void begin_block(unsigned block) {
  blockIdx.x = block;
  memset(device::shared_memory, 0xFF, sizeof device::shared_memory);
}

#ifndef SANITIZED

template <class T>
constexpr int entry_bytes = 0;
template <class T>
constexpr int entry_bytes<device::Array<T>> = sizeof(T);

template <class... Types>
static int describe(void (*)(Types...), int* sizes) {
  ((*sizes++ = sizeof(Types), *sizes++ = entry_bytes<Types>), ...);
  return sizeof...(Types);
}

// Writes each parameter's size and, for an array, that of an entry. Returns how many there are.
extern "C" int signature(int* sizes) { return describe(device::NAME, sizes); }

constexpr int ENDED = -1, STACK_BYTES = 1 << 16;
static ucontext_t scheduler, fibers[THREADS];
static int lines[THREADS], votes, verdict;

static int barrier(int line, int vote) {
  if (blockDim.x == 1) return vote != 0;
  lines[threadIdx.x] = line;
  votes |= vote != 0;
  swapcontext(&fibers[threadIdx.x], &scheduler);
  return verdict;
}

static void run_fiber() {
  call(device::NAME);
  lines[threadIdx.x] = ENDED;
}

// Returns whether every thread met the same barriers.
static bool run_block(const int* order) {
  static char stacks[THREADS][STACK_BYTES];
  for (unsigned thread = 0; thread < blockDim.x; ++thread) {
    getcontext(&fibers[thread]);
    fibers[thread].uc_stack = {stacks[thread], 0, STACK_BYTES};
    fibers[thread].uc_link = &scheduler;
    makecontext(&fibers[thread], run_fiber, 0);
  }
  do {
    votes = 0;
    for (unsigned turn = 0; turn < blockDim.x; ++turn) {
      threadIdx.x = order[turn];
      swapcontext(&scheduler, &fibers[threadIdx.x]);
      if (lines[threadIdx.x] != lines[order[0]]) return false;
    }
    verdict = votes;
  } while (lines[0] != ENDED);
  return true;
}

extern "C" bool launch(unsigned blocks, unsigned threads, const int* order, void** addresses) {
  gridDim.x = blocks, blockDim.x = threads, parameters = addresses;
  for (unsigned block = 0; block < blocks; ++block) {
    begin_block(block);
    if (!run_block(order)) return false;
  }
  return true;
}

#else

// Barriers take turns. With one alone, ThreadSanitizer would order a thread that wakes late after
// whatever the others did on their way to the next barrier, and so miss most races.
static pthread_barrier_t barriers[2];
static int votes[3];
static thread_local unsigned passed;

static int barrier(int, int vote) {
  const unsigned turn = passed++;
  __atomic_store_n(&votes[(turn + 1) % 3], 0, __ATOMIC_RELAXED);
  __atomic_fetch_or(&votes[turn % 3], vote != 0, __ATOMIC_RELAXED);
  pthread_barrier_wait(&barriers[turn % 2]);
  return __atomic_load_n(&votes[turn % 3], __ATOMIC_RELAXED);
}

static void* run_thread(void* number) {
  threadIdx.x = reinterpret_cast<size_t>(number);
  call(device::NAME);
  return nullptr;
}

static char* read_bytes(size_t size) {
  char* bytes = static_cast<char*>(malloc(size));
  if (fread(bytes, 1, size, stdin) != size) abort();
  return bytes;
}

// Takes the number of blocks, and for each parameter its size, the bytes that it points into and
// where. Reads each parameter and those bytes, and writes the bytes out again after the launch.
int main(int count, char** words) {
  constexpr int MOST = 32;
  void* addresses[MOST];
  char* spans[MOST];
  const int given = (count - 2) / 3;
  const auto number = [&](int i, int field) { return atol(words[2 + 3 * i + field]); };
  for (int i = 0; i < given; ++i) {
    addresses[i] = read_bytes(number(i, 0));
    spans[i] = read_bytes(number(i, 1));
    if (number(i, 1)) *static_cast<char**>(addresses[i]) = spans[i] + number(i, 2);
  }
  gridDim.x = atol(words[1]), blockDim.x = THREADS, parameters = addresses;
  for (auto& each : barriers) pthread_barrier_init(&each, nullptr, THREADS);
  for (unsigned block = 0; block < gridDim.x; ++block) {
    pthread_t threads[THREADS];
    begin_block(block);
    memset(votes, 0, sizeof votes);
    for (size_t i = 0; i < THREADS; ++i) pthread_create(threads + i, nullptr, run_thread, (void*)i);
    for (pthread_t thread : threads) pthread_join(thread, nullptr);
  }
  for (int i = 0; i < given; ++i) fwrite(spans[i], 1, number(i, 1), stdout);
}

#endif
