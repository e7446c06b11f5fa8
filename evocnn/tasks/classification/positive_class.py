"""Inferring the positive class of a binary task from its two class names."""

import re
from collections.abc import Collection, Sequence
from unicodedata import normalize

_NEGATION = "not"
"""Replaces each negating word and affix."""

_NEGATING_WORD = re.compile("no|non|not|without|wo")
_NEGATIVE_WORD = re.compile(r"\w*negatives?|negs?|absent|absence|false|none|nothing")
_POSITIVE_WORD = re.compile(r"\w*positives?|pos")
_NORMAL_WORD = re.compile("normals?|healthy|benign")
"""These make any name negative, as in `tomato healthy`."""
_NORMAL_NAME = re.compile(
    "controls?|ok|okay|good|pass|passed|clean|clear|intact|safe|valid|regular|typical|stable|"
    "acceptable|conforming|compliant|background|empty"
)
"""These are negative only if nothing else distinguishes the name, unlike in `remote control`."""

_CONDITION = re.compile(
    "(abnormal|affected|anomal|broken|cancer|covid|crack|damage|defect|dement|disease|fault|"
    r"finding|fracture|infect|injur|lesion|patholog|seizure|tumou?r)\w*"
)
"""An affix negates these even if the other class has another name, as with `uninfected`."""

_AFFIXED_WORDS = (
    re.compile(r"(?:non|without)(\w{3,})"),
    re.compile(r"not(\w{2,})"),
    re.compile(r"(?:no|un)(\w{2,})"),
    re.compile(r"(?:ab|anti|dis|il|im|in|ir)(\w{5,})"),
    re.compile(r"a(\w{6,})"),
    re.compile(r"(\w{3,})(?:free|less|neg|absent)"),
)
"""Each captures the stem. The minimum lengths exclude such pairs as `door` and `indoor`."""
_DETACHED_AFFIX = re.compile(r"\b(a|ab|anti|dis|il|im|in|ir|un) | (free|less)$")
_ALWAYS_NEGATED = re.compile(r"(?:non(?!agon|etheless)|without)(\w{4,})")


def infer_positive_index(names: Sequence[str]) -> int | None:
    """Return the index of the positive one of two `names`, or None if they do not determine it."""
    first, second = map(_split_words, names)
    is_negative = _is_negative(first, second), _is_negative(second, first)
    return is_negative.index(False) if sum(is_negative) == 1 else None


def _split_words(name: str) -> list[str]:
    """Split at separators, digits and case changes. Numbers count only in a name without words."""
    name = normalize("NFKC", name).strip().replace("\N{MINUS SIGN}", "-")
    if re.fullmatch(r"(0+|-1)(\.0+)?", name):
        return ["negative"]
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", name).casefold()
    name = re.sub(r"-(ve)?$", " negative", name.replace("w/o", "without"))
    text = " ".join(re.findall(r"[^\W\d_]+", name))
    return _DETACHED_AFFIX.sub(lambda match: match[0].strip(), text).split()


def _is_negative(words: list[str], other_words: list[str]) -> bool:
    if words == ["n"]:
        return other_words in (["y"], ["p"], ["yes"])
    stems = {"".join(other_words[start:]) for start in range(len(other_words))} | {*other_words}
    words = [part for word in words for part in _split_negation(word, stems)]
    if any(map(_POSITIVE_WORD.fullmatch, words)) and _NEGATION not in words:
        return False
    distinct_words = set(words) - set(other_words) - {_NEGATION}
    for index, word in enumerate(words):
        if _NORMAL_WORD.fullmatch(word) or (
            _NORMAL_NAME.fullmatch(word) and distinct_words <= {word}
        ):
            return index == 0 or words[index - 1] != _NEGATION
    return (_NEGATION in words) != any(map(_NEGATIVE_WORD.fullmatch, words))


def _split_negation(word: str, stems: Collection[str]) -> list[str]:
    """Separate a negating affix from a known stem, which `nodule` and `notch` do not have."""
    if _NEGATING_WORD.fullmatch(word):
        return [_NEGATION]
    for pattern in _AFFIXED_WORDS:
        if (match := pattern.fullmatch(word)) and (
            match[1] in stems or _CONDITION.fullmatch(match[1])
        ):
            return [_NEGATION, match[1]]
    match = _ALWAYS_NEGATED.fullmatch(word)
    return [_NEGATION, match[1]] if match else [word]
