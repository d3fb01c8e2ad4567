"""A file's lines do not depend on where its blocks end."""

import io
from unittest.mock import patch

from hypothesis import given
from hypothesis import strategies as st

from spangate.readers import input_file


@given(st.text("ab \r\n", max_size=40), st.integers(1, 9), st.integers(1, 9))
def test_lines_and_their_numbers_are_the_same_for_any_block_size(content, block, head):
    data = content.encode()
    with patch.multiple(input_file, BLOCK_BYTES=block, HEAD_BYTES=head):
        lines = [
            (n, line.strip()) for n, line in input_file.InputFile("file", io.BytesIO(data)).lines()
        ]
        assert input_file.InputFile("file", io.BytesIO(data)).read_all() == data
    stripped = enumerate(map(bytes.strip, data.split(b"\n")), 1)
    assert lines == [(number, line) for number, line in stripped if line]
