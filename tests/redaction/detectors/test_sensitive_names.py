"""Which names are sensitive."""

import random
import string

import pytest

from spangate.redaction.detectors.by_name import sensitivity
from spangate.redaction.detectors.by_name.name_classifier import (
    _SENSITIVITY_BY_CATEGORY,
    classify_name,
)
from spangate.redaction.detectors.by_name.vocabulary import _VOCABULARY
from spangate.redaction.detectors.value_heuristics import is_non_word


def test_every_category_of_terms_has_a_sensitivity():
    assert _VOCABULARY.keys() == _SENSITIVITY_BY_CATEGORY.keys()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("dbPassword", sensitivity.SECRET),
        ("password_hash", sensitivity.SECRET),
        ("PASSWORD_ADMIN", sensitivity.LIKELY_SECRET),
        ("has_password", sensitivity.LIKELY_SECRET),
        ("password_reset_token", sensitivity.TOKEN),
        ("TOKEN_WEATHER", sensitivity.LIKELY_TOKEN),
        ("stripe_key", sensitivity.KEY),
        ("primary_key", sensitivity.RECORD_KEY),
        ("userPin", sensitivity.PIN),
        ("login", sensitivity.LOGIN_HINT),
        ("password_file", None),
        ("next_page_token", None),
        ("secretary", None),
    ],
)
def test_a_name_is_classified_by_its_last_term_and_the_words_around_it(name, expected):
    assert classify_name(name) is expected


def test_only_non_words_count_as_linked_or_nearby():
    """The search near a name drops all other values before it asks the name's sensitivity."""
    draw = random.Random(1)
    alphabets = (string.ascii_lowercase, string.ascii_letters, string.hexdigits, string.printable)
    values = ["".join(draw.choices(each, k=draw.randint(4, 48))) for each in alphabets * 200]
    levels = [each for each in vars(sensitivity).values() if type(each) is sensitivity.Sensitivity]
    accepted = {
        value
        for level in levels
        for value in values
        if not level.value_format and (level.accepts_linked(value) or level.accepts_nearby(value))
    }
    assert accepted and accepted == set(filter(is_non_word, values))
