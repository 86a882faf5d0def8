import csv
import io

from tenskern.cli._csv import csv_text


def test_text_stays_text_in_one_row():
    cells = ["=1+1", " @x", "-2+3", "\tx", "a\rb", "a\nb", 'say "hi", then', -1, "+0.5", "wave"]
    text = csv_text([cells, ["last"]])
    expected = ["'=1+1", "' @x", "'-2+3", "'\tx", *map(str, cells[4:])]
    assert list(csv.reader(io.StringIO(text, newline=""))) == [expected, ["last"]]
    assert text.endswith(",wave\nlast\n")
