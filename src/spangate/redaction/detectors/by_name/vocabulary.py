"""The terms that make a name sensitive, and the patterns that are built from them."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cache
from typing import Final

from msgspec import Struct

from spangate.text import lazy_regex


class _Terms(Struct, frozen=True):
    """Small patterns in lower case, separated by spaces.

    `_` stands for any separator or none, so that `api_key` covers `X-Api-Key` and `apiKey`.
    """

    anywhere: tuple[str, ...] = ()  # these count inside a longer word too
    whole_words: str = ""


def _combine(firsts: str, lasts: str) -> str:
    return " ".join(f"{first}_{last}" for first in firsts.split() for last in lasts.split())


# By category. `name_classifier` gives each category its sensitivity.
_VOCABULARY: Final = {
    "secret": _Terms(
        anywhere=(
            "pass_words? passwd pass_phrase pass_code secrets? credentials? authorization",
            _combine("api access private priv secret signing encryption master account", "keys?"),
            _combine("subscription auth license licence shared hmac recovery unseal", "keys?"),
            "stream_keys?",
            _combine("access refresh auth api bearer session security private", "tokens?"),
            _combine("db smtp mysql admin user root redis mail ftp store key", r"pass\b"),
            _combine("bind require", r"pass\b"),
            _combine("db mysql admin user root bind", r"pwd?\b"),
            "authtok hashpw security_answer secret_answer masterauth",
            "passwort kennwort mot_de_passe contrase[nñ]a palavra_passe wachtwoord",
            "l[oö]senord adgangskode passord salasana",
            "has[lł]o jelsz[oó] şifre kata_sandi m[aậ]t_kh[aẩ]u",
            "парол[ьяею] κωδικός סיסמה كلمة_المرور كلمة_السر رمز_عبور पासवर्ड รหัสผ่าน",
            "密码 密碼 口令 密钥 秘钥 私钥 令牌 パスワード 暗証番号 비밀_번호 암호",
        ),
        whole_words="psk senha heslo parola sifre",
    ),
    "likely_secret": _Terms(
        anywhere=("secure_string community_string authentication_string",),
        whole_words="creds [a-z]*pass clave",
    ),
    "abbreviated_password": _Terms(whole_words="pwd pw pswd mdp"),
    "token": _Terms(
        anywhere=(
            "token cookies? sess_id jsessionid",
            _combine("github gitlab gh devops ado", r"pat\b"),
        ),
        whole_words="auth bearer jwt salt pepper sessionid csrf xsrf hmac totp",
    ),
    "key": _Terms(whole_words="keys?"),
    "seed_phrase": _Terms(
        anywhere=(
            "mnemonic words?_seed wallet_seed 助记词",
            _combine("seed recovery backup", "phrase words"),
        ),
        whole_words="seed",
    ),
    "backup_codes": _Terms(anywhere=(_combine("backup recovery scratch", "codes?"),)),
    "one_time_code": _Terms(
        anywhere=(
            _combine("verification security one_time sms 2_fa mfa auth authentication", "code"),
            _combine("authenticator access login reset door factor", "code"),
            "best[aä]tigungscode code_de_v[eé]rification c[oó]digo_de_verifica(?:ci[oó]n|ção)",
            "код_подтверждения проверочный_код код_из_смс",
            "验证码 驗證碼 校验码 認証コード 確認コード 인증_번호",
        ),
        whole_words="cv[vc]",
    ),
    "pin": _Terms(whole_words="pin otp mfa 2_fa"),
    "phone": _Terms(
        anywhere=(
            "telephone cellphone msisdn whatsapp tel[eé]fon[eo]? téléphone телефон contact_number",
            "callback_number 电话号?码? 電話番?号? 手机号?码? 전화번?호?",
        ),
        whole_words="phones? mobile tel fax celular m[oó]vil",
    ),
    "ssn": _Terms(
        anywhere=("social_security s[eé]curit[eé]_sociale seguridad_social sozialversicherung",),
        whole_words="ssn",
    ),
    "card": _Terms(
        anywhere=(r"card_num(?:ber)? card_no\b credit_card debit_card cc_num(?:ber)? 卡号",)
    ),
    "bank_account": _Terms(
        anywhere=(
            _combine("account routing transit aba", r"num(?:ber)? no\b"),
            "bank_account sort_code kontonummer de_compte de_cuenta 银行账号 口座番号",
        ),
        whole_words="iban bban clabe bsb acct",
    ),
    "national_id": _Terms(
        anywhere=(
            _combine("national tax taxpayer government citizen vat", "id(?:entity|entification)?"),
            _combine("id tax vat license licence nhs medicare insurance pan", r"number no\b"),
            "id_card passport national_insurance driver'?_s?_licen[cs]e driving_licen[cs]e",
            "reisepass ausweis passeport pasaporte",
            "aadhaa?r personnummer codice_fiscale steuer_id steuernummer 身份证号?码? 护照号?码?",
        ),
        whole_words="itin ein tin nino cpf cnpj dni nif curp pesel bsn nric tfn",
    ),
    "login_hint": _Terms(
        anywhere=(
            _combine("log logged sign signed", r"in\b"),
            r"authenticate\b user_name get_connection http_only",
        ),
        whole_words="mysqli sensitive",
    ),
}


# ---- Terms in a name


@cache
def _compile_terms() -> re.Pattern[str]:
    """Return a pattern with a named group per category, for a name's words joined by spaces."""
    groups = []
    for category, terms in _VOCABULARY.items():
        alternatives = sorted(" ".join(terms.anywhere).split(), key=len, reverse=True)
        if terms.whole_words:
            alternatives.append(rf"\b(?:{terms.whole_words.replace(' ', '|')})\b")
        groups.append(f"(?P<{category}>{'|'.join(alternatives).replace('_', ' ?')})")
    return re.compile("|".join(groups), re.ASCII)


def find_terms(words: str) -> list[re.Match[str]]:
    """Return the terms in a name's words. `lastgroup` of each is its category.

    A longer term starts earlier, and so wins: `access token` over `token`.
    """
    return list(_compile_terms().finditer(words))


_CAPTION: Final = lazy_regex(
    r"(?=[A-Z])(?:(?:New|Old|Current|Confirm|Repeat|Your|Enter your) )?(?P<term>.*?):?"
)


def is_password_caption(value: str) -> bool:
    """Return whether a value is a caption, like `New password:` in a file of translations."""
    caption = _CAPTION.fullmatch(value) if len(value) < 32 and not value.isupper() else None
    term = caption and _compile_terms().fullmatch(caption["term"].lower())
    return bool(term and term.lastgroup == "secret" and "secret" not in term[0])


# ---- Terms in a text. These are RE2 patterns for part of a name: their group, if they have one.

# `pass` and `key` are so common in code and prose that they count only if a value seems to follow.
_COMMON_TERMS: Final = ("[a-z]*pass", "keys?")
PASS_PATTERN: Final = (
    r"""((?i:pass))(?:_|[\\"'*]* ?[:=,;|>)]|\\*["']|\t|\\t|  | \S*\d| is )"""  # `pass: `, `pass x1`
    r"|[_,;.|\t]((?i:pass))\b"  # `user,pass`
)


def build_key_pattern(*, in_json: bool) -> str:
    """Return a pattern for `key` with a value after it that has a digit."""
    return (
        f"({_match_whole_words(['keys?'], in_json)})"
        r"(?:[_-][A-Za-z_]+|[A-Z][a-z]+)?\d?"  # the rest of the name
        r"[^\w.(]+(?:(?:is|value|base64|hex|n|data|\d|Fernet\(b)\W+)*"  # what leads to the value
        r"[A-Za-z+/_#-]{0,24}\d[\w+/=!#-]{2}"
    )


def build_terms_pattern(*, in_json: bool) -> str:
    """Return a pattern for all terms but `pass` and `key`."""
    categories = _VOCABULARY.values()
    anywhere = {term for terms in categories for term in " ".join(terms.anywhere).split()}
    anywhere.remove("token")  # it has to end a word, since `tokens` are counts
    words = [term for terms in categories for term in terms.whole_words.split()]
    whole_words = _match_whole_words([term for term in words if term not in _COMMON_TERMS], in_json)
    return (
        rf"(?i:{_match_any(anywhere)})|[A-Z]_KEY\b"
        rf"|(?:(?i:token)|{whole_words})(?:\b|[_\d]|[A-Z][a-z])"
    )


def _match_any(terms: Iterable[str]) -> str:
    # Sorted, so that RE2 shares their prefixes, which halves its warm-up time.
    return "|".join(sorted(terms)).replace("_", "[ _.-]?").replace(r"\b", "")


def _match_whole_words(terms: list[str], in_json: bool) -> str:
    """Return a pattern for terms at the start of a word, or capitalized as in `userPin`."""
    terms_by_start = {r"\b|_": terms}
    if in_json:  # a word may follow the escape `\n`, but `\nIf` is not the term `nif`
        terms_by_start = {
            r"\b|_|\\[bfnrt]": [term for term in terms if term[0] not in "nrt"],
            r"^|[^A-Za-z\d\\]|\\[bfnrt]": [term for term in terms if term[0] in "nrt"],
        }
    at_word_start = "|".join(
        f"(?:{start})(?i:{_match_any(some)})" for start, some in terms_by_start.items() if some
    )
    capitalized = _match_any(f"{term[0].upper()}(?i:{term[1:]})" for term in terms)
    return rf"(?:{at_word_start}|[a-z\d](?:{capitalized}))"
