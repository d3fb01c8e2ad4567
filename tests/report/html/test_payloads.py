"""How payloads are shown, without a browser."""

import html
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spangate.jsonutil import dump
from spangate.report.html.payloads import PayloadFormatter, mark_differences
from spangate.trajectory import Step

FORMATTER = PayloadFormatter(is_full=True)
OUR_TAGS = re.compile(
    r"</?(p|br|hr|em|strong|code|pre|ul|ol|li|blockquote|table|thead|tbody|tr|th|td|var)"
    r"( class=\"[^\"<>]*\"| start=\"\d+\")?>"
)
PIECES = [
    "<script>",
    "![a](http://h/x)",
    "[a](javascript:1)",
    "<http://h>",
    "# ",
    "```",
    "\n",
    "**",
]
PIECES += ["|a|b|\n|:-|-:|\n", "`", '"', "&lt;", "> ", "1. ", " x", "[r]: http://h", '{"']
texts = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)


def list_blocks(arguments, result=None, **fields):
    payloads = {"input_json": dump(arguments), "output_json": result and dump(result)}
    step = Step("t", "s", kind="tool", **payloads, **fields)
    return [(b.label, b.kind, to_text(b.html)) for b in FORMATTER.list_blocks(step)]


def to_text(markup):
    return html.unescape(re.sub("<.*?>", "", markup))


@given(texts)
def test_markdown_makes_no_link_image_style_or_heading(text):
    assert "<" not in OUR_TAGS.sub("", FORMATTER.format_message(text))


def test_a_link_shows_where_it_leads():
    text = "See [the docs](http://elsewhere.test/?x=1) &amp; more"
    assert to_text(FORMATTER.format_message(text)).strip() == text


@given(texts, texts)
def test_marking_differences_keeps_both_texts(ours, theirs):
    marked = mark_differences(ours, theirs)
    assert [to_text(each) for each in marked] == [ours, theirs]
    assert ("<mark>" in "".join(marked)) <= (ours != theirs)
    unmarked = ["".join(re.sub("(?s)<mark>.*?</mark>", "", each).split()) for each in marked]
    assert unmarked[0] == unmarked[1]


@pytest.mark.parametrize(
    "edit",
    [
        {"old_string": "a\nb", "new_string": "a\nc"},
        {"oldText": "a\nb", "newText": "a\nc"},
        {"edits": [{"old_str": "a\nb", "new_str": "a\nc"}]},
    ],
)
def test_an_edit_is_a_diff_beside_the_other_arguments(edit):
    assert list_blocks({"path": "x.py", **edit}) == [
        ("Arguments", "plain", '{\n  "path": "x.py"\n}'),
        ("", "diff", " a\n-b\n+c\n"),
    ]


def test_a_patch_is_a_diff_and_other_pairs_of_arguments_are_not():
    assert list_blocks("*** Begin Patch\n+new") == [("", "diff", "*** Begin Patch\n+new\n")]
    assert [kind for _, kind, _ in list_blocks({"old_seat": "1A", "new_seat": "2B"})] == ["plain"]


def test_a_command_is_a_terminal_without_control_characters():
    result = "\x1b[31mfailed\x1b[0m \u202egnp"
    blocks = list_blocks({"cmd": "make"}, result, command_argument="cmd")
    assert blocks == [("", "terminal", "makefailed \\u202egnp")]


def test_json_in_a_string_is_indented_and_a_long_text_keeps_its_lines():
    assert list_blocks({"body": "one\ntwo"}, '{"id":7}') == [
        ("body", "plain", "one\ntwo"),
        ("Result", "plain", '{\n  "id": 7\n}'),
    ]


@pytest.mark.parametrize(
    "text",
    [
        "rm *.py and *.txt, __init__.py, 2*3*4",
        "|a|b|\n|-|-|\n|`ls | wc`|counts|",
        ">" * 30 + " deep",
    ],
)
def test_markdown_loses_nothing_that_was_said(text):
    assert to_text(FORMATTER.format_message(text)).strip() == text


def test_an_edit_of_line_endings_shows():
    assert list_blocks({"old": "a\r\n", "new": "a\n"}) == [("", "diff", '-"a\\r\\n"\n+"a\\n"\n')]
