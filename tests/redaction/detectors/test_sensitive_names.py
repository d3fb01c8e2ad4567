"""Which names are sensitive."""

import pytest

from spangate.redaction.detectors.by_name import sensitivity
from spangate.redaction.detectors.by_name.name_classifier import (
    _SENSITIVITY_BY_CATEGORY,
    classify_name,
)
from spangate.redaction.detectors.by_name.vocabulary import _VOCABULARY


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
