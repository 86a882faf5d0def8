"""The data that the loaders and readers of the first release returned still open from a pickle."""

import io
import pickle
from pathlib import Path

from tenskern.datasets import protocol_splits


class WithoutHandles(pickle.Unpickler):
    """The file begins with a result of `open_sequences`, which only points at files."""

    def find_class(self, module, name):
        return print if name.startswith("_read") else super().find_class(module, name)


def test_pickled_data_sets():
    stored = Path(__file__).with_name("datasets_v1.pickle").read_bytes().replace(b"\r\n", b"\n")
    stream = io.BytesIO(stored.replace(b"PosixPath", b"Path"))  # protocol 0 is text
    _, read, actions, images = WithoutHandles(stream).load()
    assert [x.tolist() for x in read.sequences] == [[[[1, 2]], [[3, 4]]]]
    assert (read.names, len(images), actions.splits) == (["a.csv"], 1, None)
    assert [x.tolist() for x in protocol_splits(actions)[0]] == [[0], [1]]
