// Pooling of (n, SIDE, count) columns: a block to a set of vectors.

#include "epn/_cuda/pooling.cuh"

struct Columns {
  const Array<const REAL>&columns, &weights;
  Index item;
  double equal_weight, divisor;
  int count;

  STEP double weight(int t) const { return weights.data ? weights(item, 0, t) : equal_weight; }
  STEP double operator()(int t, int i) const { return columns(item, i, t) / divisor; }
};

// Without (n, 1, count) `weights` each vector has the `equal_weight`. Unless they are absent, the
// columns are yet to be divided by their `divisors`, and the results take on their `scales`.
KERNEL pooled(Array<const REAL> columns, Array<const REAL> weights, double equal_weight,
              Array<const REAL> divisors, Array<const REAL> scales, double gamma, double ridge,
              Index weighted, Array<REAL> packed) {
  Pool& pool = shared<Pool>();
  list_pairs(pool);
  EACH_BLOCK(item, columns.shape[0]) {
    const double divisor = divisors.data ? divisors(item) : 1;
    const Columns vectors = {columns, weights, item, equal_weight, divisor, int(columns.shape[2])};
    // The scale's power comes in two finite halves, so that zeros stay zero where it overflows.
    const double scale = scales.data ? scales(item) : 1;
    const double power = pow(scale, ORDER * gamma / 2), half = power > 1.79e308 ? 1.79e308 : power;
    pool_vectors(pool, vectors, {gamma, ridge, weighted}, [&](int place, double entry) {
      packed(item, place) = REAL(entry * half * half);
    });
  }
}
