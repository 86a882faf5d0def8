"""Work that one library does in a single pass and the others do not."""

from tenskern._arrays import Array, ops


def sum_of_products(a: Array, b: Array) -> Array:
    """``(a * b).sum(-2)``, for broadcasting arrays whose last axis is long."""
    if ops.name == "numpy":  # elsewhere einsum would make this a batch of tiny matrix products
        return ops.xp.einsum("...jn,...jn->...n", a, b)
    return (a * b).sum(-2)


def symmetrized(product: Array) -> Array:
    """A product ``a @ a.T``, made exactly symmetric. NumPy's is already: it mirrors one half."""
    return product if ops.name == "numpy" else 0.5 * product + 0.5 * product.T
