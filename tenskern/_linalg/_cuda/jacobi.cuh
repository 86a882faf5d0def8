// The eigenvectors of one symmetric matrix of side SIDE, by a block, in shared memory.
//
// Jacobi's method runs in the order of a round-robin tournament: in each round every index meets
// one other, so the round's rotations are independent. An odd side gets an idle row of zeros.
// Every thread of the block must call these functions, which end with a barrier.

#include "_linalg/_cuda/rotation.cuh"

constexpr int MATCHES = (SIDE + 1) / 2, PLAYERS = 2 * MATCHES, ROUNDS = PLAYERS - 1;
constexpr int PITCH = PLAYERS + 1;  // odd, so that a column's entries fall in different banks
constexpr int MOST_SWEEPS = 60, LANES = 32;

template <class Real>
struct Eigen {
  Real matrix[PLAYERS][PITCH];
  Real basis[SIDE][PITCH];
  Real values[SIDE];
  Rotation<Real> rotations[MATCHES];
  Real partial[LANES];
  int places[SIDE];
};

// The largest of `size(0)` to `size(count - 1)`, or NaN if one is.
template <class Real, class Size>
STEP Real largest(Eigen<Real>& eigen, int count, Size size) {
  EACH(lane, LANES) {
    Real top = 0;
    for (int entry = lane; entry < count; entry += LANES) top = larger(top, size(entry));
    eigen.partial[lane] = top;
  }
  __syncthreads();
  Real top = 0;
  for (int lane = 0; lane < LANES; ++lane) top = larger(top, eigen.partial[lane]);
  __syncthreads();
  return top;
}

template <class Real>
STEP void reset_basis(Eigen<Real>& eigen) {
  EACH(entry, SIDE * PLAYERS) {
    const int i = entry / PLAYERS, j = entry % PLAYERS;
    eigen.basis[i][j] = i == j;
  }
  __syncthreads();
}

template <class Real>
STEP void matrix_to_basis(Eigen<Real>& eigen) {
  EACH(entry, SIDE * SIDE) {
    eigen.basis[entry / SIDE][entry % SIDE] = eigen.matrix[entry / SIDE][entry % SIDE];
  }
  __syncthreads();
}

struct Match {
  int p, q;

  STEP Match(int round, int number) {
    p = round + number - (round + number >= ROUNDS ? ROUNDS : 0);
    q = number ? round - number + (round < number ? ROUNDS : 0) : ROUNDS;
  }
};

template <class Real>
STEP Real& upper(Eigen<Real>& eigen, int i, int j) {
  return eigen.matrix[i < j ? i : j][i < j ? j : i];
}

// One round, on the upper triangle. Returns whether it rotated anything.
template <class Real>
STEP bool play_round(Eigen<Real>& eigen, int round) {
  bool rotated = false;
  EACH(number, MATCHES) {
    const Match match(round, number);
    Real &first = eigen.matrix[match.p][match.p], &second = eigen.matrix[match.q][match.q];
    Real& across = upper(eigen, match.p, match.q);
    Rotation<Real> rotation = {0, 0};
    if (needs_rotation(first, second, across, Real(1))) {
      const Real tangent = jacobi_tangent(first, second, across);
      first -= tangent * across;
      second += tangent * across;
      across = 0;
      rotation = rotation_by(tangent);
      rotated = true;
    }
    eigen.rotations[number] = rotation;
  }
  if (!__syncthreads_or(rotated)) return false;

  // A thread turns the 2 x 2 block where two matches cross, or two entries of the basis.
  constexpr int CROSSINGS = MATCHES * (MATCHES - 1) / 2;
  EACH(job, CROSSINGS + SIDE * MATCHES) {
    const int number = job % MATCHES;
    const Match rows(round, number);
    const Rotation<Real> left = eigen.rotations[number];
    if (job < CROSSINGS) {
      const int other = (number + job / MATCHES + 1) % MATCHES;
      const Match columns(round, other);
      const Rotation<Real> right = eigen.rotations[other];
      Real &pp = upper(eigen, rows.p, columns.p), &pq = upper(eigen, rows.p, columns.q);
      Real &qp = upper(eigen, rows.q, columns.p), &qq = upper(eigen, rows.q, columns.q);
      Real a = pp, b = pq, c = qp, d = qq;
      left.apply(a, c), left.apply(b, d), right.apply(a, b), right.apply(c, d);
      pp = a, pq = b, qp = c, qq = d;
    } else {
      const int i = (job - CROSSINGS) / MATCHES;
      Real a = eigen.basis[i][rows.p], b = eigen.basis[i][rows.q];
      left.apply(a, b);
      eigen.basis[i][rows.p] = a, eigen.basis[i][rows.q] = b;
    }
  }
  __syncthreads();
  return true;
}

// Put the diagonal, times 2^exponent, into `values` in descending order, and the basis likewise.
template <class Real>
STEP void sort_spectrum(Eigen<Real>& eigen, int exponent) {
  EACH(i, SIDE) {
    const Real value = eigen.matrix[i][i];
    int place = 0;
    for (int j = 0; j < SIDE; ++j) {
      place += eigen.matrix[j][j] > value || (eigen.matrix[j][j] == value && j < i);
    }
    eigen.places[i] = place;
    eigen.values[place] = scalbn(value, exponent);
  }
  __syncthreads();
  EACH(entry, SIDE * SIDE) {
    const int i = entry / SIDE, j = entry % SIDE;
    eigen.matrix[i][eigen.places[j]] = eigen.basis[i][j];
  }
  __syncthreads();
  matrix_to_basis(eigen);
}

// Multiply `basis` by the eigenvectors of `matrix`, which is used up, and fill in `values`.
// They are NaN if the matrix is not finite, or if the sweeps do not converge.
template <class Real>
STEP void diagonalize(Eigen<Real>& eigen) {
  const Real top = largest(eigen, SIDE * SIDE, [&](int entry) {
    return fabs(eigen.matrix[entry / SIDE][entry % SIDE]);
  });
  if (is_finite(top)) {
    const int exponent = top > 0 ? ilogb(top) : 0;
    EACH(entry, PLAYERS * PLAYERS) {
      const int i = entry / PLAYERS, j = entry % PLAYERS;
      eigen.matrix[i][j] = i < SIDE && j < SIDE ? scalbn(eigen.matrix[i][j], -exponent) : Real(0);
    }
    __syncthreads();
    int idle = 0;
    for (int played = 0; idle < ROUNDS && played < MOST_SWEEPS * ROUNDS; ++played) {
      idle = play_round(eigen, played % ROUNDS) ? 0 : idle + 1;
    }
    if (idle == ROUNDS) return sort_spectrum(eigen, exponent);
  }
  EACH(i, SIDE) eigen.values[i] = not_a_number<Real>();
  __syncthreads();
}
