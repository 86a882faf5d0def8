import pytest

from tenskern import plot
from tenskern.learn._action._stream import Segment


def test_each_segment_is_a_bar_in_its_classs_row(ax):
    found = [Segment(20, 40, 1, 0.9), Segment(60, 70, 0, 0.5)]
    plot.timeline(found, [(10, 40, 1)], n_frames=100, fps=10, class_names=["bow", "wave"], ax=ax)
    boxes = [path.get_extents() for bars in ax.collections for path in bars.get_paths()]
    bars = [(box.x0, box.x1, round(box.y0 + box.height / 2)) for box in boxes]
    assert bars == [(6, 7, 0), (1, 4, 1), (2, 4, 1)]
    assert [x.get_text() for x in ax.get_yticklabels()] == ["bow", "wave"]
    assert (ax.get_xlim(), ax.get_xlabel()) == ((0, 10), "seconds")


def test_no_segments_and_bad_ones(ax):
    assert not plot.timeline([], ax=ax).collections
    for bad, message in [((5, 5, "a"), "start < stop"), ((1, 2), r"\(start, stop, label\)")]:
        with pytest.raises(ValueError, match=message):
            plot.timeline([bad], ax=ax)
