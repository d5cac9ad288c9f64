import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from chili_meta.output.files import write_text
from chili_meta.output.folder import OutputFolder

names = st.sets(st.sampled_from(["a.csv", "a-2.csv", "b.html", "more/c.png"]), min_size=1)


def texts(folder):
    return {path: path.read_text() for path in folder.rglob("[!.]*") if path.is_file()}


@given(st.lists(st.tuples(st.sampled_from(["user", "command", "failure"]), names), max_size=8), st.booleans())
def test_nothing_that_the_user_wrote_is_lost_and_a_failure_changes_nothing(steps, keep_earlier):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for number, (writer, written) in enumerate(steps):
            before, files = texts(folder), OutputFolder(folder, "any", lambda _: [], keep_earlier)

            def write(target, writer=writer, written=written, number=number):
                for each in written:
                    write_text(target / each, f"{writer} {number} {each}")
                if writer == "failure":
                    raise KeyError

            if writer == "user":
                write(folder)
            elif writer == "failure":
                with pytest.raises(KeyError), files.writing() as scratch:
                    write(scratch)
                assert texts(folder) == before
            else:
                with files.writing() as scratch:
                    write(scratch)
                new = {f"command {number} {each}" for each in written}
                kept = {text for text in before.values() if keep_earlier or text.startswith("user")}
                assert set(texts(folder).values()) == kept | new
                assert {path.read_text() for path in files.paths.values()} == new
