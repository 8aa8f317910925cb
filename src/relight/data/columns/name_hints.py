"""What a column's name suggests, where its values could be read in more than one way."""

import re
from typing import Literal

Hint = Literal["class", "label", "id", "code", "date", "quantity"]

_WORDS: dict[Hint, str] = {
    "class": "class category cat type kind group cluster segment species genre topic intent digit "
    "letter character breed cohort status klasse kategorie classe categorie",
    "label": "label",
    "id": "id uid pk key index idx row rownum rowid no nr num number sno serial seq record obs "
    "line counter",
    "code": "code zip zipcode postcode postal plz fips sku isbn ean upc phone",
    "date": "date datetime timestamp dt dob birthdate birthday datum fecha",
    "quantity": "price preis prix amount betrag cost salary wage income revenue sales fare value "
    "count cnt total sum qty quantity units demand orders visits clicks views age size length "
    "height weight area distance duration delay time year month week day hour minute second "
    "score rating rank points rate percent pct temperature temp level step epoch period",
}
_HINTS = {word: hint for hint, words in _WORDS.items() for word in words.split()}
_COUNTING = re.compile(r"(n|num|number|no|nr|nb|count)_.+|.+_(per|to)_.+")


def hint_of(name: str) -> Hint | None:
    """The last word that says anything decides, as in price_class and class_size."""
    words = [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]
    if _COUNTING.fullmatch("_".join(words)):
        return "quantity"
    if words == ["day"] or words[:1] == ["date"]:
        return "date"
    for word in reversed(words):
        if hint := _HINTS.get(word) or _HINTS.get(word.removesuffix("s")):
            return hint
        if word.endswith(("datum", "date")) and not word.endswith(("update", "idate", "mandate")):
            return "date"
    return None


def is_variable(name: str) -> bool:
    """Such as x, t or f3: whoever chose it meant the column as a quantity."""
    return bool(re.fullmatch(r"(?i)([a-z]|feat|feature|var)_?\d*", name))
