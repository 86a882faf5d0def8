// The plane rotation of Jacobi's method.

// A cosine that rounds to 1 would stretch the vectors a little with each of hundreds of small
// rotations. So it is held as 1 - sine * tan(angle / 2), and the vectors get a correction.
template <class Real>
struct Rotation {
  Real sine, half_tangent;

  STEP void apply(Real& x, Real& y) const {
    const Real turned = x - sine * (y + half_tangent * x);
    y += sine * (x - half_tangent * y);
    x = turned;
  }
};

// The tangent of the smaller angle that makes [[first, across], [across, second]] diagonal.
template <class Real>
STEP Real jacobi_tangent(Real first, Real second, Real across) {
  const Real gap = second - first, twice = 2 * across;
  return twice / (gap + copysign(sqrt(gap * gap + twice * twice), gap));
}

template <class Real>
STEP Rotation<Real> rotation_by(Real tangent) {
  const Real secant = sqrt(1 + tangent * tangent);
  return {tangent / secant, tangent / (1 + secant)};
}

// Whether an entry matters beside the two on the diagonal, in a matrix whose largest is about 1.
// The test is relative, so that the small values of a graded matrix keep their digits.
template <class Real>
STEP bool needs_rotation(Real first, Real second, Real across, Real roundings) {
  constexpr Real eps = epsilon<Real>(), negligible = eps * eps * eps * eps * eps;
  return across * across > roundings * roundings * eps * eps * fabs(first * second) + negligible;
}
