"""Finds the secrets in one text: undoes its encodings, and runs the detectors that may match."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator
from typing import Final, TypeAlias

from spangate.redaction.detectors.base import Detector, SecretMatch
from spangate.redaction.detectors.value_heuristics import is_password_like
from spangate.redaction.encodings import (
    ARGUMENT_LIST,
    BACKSLASH_ESCAPES,
    BASE64_TEXT_START,
    LINE_MARGINS,
    PERCENT_ESCAPES,
    TWO_MARGINS,
    WHOLE_TEXT_ENCODINGS,
    DecodedText,
    TextEncoding,
    read_base64,
)
from spangate.redaction.prefilter import BASE64, Hit, Prefilter, compile_re2
from spangate.redaction.replacement_markers import MASK_BYTE, mask_markers

MAX_BASE64_DEPTH: Final = 3

# Takes the kind of a secret and the secret, and returns its pseudonym.
Pseudonymize: TypeAlias = Callable[[str, bytes], bytes]


class SecretScanner:
    """Finds the secrets in a text, by their formats and by the names beside them."""

    def __init__(self, prefilter: Prefilter, exempt: Container[str]) -> None:
        self.prefilter = prefilter
        self._exempt = exempt

    def replace_secrets(self, text: bytes, pseudonymize: Pseudonymize) -> bytes:
        """Return the text with a pseudonym in place of each secret."""
        if self.prefilter.is_short(text) and not self.prefilter.match(text):
            return text
        parts = []
        position = 0
        for (start, end, kind), secret in self.iter_secrets(text):
            parts += [text[position:start], pseudonymize(kind, secret)]
            position = end
        return b"".join([*parts, text[position:]])

    def iter_secrets(self, text: bytes, depth: int = 0) -> Iterator[tuple[SecretMatch, bytes]]:
        """Yield, in order, where each secret is in the text, and the secret once it is decoded.

        `depth` counts the layers of base64 around the text.
        """
        decoded, layers, hits = self._decode(mask_markers(text))
        matches = self._run_detectors(decoded, hits)
        unescaped: dict[SecretMatch, bytes] = {}
        if PERCENT_ESCAPES in hits:
            unescaped = dict(self._iter_encoded_secrets(decoded, PERCENT_ESCAPES))
        if unescaped:
            matches = [match for match in matches if not _starts_in_escape(decoded, match)]
            matches += unescaped
        if ARGUMENT_LIST in hits:
            for match, secret in self._iter_encoded_secrets(decoded, ARGUMENT_LIST):
                if secret == decoded[match.start : match.end]:  # it lies within one argument
                    matches.append(match)
        if BASE64 in hits and depth < MAX_BASE64_DEPTH:
            matches += self._iter_base64_secrets(decoded, depth)

        for match in _merge_overlaps(_drop_false_emails(decoded, matches)):
            start, end, kind = match
            secret = decoded[start:end]
            for layer in reversed(layers):
                start, end = layer.to_original(start, end)
            if MASK_BYTE in secret:
                secret = text[start:end]
            elif kind != "secret":  # a password's `%41` may be meant literally
                secret = unescaped.get(match, secret)
            yield SecretMatch(start, end, kind), secret

    def _decode(self, text: bytes) -> tuple[bytes, list[DecodedText], list[Hit]]:
        """Return the text with its encodings undone, each layer of that, and the result's hits."""
        layers = []
        if b"\\" in text:  # its trigger leaves out `\n`, which nearly all JSON has
            layers.append(DecodedText(text, BACKSLASH_ESCAPES))
            text = layers[0].text
        hits = self.prefilter.match_plain_text(text)
        for encoding in WHOLE_TEXT_ENCODINGS:
            if encoding is BACKSLASH_ESCAPES or encoding not in hits:
                continue
            if encoding is LINE_MARGINS and not _may_margins_matter(text, hits):
                continue
            layers.append(DecodedText(text, encoding))
            if layers[-1].text != text:
                text = layers[-1].text
                hits = self.prefilter.match_plain_text(text)
        return text, layers, hits

    def _run_detectors(self, text: bytes, hits: Iterable[Hit]) -> list[SecretMatch]:
        matches: list[SecretMatch] = []
        for hit in hits:
            if not isinstance(hit, Detector):
                continue
            if hit.search:
                matches += hit.search(compile_re2(hit.pattern), text, self._exempt)
            else:
                matches += _iter_matches(hit, text)
        return matches

    def _iter_encoded_secrets(
        self, text: bytes, encoding: TextEncoding
    ) -> Iterator[tuple[SecretMatch, bytes]]:
        """Decode each line that uses this encoding, and yield as `iter_secrets` does."""
        trigger, line_end = compile_re2(encoding.trigger), 0
        while escape := trigger.search(text, line_end):
            line_start = text.rfind(b"\n", 0, escape.start()) + 1
            line_end = text.find(b"\n", escape.end()) + 1 or len(text)
            line = DecodedText(text[line_start:line_end], encoding)
            matches = self._run_detectors(line.text, self.prefilter.match_plain_text(line.text))
            for match in _drop_false_emails(line.text, matches):
                start, end = line.to_original(match.start, match.end)
                secret = line.text[match.start : match.end]
                yield SecretMatch(line_start + start, line_start + end, match.kind), secret

    def _iter_base64_secrets(self, text: bytes, depth: int) -> Iterator[SecretMatch]:
        """Yield each whole run of base64 whose text holds a secret."""
        pattern, end = compile_re2(BASE64_TEXT_START), 0
        while match := pattern.search(text, end):
            start = match.start(1)
            end, content = read_base64(text, start)
            if content and (_is_login(content) or any(self.iter_secrets(content, depth + 1))):
                yield SecretMatch(start, end, "secret")


def _iter_matches(detector: Detector, text: bytes) -> Iterator[SecretMatch]:
    """Yield the matches of a detector's pattern that it confirms."""
    pattern, position = compile_re2(detector.pattern), 0
    while position < len(text) and (match := pattern.search(text, position)):
        start, match_end = match.span(min(pattern.groups, 1))
        end = detector.confirm(text, start, match_end) if detector.confirm else match_end
        if end is None:
            # A number that fails its checksum may overlap one that passes.
            position = start + 1 if detector.kind in ("card", "iban") else match_end
            continue
        position = max(end, start + 1)
        # A masked marker keeps its brackets, which a user's pattern could match.
        if text[start - 1 : start] == MASK_BYTE:
            start += 1
        if text[end : end + 1] == MASK_BYTE:
            end -= 1
        if start < end:
            yield SecretMatch(start, end, detector.kind)


def _may_margins_matter(text: bytes, hits: list[Hit]) -> bool:
    """Return whether to strip margins. They hide no name or value, only which belongs to which."""
    if all(isinstance(hit, TextEncoding) for hit in hits):
        return False
    return compile_re2(TWO_MARGINS).search(text) is not None


def _is_login(text: bytes) -> bool:
    """Return whether a text is `user:password`, as basic authentication and Docker encode it."""
    user, _, password = text.decode(errors="replace").strip().partition(":")
    return user.islower() and ":" not in password and is_password_like(password)


def _starts_in_escape(text: bytes, match: SecretMatch) -> bool:
    """Return whether an email begins in an escape, like `20ada@...` in `to%20ada@example.com`."""
    if match.kind != "email" or match.start == 0:
        return False
    return PERCENT_ESCAPES.escape.match(text, match.start - 1) is not None


def _drop_false_emails(text: bytes, matches: list[SecretMatch]) -> list[SecretMatch]:
    """Drop the "email" that the password and the host form in `user:password@example.com`."""
    secret_ends = {match.end for match in matches if match.kind == "secret"}
    return [
        match
        for match in matches
        if match.kind != "email" or text.find(b"@", match.start, match.end) not in secret_ends
    ]


def _merge_overlaps(matches: list[SecretMatch]) -> list[SecretMatch]:
    """Return the matches in order, with those that overlap joined under the first one's kind."""
    merged: list[SecretMatch] = []
    for match in sorted(matches, key=lambda match: (match.start, -match.end)):
        if not merged or match.start >= merged[-1].end:
            merged.append(match)
        elif match.end > merged[-1].end:
            merged[-1] = merged[-1]._replace(end=match.end)
    return merged
