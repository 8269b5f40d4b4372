"""This module strips what exports write around a number: a currency or percent sign, brackets for minus, and flags."""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from trainer.formats.cells import Mask, mask, matching

_CODES = "USD EUR GBP JPY CNY CHF CAD AUD NZD SEK NOK DKK PLN CZK HUF RON TRY RUB INR BRL MXN ZAR KRW SGD HKD"
_SAME = {"USD": "$", "US$": "$", "EUR": "€", "GBP": "£"}
_SIGN = rf"[A-Z]{{0,2}}\p{{Sc}}|%|{_CODES.replace(' ', '|')}|kr\.?|zł|Kč|Ft|Rs\.?"
_GAP = r"[\s\p{Zs}]*?"
# The letters of Eurostat and other statistical offices. `k`, `m` and `bn` multiply, and so are no flags.
_FLAG = (
    r"[*†‡]+|[\s\p{Zs}](?:[cdefnprsuz][bcdefnprsuz]{0,3}|b[cdefprsuz]{0,3})|[eprEPR]|[(\[][a-jln-zAC-JLN-Z]{1,2}[)\]]"
)
_MINUS = "[-+\u2212]?"
_CELL = (
    rf"^(?P<open>\(?)(?P<minus>{_MINUS}){_GAP}(?P<before>{_SIGN})?{_GAP}"
    rf"(?P<number>\(?{_MINUS}[.,]?\d(?:[\d.,'\x{{2019}}\p{{Zs}}]*\d)?\.?(?:[eE][-+]?\d+)?[-)]?|[-:])"
    rf"{_GAP}(?P<after>{_SIGN})?(?P<close>\)?){_GAP}(?P<flag>{_FLAG})?$"
)
PENCE = "p"  # straight after a number it means provisional, but not in a column of money


@dataclass(frozen=True)
class Stripped:
    """Stripped holds a column of text with only the numbers left, and what stood beside them."""

    texts: pa.Array
    signs: pa.Array | None = None  # each cell's currency or percent sign, or an empty text
    flagged: Mask | None = None


def strip(texts: pa.Array) -> Stripped:
    """Take the signs and flags off the cells that are otherwise numbers. Other cells stay as they are."""
    if not matching(texts, r"[^-+\d.,' ]|-$").any():
        return Stripped(texts)
    coded = texts.dictionary_encode()
    found = pc.extract_regex(coded.dictionary, _CELL)
    part = dict(zip(found.type.names, found.flatten(), strict=True))

    def joined(*names: str) -> pa.Array:
        return pc.binary_join_element_wise(*(part[name] for name in names), "")

    signs, bare = joined("before", "after"), joined("open", "minus", "number", "close")
    bare = pc.replace_substring_regex(bare, r"^(?:\((\d[^()]*)\)|(\d[^()]*)-)$", r"-\1\2")
    is_money = pc.and_(pc.not_equal(signs, ""), pc.not_equal(signs, "%"))
    bare = pc.if_else(pc.and_(is_money, pc.equal(bare, "-")), "0", bare)  # spreadsheets show $0 as $ -
    bare = pc.if_else(pc.equal(bare, ":"), "NaN", bare)
    for spelling, sign in _SAME.items():
        signs = pc.if_else(pc.equal(signs, spelling), sign, signs)
    signs = pc.if_else(pc.and_(pc.equal(signs, ""), pc.equal(part["flag"], PENCE)), PENCE, signs)
    return Stripped(
        pc.coalesce(bare, coded.dictionary).take(coded.indices),
        signs.take(coded.indices).fill_null(""),
        mask(pc.not_equal(part["flag"], "").take(coded.indices)),
    )
