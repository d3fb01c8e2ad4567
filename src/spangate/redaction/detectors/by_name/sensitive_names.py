"""Telling names: which names give a secret away, and which values then count as one."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from functools import cache, lru_cache
from typing import Final, NamedTuple

from spangate.redaction.detectors.value_heuristics import (
    is_hash_or_id,
    is_opaque,
    is_ordinary,
    is_password_like,
    is_placeholder,
    is_random,
    is_scrambled,
    is_token,
    is_unlike_an_id,
    is_uuid,
    stands_out,
)
from spangate.text import lazy_regex

MAX_NAME: Final = 80

Test = Callable[[str], bool]


class Sensitivity(NamedTuple):
    """What a name says of a value, by how close the two stand."""

    kind: str
    accepts: Test  # a value that is assigned to the name
    linked: Test  # one that a sentence, a block or a call ties to it
    nearby: Test  # one that only stands near it
    certain: bool = False  # even a plain word is a secret here
    spelling: re.Pattern[bytes] | None = None  # of values that may hold spaces, such as numbers


def _never(_value: str) -> bool:
    return False


def _is_long_random(value: str) -> bool:
    return len(value) >= 12 and is_random(value) and not is_uuid(value)


def _is_password_alone(value: str) -> bool:
    return is_password_like(value) and not is_uuid(value)


def _is_one_word(value: str) -> bool:
    return len(value) >= 6 and " " not in value and not is_ordinary(value)


# What else stands under `password`: a package's version, or what a form says of a bad one.
_NO_PASSWORD: Final = lazy_regex(
    r"[\^~<>=]{0,2}\d{1,2}(?:\.\d{1,4})+|[\w ']{0,40}\b(?:is (?:required|invalid|incorrect)"
    r"|too (?:short|long|common|weak|similar)|be (?:blank|empty|null)|(?:not|\w+n't) match"
    r"|at least (?:\d|one)|must (?:contain|include|match))[\w ,.()'-]{0,100}"
)
_CAPTION: Final = lazy_regex(
    r"(?=[A-Z])(?:(?:New|Old|Current|Confirm|Repeat|Your|Enter your) )?(.*?):?"
)


def _is_filled(value: str) -> bool:
    return not (is_placeholder(value) or _NO_PASSWORD.fullmatch(value) or _is_caption(value))


def _is_caption(value: str) -> bool:
    """True of `Password` and `Mot de passe`, as a file of translations has them."""
    caption = _CAPTION.fullmatch(value) if len(value) < 32 and not value.isupper() else None
    term = caption and _terms().fullmatch(caption[1].lower())
    return bool(term and term.lastindex == 1 and "secret" not in term[0])


def _is_long_base64(value: str) -> bool:
    return len(value) >= 32 and is_opaque(value) and not is_hash_or_id(value) and "." not in value


def _is_random_key(value: str) -> bool:
    return is_opaque(value) or (_is_long_random(value) and not is_hash_or_id(value))


def _is_keylike(value: str) -> bool:
    has_symbol = re.search("[!#$%^&*]", value[1:]) is not None
    is_typed = has_symbol and (is_password_like(value) or is_scrambled(value))
    return is_typed or _is_random_key(value)


_NUMBER: Final = lazy_regex(
    rb"(?<![\w.+-])(?:\+ ?|\(\+?(?=[\d -]{1,7}\)))?\d"
    rb"(?:(?:[ ./-]|\) ?| ?\(| - |\xc2\xa0)?\d){2,23}[Xx]?(?![\w@])"
)
_DOCUMENT: Final = lazy_regex(
    rb"(?<![\w.-])(?!0x)(?:[A-Z]{1,5}[ -]){0,2}[A-Za-z]{0,9}\d[A-Za-z\d]{0,30}"
    rb"(?:(?: [A-Z]{4})?[ ./-]{1,2}[A-Z]{0,4}\d[A-Z\d]{0,12}){0,7}"
    rb"(?:[ -][A-Z]\b(?! [a-z]))?(?![\w@])"
)
_CODE: Final = lazy_regex(
    rb"(?<![\w.-])(?:\d{3,4}(?: \d{3,4}){1,2}|[A-Z]{0,5}-?\d[A-Z\d-]{2,11})(?![\w@])"
)
_BACKUP_CODE: Final = lazy_regex(
    rb"(?<![\w-])(?:\d{4} \d{4}|[A-Za-z\d]{3,8}(?:-[A-Za-z\d]{3,8}){1,7}"
    rb"|(?=[A-Za-z]{0,19}\d)[A-Za-z\d]{6,32})(?![\w-])"
)
_PHRASE_WORD: Final = rb"(?!(?:the|and|for|your|with|are|not|from)\b)[a-z]{3,8}\b"
_PHRASE: Final = lazy_regex(
    rb"\b%s(?:[\s,\"'-]{1,12}(?:\d\d?[.):] {0,3})?%s){11,24}" % (_PHRASE_WORD, _PHRASE_WORD)
)
_DATE: Final = lazy_regex(
    r"(?:19|20)\d\d[/.-]\d\d?[/.-]\d\d?(?: \d\d)?|\d\d?[/.-]\d\d?[/.-](?:19|20)\d\d"
)


def _spelled(kind: str, spelling: re.Pattern[bytes], digits: range) -> Sensitivity:
    def accepts(value: str) -> bool:
        if not spelling.fullmatch(value.strip().encode()) or _DATE.fullmatch(value):
            return False
        return sum(map(str.isdigit, value)) in digits

    return Sensitivity(kind, accepts, accepts, _never, spelling=spelling)


SECRET: Final = Sensitivity("secret", _is_filled, stands_out, _is_password_alone, certain=True)
LIKELY: Final = Sensitivity("secret", is_token, stands_out, _is_password_alone)
_ABBREVIATED: Final = LIKELY._replace(accepts=_is_one_word)  # `pwd` is also a folder
TOKEN: Final = Sensitivity("secret", is_token, is_password_like, _is_long_random)
KEY: Final = Sensitivity("secret", _is_keylike, _is_random_key, _never)
# A bare `key` or a `primary_key` is nearly always a record's, and then no more than a hash.
_RECORD_KEY: Final = Sensitivity("secret", _is_long_base64, _never, _never)
# Words such as "login" name no value, but say that a password may be near.
HINT: Final = Sensitivity("secret", _never, is_unlike_an_id, is_unlike_an_id)
PHRASE: Final = _spelled("secret", _PHRASE, range(50))
BACKUP_CODES: Final = _spelled("secret", _BACKUP_CODE, range(65))
_ONE_TIME_CODE: Final = _spelled("secret", _CODE, range(3, 13))
_PIN: Final = _spelled("secret", _CODE, range(4, 13))
_PHONE: Final = _spelled("phone", _NUMBER, range(6, 18))
_SSN: Final = _spelled("ssn", _NUMBER, range(9, 16))
_CARD: Final = _spelled("card", _NUMBER, range(12, 20))
_BANK: Final = _spelled("bank_account", _DOCUMENT, range(6, 35))
_IDENTITY: Final = _spelled("national_id", _DOCUMENT, range(4, 25))


def _each(firsts: str, lasts: str) -> str:
    return " ".join(f"{first}_{last}" for first in firsts.split() for last in lasts.split())


# `_` stands for any separator or none, so that `api_key` covers `X-Api-Key` and `apiKey`.
# Each row has terms that count inside any word, and terms that count only as whole words.
_VOCABULARY: Final = (
    (
        SECRET,
        (
            "pass_words? passwd pass_phrase pass_code secrets? credentials? authorization",
            _each("api access private priv secret signing encryption master account", "keys?"),
            _each("subscription auth license licence shared hmac recovery unseal stream", "keys?"),
            _each("access refresh auth api bearer session security private", "tokens?"),
            _each("db smtp mysql admin user root redis mail ftp store key bind require", r"pass\b"),
            _each("db mysql admin user root bind", r"pwd?\b"),
            "authtok hashpw security_answer secret_answer masterauth",
            "passwort kennwort mot_de_passe contrase[nñ]a palavra_passe wachtwoord",
            "l[oö]senord adgangskode passord salasana",
            "has[lł]o jelsz[oó] şifre kata_sandi m[aậ]t_kh[aẩ]u",
            "парол[ьяею] κωδικός סיסמה كلمة_المرور كلمة_السر رمز_عبور पासवर्ड รหัสผ่าน",
            "密码 密碼 口令 密钥 秘钥 私钥 令牌 パスワード 暗証番号 비밀_번호 암호",
        ),
        "psk senha heslo parola sifre",
    ),
    (LIKELY, ("secure_string community_string authentication_string",), "creds [a-z]*pass clave"),
    (_ABBREVIATED, (), "pwd pw pswd mdp"),
    (
        TOKEN,
        ("token cookies? sess_id jsessionid", _each("github gitlab gh devops ado", r"pat\b")),
        "auth bearer jwt salt pepper sessionid csrf xsrf hmac totp",
    ),
    (KEY, (), "keys?"),
    (
        PHRASE,
        ("mnemonic words?_seed wallet_seed 助记词", _each("seed recovery backup", "phrase words")),
        "seed",
    ),
    (BACKUP_CODES, (_each("backup recovery scratch", "codes?"),), ""),
    (
        _ONE_TIME_CODE,
        (
            _each("verification security one_time sms 2_fa mfa auth authentication", "code"),
            _each("authenticator access login reset door factor", "code"),
            "best[aä]tigungscode code_de_v[eé]rification c[oó]digo_de_verifica(?:ci[oó]n|ção)",
            "код_подтверждения проверочный_код код_из_смс",
            "验证码 驗證碼 校验码 認証コード 確認コード 인증_번호",
        ),
        "cv[vc]",
    ),
    (_PIN, (), "pin otp mfa 2_fa"),
    (
        _PHONE,
        (
            "telephone cellphone msisdn whatsapp tel[eé]fon[eo]? téléphone телефон contact_number",
            "callback_number 电话号?码? 電話番?号? 手机号?码? 전화번?호?",
        ),
        "phones? mobile tel fax celular m[oó]vil",
    ),
    (_SSN, ("social_security s[eé]curit[eé]_sociale seguridad_social sozialversicherung",), "ssn"),
    (_CARD, (r"card_num(?:ber)? card_no\b credit_card debit_card cc_num(?:ber)? 卡号",), ""),
    (
        _BANK,
        (
            _each("account routing transit aba", r"num(?:ber)? no\b"),
            "bank_account sort_code kontonummer de_compte de_cuenta 银行账号 口座番号",
        ),
        "iban bban clabe bsb acct",
    ),
    (
        _IDENTITY,
        (
            _each("national tax taxpayer government citizen vat", "id(?:entity|entification)?"),
            _each("id tax vat license licence nhs medicare insurance pan", r"number no\b"),
            "id_card passport national_insurance driver'?_s?_licen[cs]e driving_licen[cs]e",
            "reisepass ausweis passeport pasaporte",
            "aadhaa?r personnummer codice_fiscale steuer_id steuernummer 身份证号?码? 护照号?码?",
        ),
        "itin ein tin nino cpf cnpj dni nif curp pesel bsn nric tfn",
    ),
    (
        HINT,
        (
            _each("log logged sign signed", r"in\b"),
            r"authenticate\b user_name get_connection http_only",
        ),
        "mysqli sensitive",
    ),
)
# Too common in code and prose to look at unless a value seems to follow.
_COMMON: Final = ("[a-z]*pass", "keys?")


def _any_of(terms: Iterable[str]) -> str:
    """Sorted, so that RE2 shares their beginnings, which halves the time to warm up."""
    return "|".join(sorted(terms)).replace("_", "[ _.-]?").replace(r"\b", "")


def _whole_words(terms: list[str], in_json: bool) -> str:
    """An RE2 pattern for terms that stand apart, or begin with a capital as in `userPin`."""
    capitalised = _any_of(f"{term[0].upper()}(?i:{term[1:]})" for term in terms)
    edges = {r"\b|_": terms}
    if in_json:  # where a word may follow `\n`, and `\nIf` is no NIF
        like_escapes = [term for term in terms if term[0] in "nrt"]
        edges = {
            r"\b|_|\\[bfnrt]": [term for term in terms if term not in like_escapes],
            r"^|[^A-Za-z\d\\]|\\[bfnrt]": like_escapes,
        }
    apart = "|".join(f"(?:{edge})(?i:{_any_of(some)})" for edge, some in edges.items() if some)
    return rf"(?:{apart}|[a-z\d](?:{capitalised}))"


def mention_patterns(in_json: bool) -> tuple[str, str, str]:
    """Return RE2 patterns that between them match part of every telling name.

    The part is the first group, if there is one.
    """
    anywhere = {term for _, lines, _ in _VOCABULARY for term in " ".join(lines).split()}
    alone = [term for *_, terms in _VOCABULARY for term in terms.split() if term not in _COMMON]
    return (
        rf"(?i:{_any_of(anywhere - {'token'})})|[A-Z]_KEY\b"  # `tokens` are counts
        rf"|(?:(?i:token)|{_whole_words(alone, in_json)})(?:\b|[_\d]|[A-Z][a-z])",
        r"((?i:pass))"
        r"""(?:_|[\\"'*]* ?[:=,;|>)]|\\*["']|\t|\\t|  | \S*\d| is )|[_,;.|\t]((?i:pass))\b""",
        rf"({_whole_words(['keys?'], in_json)})(?:[_-][A-Za-z_]+|[A-Z][a-z]+)?\d?[^\w.(]+"
        r"(?:(?:is|value|base64|hex|n|data|\d|Fernet\(b)\W+)*[A-Za-z+/_#-]{0,24}\d[\w+/=!#-]{2}",
    )


# A word that may follow the term without changing what the name means.
_SUFFIX: Final = lazy_regex(
    r"(?: ?(?:\d+|value|string|str|text|hash|digest|confirm|confirmation|base|b 64"
    r"|header|prod|production"
    r"|dev|staging|test|live|new|old|raw|plain|numbers?|nummer|num|no|nr|code|again|repeat"
    r"|equals))*"
)
_DESCRIPTIVE_WORDS: Final = """
    type kind title description format pattern regex ref required name user username login id uid
    uuid sid arn status state url uri link endpoint host port path dir file filename domain region
    scope provider method mode scheme label message msg error version database at date time
    timestamp expires expiry expiration ttl timeout age lifetime count length len size limit usage
    used budget cost price index offset policy strength hint prompt placeholder field prefix
    algorithm alg class model enabled changed updated created attempt address symbol namespace
    commit sha digest fingerprint checksum hash rev revision tag image bucket hostname project
    tenant nonce etag request trace span order ticket email issuer audience last build job run
    reference confirmation
"""
_DESCRIPTIVE: Final = frozenset(_DESCRIPTIVE_WORDS.split())
_FILE_ENDING: Final = lazy_regex(
    r"\.(?:[ch]|py|go|[cm]?js|tsx?|rb|rs|java|php|sh|md|txt|json|ya?ml|html)\Z"
)
_QUESTION: Final = lazy_regex(r"(?:has|is|use|uses|needs|requires?|show|include|allow|no|forgot) ")
_HARMLESS: Final = lazy_regex(
    r"(?:page|next|prev|previous|continuation|pagination|cursor|sync|resume|idempotency|request"
    r"|^client|cancel|cancellation|progress|eos|bos|pad|unk|sep|cls|mask|stop|start|end|first|last"
    r"|per|input|output|max|num|total) ?token$"
    r"|(?:public|pub|publishable|cache|sort|primary|foreign|partition|idempotency"
    r"|object|s 3|routing"
    r"|hash|range|row|unique|lookup|project|issue|file|dedup|group|index|trace|span|host) ?keys?$"
    r"|(?:boarding|day|season|first|second|single|render|to|by|must|all|tests?) pass$"
    r"|(?:by|com|sur|tres|over|under|low|high|band|get|ask|ssh)pass$"
)
_WORD_BREAK: Final = lazy_regex(
    r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|(?<=[A-Za-z])(?=\d)|[\x00-&(-/:-@\[-`{-~]+"
)
_FORM_WORDS: Final = lazy_regex(
    r"(?i)input|field|text ?box|\bbox\b|\b(?:name|id|type|label|placeholder)\b"
)
_SCHEME: Final = lazy_regex(
    r"(?i)(?:bearer|basic|token|digest|negotiate|ntlm|ssws|bot|api-?key|key) +"
)


def words_of(name: str) -> list[str]:
    """Return the words of a name in lower case, whatever joins them."""
    return _WORD_BREAK.sub(" ", name[-MAX_NAME:]).lower().split()


@lru_cache(maxsize=8192)
def classify_name(name: str) -> Sensitivity | None:
    """Return what the name of a field, a variable or a header says of its value, if anything."""
    words = " ".join(words_of(name))
    matches = list(_terms().finditer(words))
    if matches and matches[-1].end() - matches[-1].start() < 5 and is_random(name):
        return None  # a few letters that happen to spell a term
    # The last term says most, as in `password_reset_token`, but a weak one yields: `secret_key_2`.
    for match in reversed(matches):
        verdict = _VOCABULARY[(match.lastindex or 0) - 1][0]
        if verdict is KEY and re.fullmatch(r"(?:primary )?keys?(?: \d)?", words):
            return _RECORD_KEY
        if _HARMLESS.search(words[: match.end()]) or (verdict is HINT and match != matches[0]):
            continue
        if _FILE_ENDING.search(name):
            return HINT
        suffix = _SUFFIX.match(words, match.end())
        if suffix and suffix.end() == len(words):
            if name.endswith("_PASS") and name.isupper():
                return SECRET
            return LIKELY if verdict is SECRET and _QUESTION.match(words) else verdict
        if inner := _with_more_words(verdict, words[match.end() :]):
            return inner
    return None


def _with_more_words(verdict: Sensitivity, rest: str) -> Sensitivity | None:
    """What a term says when other words follow it, as in `PASSWORD_ADMIN` or `token_count`."""
    if rest[0].isascii() and rest[0] != " ":
        return None  # part of a longer word, as in `secretary`
    if any(map(is_descriptive, rest.split())):
        return None
    if verdict is TOKEN:
        return TOKEN._replace(accepts=is_password_like)
    return LIKELY if verdict is SECRET else verdict


@cache
def _terms() -> re.Pattern[str]:
    """A group for each row. The longest term wins, as it starts first: `access token`."""
    rows = (
        "|".join(sorted(" ".join(lines).split(), key=len, reverse=True) or ["(?!)"])
        + rf"|\b(?:{'|'.join(alone.split()) or '(?!)'})\b"
        for _, lines, alone in _VOCABULARY
    )
    pattern = "|".join(f"({row})" for row in rows).replace("_", " ?")
    return re.compile(pattern, re.ASCII)


def telling_field(label: str) -> Sensitivity | None:
    """Return what a label, a selector or a description of a form field says of what it holds."""
    verdict = classify_name(_FORM_WORDS.sub(" ", label[-MAX_NAME:]))
    return None if verdict is HINT else verdict


@lru_cache(maxsize=4096)
def is_descriptive(name: str) -> bool:
    """Return whether a name is of something about a secret, such as its `type` or its `user`."""
    words = words_of(name)
    return bool(words) and not _DESCRIPTIVE.isdisjoint((words[-1], words[-1].removesuffix("s")))


def scheme_length(value: str) -> int:
    """Return the length of a leading `Bearer ` or the like, which is no part of the secret."""
    scheme = _SCHEME.match(value)
    return scheme.end() if scheme else 0
