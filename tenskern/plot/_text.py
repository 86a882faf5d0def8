"""Users' text, drawn as it was typed.

Left to itself, Matplotlib typesets whatever stands between two dollar signs, and leaves a name
that starts with an underscore out of the legend.
"""

from collections.abc import Iterable
from typing import Any
from weakref import WeakKeyDictionary

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.legend import Legend

# Pass ``**LITERAL`` to whatever draws a name: set_xticks, set_title, text, annotate.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}

# What earlier calls have named, since a second call on the same Axes extends the legend.
_NAMES: WeakKeyDictionary[Artist, str] = WeakKeyDictionary()


def legend(ax: Axes, entries: Iterable[tuple[Artist, Any]], **options: Any) -> Legend:
    """Add these (artist, name) pairs to the legend. The caller's own entries stay as they are."""
    for artist, name in entries:
        _NAMES[artist] = str(name)
        artist.set_label(str(name))
    names = dict(zip(*ax.get_legend_handles_labels(), strict=True))
    drawn = [x for x in ax.get_children() if x in _NAMES or x in names]
    handles = [*drawn, *(x for x in names if x not in drawn)]
    box = ax.legend(handles, [names.get(x, "name") for x in handles], frameon=False, **options)
    for text, artist in zip(box.get_texts(), handles, strict=True):
        if artist in _NAMES:
            text.set(text=_NAMES[artist], **LITERAL)
    return box
