// Eigenvalues, largest first, and eigenvectors of (n, SIDE, SIDE) matrices: a block to a matrix.

#include "_linalg/_cuda/jacobi.cuh"

KERNEL descending_eigh(Array<const REAL> matrices, Array<REAL> values, Array<REAL> vectors) {
  Eigen<REAL>& eigen = shared<Eigen<REAL>>();
  EACH_BLOCK(item, matrices.shape[0]) {
    EACH(entry, SIDE * SIDE) {  // transposed, since the libraries' solvers read the lower triangle
      eigen.matrix[entry % SIDE][entry / SIDE] = matrices(item, entry / SIDE, entry % SIDE);
    }
    reset_basis(eigen);
    diagonalize(eigen);
    EACH(i, SIDE) values(item, i) = eigen.values[i];
    EACH(entry, SIDE * SIDE) {
      vectors(item, entry / SIDE, entry % SIDE) = eigen.basis[entry / SIDE][entry % SIDE];
    }
    __syncthreads();
  }
}
