// SCK's descriptors from the coordinates: a block to one joint of one sequence. The pivot maps are
// evaluated as each tile is read, so no feature vector reaches the device's memory.

#include "epn/_cuda/pooling.cuh"

// One set of pivots, as in _pivots.py, with their places in bandwidths.
struct PivotMap {
  double gain, sharpness, first, spacing;

  STEP double operator()(double u, int pivot) const {
    const double offset = u * sharpness - (first + pivot * spacing);
    return gain * exp(-offset * offset);
  }
};

struct Track {
  const Array<const double>& poses;
  const PivotMap &space, &time;
  Index start, joint;
  int count;

  STEP double weight(int) const { return 1.0 / count; }

  STEP double operator()(int t, int i) const {
    if (i < COORDINATES * PIVOTS) return space(poses(start + t, joint, i / PIVOTS), i % PIVOTS);
    return time(count > 1 ? t / (count - 1.0) : 0.5, i - COORDINATES * PIVOTS);
  }
};

// Sequence n is the frames from frames[n] up to frames[n + 1].
struct Bounds {
  double frames[SEQUENCES + 1];
};

// `poses` is (frames, joints, COORDINATES), and `packed` is (up to SEQUENCES, joints, size).
KERNEL joint_descriptors(Array<const double> poses, Bounds bounds, PivotMap space, PivotMap time,
                         double gamma, double ridge, Index weighted, Array<REAL> packed) {
  Pool& pool = shared<Pool>();
  list_pairs(pool);
  EACH_BLOCK(item, packed.shape[0] * packed.shape[1]) {
    const Index sequence = item / packed.shape[1], joint = item % packed.shape[1];
    const Index start = Index(bounds.frames[sequence]), stop = Index(bounds.frames[sequence + 1]);
    const Track track = {poses, space, time, start, joint, int(stop - start)};
    pool_vectors(pool, track, {gamma, ridge, weighted}, [&](int place, double entry) {
      packed(sequence, joint, place) = REAL(entry);
    });
  }
}
