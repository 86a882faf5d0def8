// Moment, normalisation and packing of one set of vectors, by a block, in shared memory.
//
// WHITEN chooses whitening, at ORDER 2 or 3, over tEPN at order 3. The vectors are read a tile at
// a time, once for each pass, from an object that has `count`, `weight(t)` and `operator()(t, i)`.
// The steps and their thresholds are those of _moment_tepn.py, _whiten.py and _linalg/_ties.py.

#include "_linalg/_cuda/jacobi.cuh"

constexpr int TILE = SIDE > 32 ? SIDE : 32;
constexpr int PAIRS = SIDE * (SIDE + 1) / 2, TRIPLES = PAIRS * (SIDE + 2) / 3;
constexpr double EPS = epsilon<double>(), ROOT_EPS = 0x1p-26;

struct Pool {
  Eigen<double> eigen;
  double simplex[ORDER == 3 ? TRIPLES : 1];
  double tile[TILE][PITCH];
  double rotated[TILE][PITCH];
  double factors[TILE];
  double rows[SIDE];  // the sum of each rotated row's cubed magnitudes, and later its cube root
  int clusters[SIDE];
  unsigned char first[PAIRS], second[PAIRS];  // the indices j <= k of each pair
  bool ties[SIDE];                            // whether a singular value ties with the next
};

// How many pairs come before (j, j).
STEP int pairs_before(int j) { return j * (2 * SIDE + 1 - j) / 2; }

// The place in the simplex of (i, j, k), for i <= j <= k, less the number of the pair (j, k).
STEP int plane_offset(int i) {
  const int later = SIDE - 1 - i;
  return TRIPLES - PAIRS - later * (later + 1) * (later + 2) / 6;
}

// The entry (i, j, k) of the tensor, for j <= k and any i.
STEP double entry_at(const Pool& pool, int i, int j, int k) {
  const int low = i < j ? i : j, high = i > k ? i : k, middle = i + j + k - low - high;
  return pool.simplex[plane_offset(low) + pairs_before(middle) + high - middle];
}

// Share out the entries (i, j, k) of the simplex, for one i, as `visit(j, k, place)`.
template <class Visit>
STEP void each_triple(const Pool& pool, int i, Visit visit) {
  const int skipped = pairs_before(i), offset = plane_offset(i);
  EACH(job, PAIRS - skipped) {
    const int pair = skipped + job;
    visit(pool.first[pair], pool.second[pair], offset + pair);
  }
}

STEP void list_pairs(Pool& pool) {
  EACH(j, SIDE) {
    for (int k = j; k < SIDE; ++k) {
      pool.first[pairs_before(j) + k - j] = j;
      pool.second[pairs_before(j) + k - j] = k;
    }
  }
  __syncthreads();
}

// Call `add(count, fresh)` on each tile of the vectors, once `rotated` holds its `count` vectors
// in the basis, each times its weight's root of this `degree`. Returns whether any is negative.
template <class Vectors, class Add>
STEP bool each_tile(Pool& pool, const Vectors& vectors, int degree, Add add) {
  bool negative = false;
  for (int start = 0; start < vectors.count; start += TILE) {
    const int count = vectors.count - start < TILE ? vectors.count - start : TILE;
    EACH(t, count) {
      const double weight = vectors.weight(start + t);
      pool.factors[t] = degree == 2 ? sqrt(weight) : cbrt(weight);
    }
    EACH(entry, count * SIDE) {
      const int t = entry % count, i = entry / count;
      negative |= (pool.tile[t][i] = vectors(start + t, i)) < 0;
    }
    __syncthreads();
    EACH(entry, count * SIDE) {
      const int t = entry / SIDE, a = entry % SIDE;
      double sum = 0;
      for (int i = 0; i < SIDE; ++i) sum += pool.tile[t][i] * pool.eigen.basis[i][a];
      pool.rotated[t][a] = sum * pool.factors[t];
    }
    __syncthreads();
    add(count, start == 0);
  }
  return __syncthreads_or(negative);
}

// Add the outer squares of the rows of `rotated` to the matrix, or to zero if it is `fresh`.
STEP void add_squares(Pool& pool, int count, bool fresh) {
  EACH(pair, PAIRS) {
    const int j = pool.first[pair], k = pool.second[pair];
    double sum = 0;
    for (int t = 0; t < count; ++t) sum += pool.rotated[t][j] * pool.rotated[t][k];
    if (!fresh) sum += pool.eigen.matrix[j][k];
    pool.eigen.matrix[j][k] = pool.eigen.matrix[k][j] = sum;
  }
}

// Likewise their cubes, to the simplex. A thread uses each product of a pair for four entries.
STEP void add_cubes(Pool& pool, int count, bool fresh) {
  for (int least = 0; least < SIDE; least += 4) {
    const int skipped = pairs_before(least);
    EACH(job, PAIRS - skipped) {
      const int pair = skipped + job, j = pool.first[pair], k = pool.second[pair];
      double sums[4] = {};
      for (int t = 0; t < count; ++t) {
        const double product = pool.rotated[t][j] * pool.rotated[t][k];
        UNROLLED for (int n = 0; n < 4; ++n) {
          sums[n] += product * pool.rotated[t][least + n < SIDE ? least + n : least];
        }
      }
      UNROLLED for (int n = 0; n < 4; ++n) {
        if (least + n > j) continue;
        double& entry = pool.simplex[plane_offset(least + n) + pair];
        entry = fresh ? sums[n] : entry + sums[n];
      }
    }
  }
}

STEP void add_magnitudes(Pool& pool, int count, bool fresh) {
  EACH(i, SIDE) {
    double sum = fresh ? 0 : pool.rows[i];
    for (int t = 0; t < count; ++t) {
      sum += fabs(pool.rotated[t][i]) * pool.rotated[t][i] * pool.rotated[t][i];
    }
    pool.rows[i] = sum;
  }
}

template <class Vectors>
STEP bool second_moment(Pool& pool, const Vectors& vectors, int degree) {
  return each_tile(pool, vectors, degree, [&](int n, bool fresh) { add_squares(pool, n, fresh); });
}

template <class Vectors>
STEP void third_moment(Pool& pool, const Vectors& vectors) {
  each_tile(pool, vectors, 3, [&](int count, bool fresh) {
    add_cubes(pool, count, fresh);
    if (!WHITEN) add_magnitudes(pool, count, fresh);
  });
}

// The matrix U U' of the simplex's unfolding U, from its distinct columns.
STEP void unfolding_gram(Pool& pool) {
  for (int start = 0; start < PAIRS; start += TILE) {
    const int count = PAIRS - start < TILE ? PAIRS - start : TILE;
    EACH(entry, count * SIDE) {
      const int t = entry % count, i = entry / count;
      const int j = pool.first[start + t], k = pool.second[start + t];
      pool.rotated[t][i] = entry_at(pool, i, j, k) * (j == k ? 1.0 : sqrt(2.0));
    }
    __syncthreads();
    add_squares(pool, count, start == 0);
    __syncthreads();
  }
}

// Mark which of the singular values, whose squares `values` holds, tie. Returns whether any does.
STEP bool find_ties(Pool& pool) {
  const auto singular = [&](int i) { return sqrt(larger(0.0, pool.eigen.values[i])); };
  bool any = false;
  EACH(i, SIDE - 1) {
    const double top = singular(0), next = singular(i + 1);
    const bool close = singular(i) - next <= ROOT_EPS * next + 32 * EPS * top;
    any |= pool.ties[i] = close && next > 4096 * EPS * top;
  }
  return __syncthreads_or(any);
}

// The matrix whose eigenvectors settle the ties, by the first or second diagonal matrix.
STEP void form_of_ties(Pool& pool, bool second) {
  const auto diagonal = [&](int i) { return second ? log(i + 3.141592653589793) : sqrt(i + 1.0); };
  EACH(i, SIDE) {
    int cluster = 0;
    for (int j = 0; j < i; ++j) cluster += !pool.ties[j];
    pool.clusters[i] = cluster;
    pool.factors[i] = diagonal(i) / diagonal(SIDE - 1);
  }
  __syncthreads();
  EACH(pair, PAIRS) {
    const int j = pool.first[pair], k = pool.second[pair];
    double sum = 0;
    for (int i = 0; i < SIDE && pool.clusters[j] == pool.clusters[k]; ++i) {
      sum += pool.eigen.basis[i][j] * pool.factors[i] * pool.eigen.basis[i][k];
    }
    // The form's eigenvalues lie in (0, 1], so this offset keeps the clusters apart and in order.
    pool.eigen.matrix[j][k] = pool.eigen.matrix[k][j] = sum - (j == k) * 1.5 * pool.clusters[j];
  }
  __syncthreads();
}

// Keep the ties at which that form's eigenvalues tie too. Returns whether any is left.
STEP bool keep_ties(Pool& pool) {
  bool any = false;
  EACH(i, SIDE - 1) {
    const bool close = pool.eigen.values[i] - pool.eigen.values[i + 1] <= ROOT_EPS;
    any |= pool.ties[i] = pool.ties[i] && close;
  }
  return __syncthreads_or(any);
}

// Leave the HOSVD's factor in the basis and its core in the simplex, and return whether any vector
// is negative. The second moment's axes sort the unfolding's rows by size, and the Gram matrix of
// sorted rows keeps its small values. Where terms can cancel, a first Gram matrix does the sorting.
template <class Vectors>
STEP bool find_core(Pool& pool, const Vectors& vectors) {
  enum { SORT, REFINE, FIRST_CHOICE, SECOND_CHOICE, CORE };  // a loop, to inline each step once
  reset_basis(pool.eigen);
  const bool cancels = second_moment(pool, vectors, 3);
  for (int stage = SORT;;) {
    if (stage == FIRST_CHOICE || stage == SECOND_CHOICE) {
      form_of_ties(pool, stage == SECOND_CHOICE);
    } else if (stage != SORT || cancels) {
      third_moment(pool, vectors);
      if (stage == CORE) return cancels;
      unfolding_gram(pool);
    }
    diagonalize(pool.eigen);
    const bool again = stage == SORT || (stage == REFINE && find_ties(pool)) ||
                       (stage == FIRST_CHOICE && keep_ties(pool));
    stage = again ? stage + 1 : CORE;
  }
}

// The signed power of the core, with zeros for the entries that are rounding.
STEP void flatten_core(Pool& pool, double gamma, bool cancels) {
  EACH(i, SIDE) pool.rows[i] = cbrt(pool.rows[i]);
  const double top = largest(pool.eigen, TRIPLES, [&](int at) { return fabs(pool.simplex[at]); });
  const double row = largest(pool.eigen, SIDE, [&](int i) { return pool.rows[i]; });
  const bool solved = is_finite(pool.eigen.values[0]);
  for (int i = 0; i < SIDE; ++i) {
    each_triple(pool, i, [&](int j, int, int place) {
      const double uncancelled = cancels ? row * pool.rows[i] * pool.rows[j] : 0;
      const double x = solved ? pool.simplex[place] : not_a_number<double>();
      const bool rounding = fabs(x) <= 8 * EPS * larger(top, uncancelled);
      pool.simplex[place] = rounding ? 0 : copysign(pow(fabs(x), gamma), x);
    });
  }
  __syncthreads();
}

// Multiply the core out by the basis, a plane at a time, as `store(place, entry, multiplicity)`.
template <class Store>
STEP void multiply_out(Pool& pool, Store store) {
  auto& basis = pool.eigen.basis;
  for (int a = 0; a < SIDE; ++a) {
    EACH(pair, PAIRS) {
      const int j = pool.first[pair], k = pool.second[pair];
      double sum = 0;
      for (int i = 0; i < SIDE; ++i) sum += basis[a][i] * entry_at(pool, i, j, k);
      pool.eigen.matrix[j][k] = pool.eigen.matrix[k][j] = sum;
    }
    __syncthreads();
    EACH(entry, (SIDE - a) * SIDE) {
      const int b = a + entry / SIDE, k = entry % SIDE;
      double sum = 0;
      for (int j = 0; j < SIDE; ++j) sum += basis[b][j] * pool.eigen.matrix[j][k];
      pool.tile[b][k] = sum;
    }
    __syncthreads();
    each_triple(pool, a, [&](int b, int c, int place) {
      double sum = 0;
      for (int k = 0; k < SIDE; ++k) sum += pool.tile[b][k] * basis[c][k];
      store(place, sum, a == c ? 1 : a == b || b == c ? 3 : 6);
    });
  }
}

// Leave W = (M + ridge tr(M) I)^(-(1 - gamma) / 2) in the basis, for the second moment M.
template <class Vectors>
STEP void find_whitener(Pool& pool, const Vectors& vectors, double gamma, double ridge) {
  Eigen<double>& eigen = pool.eigen;
  reset_basis(eigen);
  second_moment(pool, vectors, 2);
  diagonalize(eigen);
  EACH(a, SIDE) {
    double trace = 0;
    for (int i = SIDE - 1; i >= 0; --i) trace += eigen.values[i];
    const double shift = ridge * (trace == 0 ? 1 : trace), value = eigen.values[a] + shift;
    const bool rounding = value <= 8 * EPS * (eigen.values[0] + shift);
    pool.factors[a] = rounding ? 0 : pow(value, (gamma - 1) / 2);
  }
  __syncthreads();
  EACH(pair, PAIRS) {
    const int j = pool.first[pair], k = pool.second[pair];
    double sum = 0;
    for (int a = 0; a < SIDE; ++a) sum += eigen.basis[j][a] * pool.factors[a] * eigen.basis[k][a];
    eigen.matrix[j][k] = eigen.matrix[k][j] = sum;
  }
  __syncthreads();
  matrix_to_basis(eigen);
}

struct Options {
  double gamma, ridge;
  Index weighted;
};

// Pool one set of vectors, and hand each packed entry to `write(place, entry)`.
template <class Vectors, class Write>
STEP void pool_vectors(Pool& pool, const Vectors& vectors, Options options, Write write) {
  const auto store = [&](int place, double entry, int multiplicity) {
    const double root = multiplicity == 6 ? sqrt(6.0) : multiplicity == 3 ? sqrt(3.0) : sqrt(2.0);
    write(place, options.weighted && multiplicity > 1 ? entry * root : entry);
  };
  if constexpr (!WHITEN) {
    flatten_core(pool, options.gamma, find_core(pool, vectors));
    multiply_out(pool, store);
  } else if constexpr (ORDER == 2) {
    find_whitener(pool, vectors, options.gamma, options.ridge);
    second_moment(pool, vectors, 2);
    EACH(pair, PAIRS) {
      const int j = pool.first[pair], k = pool.second[pair];
      store(pair, pool.eigen.matrix[j][k], j == k ? 1 : 2);
    }
  } else {
    find_whitener(pool, vectors, options.gamma, options.ridge);
    third_moment(pool, vectors);
    for (int i = 0; i < SIDE; ++i) {
      each_triple(pool, i, [&](int j, int k, int place) {
        store(place, pool.simplex[place], i == k ? 1 : i == j || j == k ? 3 : 6);
      });
    }
  }
  __syncthreads();
}
