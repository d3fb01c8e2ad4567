"""Cards and phone numbers. `samples.py` has more of both."""

import phonenumbers

from spangate.redaction import PSEUDONYM, Redactor, has_pseudonym

redactor = Redactor(key="one")


NATIONAL = phonenumbers.PhoneNumberFormat.NATIONAL


def test_a_card_is_found_beside_other_numbers():
    redacted = redactor.text("2024 4111 1111 1111 1111 123")
    assert redacted == f"2024 {redactor.text('4111 1111 1111 1111')} 123"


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
