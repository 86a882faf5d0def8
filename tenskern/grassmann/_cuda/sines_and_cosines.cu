// Principal angles between bases A of rank P and B of rank Q <= P: a thread to a pair.
//
// The cosines are the singular values of A'B, which a matrix product has formed. Where they would
// hide small angles, the sines are the singular values of B - A A'B.

#include "_linalg/_cuda/rotation.cuh"

constexpr int MOST_SWEEPS = 40;

// The singular values, descending, of the matrix with these Q columns, which are used up.
// Jacobi's one-sided method turns the columns until they are orthogonal, and squares nothing.
template <int ROWS>
STEP void singular_values(REAL (&columns)[Q][ROWS], REAL (&values)[Q]) {
  const auto dot = [&](int j, int k) {
    REAL sum = 0;
    UNROLLED for (int i = 0; i < ROWS; ++i) sum += columns[j][i] * columns[k][i];
    return sum;
  };
  REAL top = 0;
  UNROLLED for (int j = 0; j < Q; ++j) {
    UNROLLED for (int i = 0; i < ROWS; ++i) top = larger(top, fabs(columns[j][i]));
  }
  top = larger(top, REAL(sizeof(REAL) == 8 ? 1e-300 : 1e-30));
  const REAL shrink = 1 / top;  // NaN spreads from here to every value
  UNROLLED for (int j = 0; j < Q; ++j) {
    UNROLLED for (int i = 0; i < ROWS; ++i) columns[j][i] *= shrink;
  }
  bool rotated = true;
  for (int sweep = 0; rotated && sweep < MOST_SWEEPS; ++sweep) {
    rotated = false;
    UNROLLED for (int j = 0; j < Q; ++j) {
      UNROLLED for (int k = j + 1; k < Q; ++k) {
        const REAL first = dot(j, j), second = dot(k, k), across = dot(j, k);
        if (!needs_rotation(first, second, across, REAL(4))) continue;
        const Rotation<REAL> rotation = rotation_by(jacobi_tangent(first, second, across));
        UNROLLED for (int i = 0; i < ROWS; ++i) rotation.apply(columns[j][i], columns[k][i]);
        rotated = true;
      }
    }
  }
  UNROLLED for (int j = 0; j < Q; ++j) {
    values[j] = rotated ? not_a_number<REAL>() : top * sqrt(dot(j, j));
  }
  UNROLLED for (int j = 0; j < Q; ++j) {
    UNROLLED for (int k = j + 1; k < Q; ++k) {
      const REAL a = values[j], b = values[k];
      values[j] = b > a ? b : a;
      values[k] = b > a ? a : b;
    }
  }
}

// Turn one more row into the triangle of a QR decomposition, by Givens rotations.
STEP void absorb(REAL (&triangle)[Q][Q], REAL (&row)[Q]) {
  UNROLLED for (int j = 0; j < Q; ++j) {
    const REAL length = hypot(triangle[j][j], row[j]);
    if (length == 0) continue;
    const Rotation<REAL> rotation = {-row[j] / length, -row[j] / (length + triangle[j][j])};
    UNROLLED for (int k = j; k < Q; ++k) rotation.apply(triangle[j][k], row[k]);
  }
}

// `crosses` is (n, m, P, Q), the bases are (n, m, d, P) and (n, m, d, Q), and the results are
// (n, m, Q), by ascending angle. A pair whose squared sines are all under `near` gets them from its
// bases. If `mirrored`, the pairs are those of one stack with itself.
KERNEL sines_and_cosines(Array<const REAL> crosses, Array<const REAL> left, Array<const REAL> right,
                         double near, Index mirrored, Array<REAL> sines, Array<REAL> cosines) {
  EACH_THREAD(item, crosses.shape[0] * crosses.shape[1]) {
    const Index a = item / crosses.shape[1], b = item % crosses.shape[1];
    if (mirrored && b < a) continue;
    const bool same = mirrored && a == b;
    const auto write = [&](const Array<REAL>& results, int j, REAL value) {
      results(a, b, j) = value;
      if (mirrored) results(b, a, j) = value;
    };

    REAL cross[Q][P], values[Q];
    UNROLLED for (int j = 0; j < Q; ++j) {
      UNROLLED for (int i = 0; i < P; ++i) cross[j][i] = same ? i == j : crosses(a, b, i, j);
    }
    singular_values(cross, values);
    UNROLLED for (int j = 0; j < Q; ++j) {
      const REAL cosine = values[j] > 1 ? 1 : values[j];
      write(cosines, j, cosine);
      write(sines, j, sqrt((1 - cosine) * (1 + cosine)));
    }
    if (same || !(1 - values[Q - 1] * values[Q - 1] < near)) continue;

    REAL triangle[Q][Q] = {};
    for (Index r = 0; r < left.shape[2]; ++r) {
      REAL row[Q];
      UNROLLED for (int j = 0; j < Q; ++j) row[j] = right(a, b, r, j);
      ROLLED for (int i = 0; i < P; ++i) {  // unrolled, it would keep all of A'B in registers
        const REAL entry = left(a, b, r, i);
        UNROLLED for (int j = 0; j < Q; ++j) row[j] -= entry * crosses(a, b, i, j);
      }
      absorb(triangle, row);
    }
    singular_values(triangle, values);
    UNROLLED for (int j = 0; j < Q; ++j) write(sines, j, values[Q - 1 - j]);
  }
}
