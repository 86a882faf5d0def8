"""scikit-learn estimators. They compute on any backend, and hold and return NumPy arrays."""

__all__: list[str] = []
