// log |det| of (n, m, SIDE, SIDE) matrices: a thread to a matrix, which it holds in registers.

KERNEL log_abs_det(Array<const REAL> matrices, Array<REAL> logs) {
  EACH_THREAD(item, matrices.shape[0] * matrices.shape[1]) {
    const Index row = item / matrices.shape[1], column = item % matrices.shape[1];
    REAL a[SIDE][SIDE], total = 0;
    UNROLLED for (int i = 0; i < SIDE; ++i) {
      UNROLLED for (int j = 0; j < SIDE; ++j) a[i][j] = matrices(row, column, i, j);
    }
    UNROLLED for (int k = 0; k < SIDE; ++k) {
      // Registers cannot be indexed by a pivot's row, so each larger row is swapped in as it comes.
      UNROLLED for (int i = k + 1; i < SIDE; ++i) {
        const bool swap = fabs(a[i][k]) > fabs(a[k][k]);
        UNROLLED for (int j = k; j < SIDE; ++j) {
          const REAL above = a[k][j], below = a[i][j];
          a[k][j] = swap ? below : above;
          a[i][j] = swap ? above : below;
        }
      }
      total += log(fabs(a[k][k]));
      UNROLLED for (int i = k + 1; i < SIDE; ++i) {
        const REAL factor = a[i][k] / (a[k][k] == 0 ? REAL(1) : a[k][k]);
        UNROLLED for (int j = k + 1; j < SIDE; ++j) a[i][j] -= factor * a[k][j];
      }
    }
    logs(row, column) = total;
  }
}
