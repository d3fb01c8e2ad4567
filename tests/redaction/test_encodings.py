"""Secrets behind full-width digits, base64, color codes and line margins."""

import json
from base64 import b64encode, encodebytes

import pytest

from spangate.redaction import PSEUDONYM, Redactor, has_pseudonym

redactor = Redactor(key="one")


@pytest.mark.parametrize("number", ["13812345678", "138-1234-5678", "4111111111111111"])
@pytest.mark.parametrize("escaped", [False, True])
def test_full_width_digits_get_the_pseudonym_of_plain_ones(number, escaped):
    wide = "".join(chr(ord(each) + 0xFEE0) for each in number)
    redacted = redactor.json(json.dumps(f"第１条，电话：{wide}。", ensure_ascii=escaped))
    assert json.loads(redacted) == f"第１条，电话：{redactor.text(number)}。"
    assert has_pseudonym(redacted)


@pytest.mark.parametrize("layers", [1, 2])
@pytest.mark.parametrize("encode", [b64encode, encodebytes])
def test_base64_is_replaced_whole_if_its_text_holds_a_secret(encode, layers):
    def blob(text):
        for _ in range(layers):
            text = encode(text.encode()).decode().strip()
        return text

    harmless = "The parser reads each line of the file and keeps the dates that it finds there.\n"
    assert redactor.text(f"data: {blob(harmless)}") == f"data: {blob(harmless)}"
    assert (
        PSEUDONYM.sub("@@", redactor.text(f"data: {blob(f'{harmless}PW=hunter2')}")) == "data: @@"
    )


def test_color_codes_around_a_secret_stay():
    redacted = redactor.text("\x1b[1mpass\x1b[Kword\x1b[0m: \x1b[32mhun\x1b[Kter2\x1b[0m")
    shown = redactor.value({"password": "hunter2"})["password"]
    assert redacted == f"\x1b[1mpass\x1b[Kword\x1b[0m: \x1b[32m{shown}\x1b[0m"


@pytest.mark.parametrize("margin", ["{:6}\t", "{:6}→", "{}:", "+", "> ", "web-1  | "])
@pytest.mark.parametrize(
    "text", ["kind: Secret\ndata:\n  mail: @@", "password: |\n  @@\nuser: ada", "[secrets]\na = @@"]
)
def test_a_margin_before_each_line_hides_nothing(margin, text):
    lines = enumerate(text.split("\n"), start=9)
    around = "".join(f"{margin.format(number)}{line}\r\n" for number, line in lines)
    assert PSEUDONYM.sub("@@", redactor.text(around.replace("@@", "hunter2"))) == around
