import json
from base64 import b64encode, encodebytes
from urllib.parse import quote

import phonenumbers
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spangate.errors import InputError
from spangate.redaction import PSEUDONYM, Redactor, has_pseudonym
from tests.redaction.samples import HARMLESS, IN_CONTEXT, SECRETS, chars, pem

redactor = Redactor(key="one")
other = Redactor(key="two")
NATIONAL = phonenumbers.PhoneNumberFormat.NATIONAL

AROUND = [
    "@@",
    "use @@, then stop",
    "(@@).",
    "请联系@@谢谢",
    "first\n@@\nlast",
    "first\\n@@\\tlast",
    "caf\\u00e9 \\u4e2d@@\\u4e2d",
    "{'to': '@@'}",
    "token=@@&page=2",
]


@pytest.mark.parametrize(("kind", "secret"), SECRETS)
def test_a_secret_gets_the_same_pseudonym_wherever_it_stands(kind, secret):
    pseudonym = redactor.text(secret)
    assert PSEUDONYM.fullmatch(pseudonym)
    assert pseudonym.startswith(f"<{kind}:")
    assert other.text(secret) != pseudonym
    for around in AROUND:
        text, expected = around.replace("@@", secret), around.replace("@@", pseudonym)
        assert redactor.text(text) == expected
        assert json.loads(redactor.json(json.dumps(text, ensure_ascii=False))) == expected
        assert other.text(expected) == expected
    assert redactor.text(f"/find?q=to%20{quote(secret, safe='')}") == f"/find?q=to%20{pseudonym}"
    assert redactor.text(f"got {secret!a}")[5:-1] == pseudonym or not secret.isascii()
    assert redactor.value({"password": secret}) == {"password": pseudonym}


@pytest.mark.parametrize(("around", "secret"), IN_CONTEXT)
def test_the_text_around_a_secret_gives_it_away(around, secret):
    text = around.replace("@@", secret)
    redacted = redactor.text(text)
    assert PSEUDONYM.sub("@@", redacted) == around
    assert redactor.value({"password": secret})["password"][-9:] in redacted
    assert json.loads(redactor.json(json.dumps(text, ensure_ascii=False))) == redacted
    assert other.text(redacted) == redacted


@pytest.mark.parametrize("text", HARMLESS)
def test_harmless_text_stays_whole(text):
    assert redactor.text(text) == text


def test_a_private_key_that_was_cut_short_is_still_found():
    cut = pem("EC PRIVATE KEY").partition("\n-----END")[0]
    assert PSEUDONYM.sub("@@", redactor.text(f"{cut}\nand so on")) == "@@\nand so on"


def test_a_card_is_found_beside_other_numbers():
    redacted = redactor.text("2024 4111 1111 1111 1111 123")
    assert redacted == f"2024 {redactor.text('4111 1111 1111 1111')} 123"


def test_half_an_emoji_is_replaced():
    assert redactor.text("cut \ud83d") == "cut \ufffd"


PIECES = st.sampled_from(
    [secret for _, secret in SECRETS[::4]]
    + [around.replace("@@", secret) for around, secret in IN_CONTEXT]
    + list(" \n\t\"'\\:=,@%<>{}[]/-.中é1a")
    + ["password", "token", "Bearer ", "\\n", "\\u0040", "%40", "<email:0123abcd>", "…[cut]"]
)


@settings(max_examples=400)
@given(st.lists(PIECES, max_size=8).map("".join))
def test_any_text_is_redacted_once_and_for_all_and_alike_inside_json(text):
    redacted = redactor.text(text)
    assert other.text(redacted) == redacted
    assert json.loads(redactor.json(json.dumps(text, ensure_ascii=False))) == redacted


@pytest.mark.parametrize("pattern", ["zq-[0-9]{8}", r"\bzq-\d+\b", r"(?m)^zq\S+$"])
def test_a_users_pattern_is_named_and_its_match_is_gone(pattern):
    own = Redactor(key="one", patterns={"ticket": pattern})
    redacted = own.json(json.dumps({"note": "use\nzq-40417788"}))
    assert json.loads(redacted) == {"note": f"use\n{own.text('zq-40417788')}"}
    assert "<ticket:" in redacted
    assert "40417788" not in redacted


def test_a_users_pattern_leaves_pseudonyms_alone():
    own = Redactor(key="one", patterns={"long": r"\S{8,}", "bracket": ">"})
    once = own.text("ada@example.com 12345678")
    assert len(PSEUDONYM.findall(once)) == 2
    assert own.text(once) == once


@pytest.mark.parametrize(
    ("patterns", "problem"),
    [({"a": "hunter2("}, "not valid"), ({"a": "x*"}, "empty"), ({"a b": "x"}, "name")],
)
def test_a_bad_pattern_is_refused_without_being_quoted(patterns, problem):
    with pytest.raises(InputError, match=problem) as raised:
        Redactor(key="one", patterns=patterns)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("secret", [chars(24), 'two words "quoted" 9', "back\\new-slash"])
def test_a_secret_of_the_environment_is_found_even_if_set_later(monkeypatch, secret):
    early = Redactor(key="one")
    assert early.text(f"got {secret}.") == f"got {secret}."
    monkeypatch.setenv("ACME_TOKEN", secret)
    assert PSEUDONYM.sub("@@", early.json(json.dumps(f"got {secret}."))) == '"got @@."'


def test_ordinary_values_of_the_environment_stay(monkeypatch):
    variables = {
        "POSTGRES_PASSWORD": "postgres",
        "TOKEN_FILE": "token-2.txt",
        "GOOGLE_APPLICATION_CREDENTIALS": "/etc/app/key.json",
        "MAX_TOKENS": "10000000",
    }
    for name, value in {**variables, "DATABASE_URL": "mysql://app:Zx81-pass@db/shop"}.items():
        monkeypatch.setenv(name, value)
    own = Redactor(key="one")
    assert not has_pseudonym(own.text(" ".join(variables.values())))
    assert has_pseudonym(own.text("denied for Zx81-pass"))


@pytest.mark.parametrize("number", ["13812345678", "138-1234-5678", "4111111111111111"])
@pytest.mark.parametrize("escaped", [False, True])
def test_full_width_digits_get_the_pseudonym_of_plain_ones(number, escaped):
    wide = "".join(chr(ord(each) + 0xFEE0) for each in number)
    redacted = redactor.json(json.dumps(f"第１条，电话：{wide}。", ensure_ascii=escaped))
    assert json.loads(redacted) == f"第１条，电话：{redactor.text(number)}。"
    assert has_pseudonym(redacted)


def test_a_users_pattern_may_be_written_in_full_width_digits():
    assert has_pseudonym(
        Redactor(key="one", patterns={"staff": "工号[０-９]{3}"}).text("工号１２３")
    )


@pytest.mark.parametrize("layers", [1, 2])
@pytest.mark.parametrize("encode", [b64encode, encodebytes])
def test_base64_goes_whole_if_its_text_holds_a_secret(encode, layers):
    def blob(text):
        for _ in range(layers):
            text = encode(text.encode()).decode().strip()
        return text

    harmless = "The parser reads each line of the file and keeps the dates that it finds there.\n"
    assert redactor.text(f"data: {blob(harmless)}") == f"data: {blob(harmless)}"
    assert (
        PSEUDONYM.sub("@@", redactor.text(f"data: {blob(f'{harmless}PW=hunter2')}")) == "data: @@"
    )


def test_colour_codes_around_a_secret_stay():
    redacted = redactor.text("\x1b[1mpass\x1b[Kword\x1b[0m: \x1b[32mhun\x1b[Kter2\x1b[0m")
    shown = redactor.value({"password": "hunter2"})["password"]
    assert redacted == f"\x1b[1mpass\x1b[Kword\x1b[0m: \x1b[32m{shown}\x1b[0m"


def test_a_mobile_number_of_any_country_is_found():
    missed = []
    for region in phonenumbers.SUPPORTED_REGIONS:
        example = phonenumbers.example_number_for_type(region, phonenumbers.PhoneNumberType.MOBILE)
        number = example and phonenumbers.format_number(example, NATIONAL)
        digits = sum(map(str.isdigit, number or ""))
        if digits >= 6:
            assert PSEUDONYM.sub("@@", redactor.text(f"Phone: {number}")) == "Phone: @@"
        if digits >= 9 and not has_pseudonym(redactor.text(f"Try Ana, {number} today")):
            missed.append(region)
    assert len(missed) < 5


@pytest.mark.parametrize("start", ["", "password: ", "a,password\n", "(a, password) VALUES ("])
@pytest.mark.parametrize(
    "unit", [" ", "'", '"', "(", "\\", "password ", "token a1B2c3D4e5F6 ", "<td>password</td>"]
)
def test_hostile_text_is_redacted_and_not_dropped(start, unit):
    redacted = redactor.text(f"{start}{unit * 3000}\n\nada@example.com")
    assert PSEUDONYM.search(redacted[-20:])
    assert other.text(redacted) == redacted


@pytest.mark.parametrize("margin", ["{:6}\t", "{:6}→", "{}:", "+", "> ", "web-1  | "])
@pytest.mark.parametrize(
    "text", ["kind: Secret\ndata:\n  mail: @@", "password: |\n  @@\nuser: ada", "[secrets]\na = @@"]
)
def test_a_margin_before_each_line_hides_nothing(margin, text):
    lines = enumerate(text.split("\n"), start=9)
    around = "".join(f"{margin.format(number)}{line}\r\n" for number, line in lines)
    assert PSEUDONYM.sub("@@", redactor.text(around.replace("@@", "hunter2"))) == around
