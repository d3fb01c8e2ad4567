"""A file's lines do not depend on where its blocks end."""

import io
from unittest.mock import patch

from hypothesis import given
from hypothesis import strategies as st

from spangate import json_record as limits
from spangate.readers import input_file as text


@given(st.text("ab \r\n", max_size=40), st.integers(1, 9), st.integers(1, 9))
def test_lines_and_their_numbers_are_the_same_for_any_block_size(content, block, head):
    data = content.encode()
    with patch.object(limits, "MIB", block), patch.object(text, "HEAD_BYTES", head):
        lines = [(n, line.strip()) for n, line in text.InputFile("file", io.BytesIO(data)).lines()]
        assert text.InputFile("file", io.BytesIO(data)).rest() == data
    stripped = enumerate(map(bytes.strip, data.split(b"\n")), 1)
    assert lines == [(number, line) for number, line in stripped if line]
