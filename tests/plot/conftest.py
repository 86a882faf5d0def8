import pytest
from matplotlib.figure import Figure


@pytest.fixture
def ax():
    """Axes that pyplot does not know of, on a figure that must render without a warning."""
    figure = Figure((3, 2), dpi=30)
    yield figure.subplots()
    figure.draw_without_rendering()
