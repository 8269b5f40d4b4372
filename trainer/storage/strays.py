"""A stray is a file that lies among the data and is not read.

One that looks like data is refused by name, so that no rows go missing silently. A note, such as a README, is ignored.
"""

import re
from collections.abc import Callable, Collection, Sequence

from trainer.errors import InputError
from trainer.monitoring import log
from trainer.storage.entries import Entry
from trainer.words import first_few

_Test = Callable[[str], bool]

_PACKING = r"gz|gzip|zip|bz2|xz|zst|zstd|lz4|lzma|lzo|br|z|snappy|deflate|7z|rar|tar|tgz|tbz2|txz|gpg|pgp"
_PACKED = re.compile(rf"(\.({_PACKING}))+$", re.IGNORECASE)
_ARCHIVE_OR_SHEET = re.compile(rf"\.({_PACKING}|xls[xmb]?|ods|numbers)$", re.IGNORECASE)
_OTHER_DATA = re.compile(
    r"\.(dat|data|tab|psv|jsonl|ndjson|avro|orc|arrow|feather|pq|parq|tfrecords|h5|hdf5?|nc|npy|npz|mat|"
    r"pkl|pickle|rds|rdata|sav|dta|sas7bdat|dbf|db|sqlite3?|duckdb|mdb|accdb)$",
    re.IGNORECASE,
)
_NOTE = re.compile(
    r"(read_?me|licen[cs]e|copying|changelog|citation|manifest|checksums?|(md5|sha\d*)(sums?)?)(\.(txt|json))?"
    r"|(schema|metadata|datapackage)\.json|thumbs\.db|desktop\.ini|~\$.*"
    r"|.*\.(md|rst|pdf|docx?|html?|png|jpe?g|svg|ya?ml|toml|py|ipynb|r|sql|sh|(md5|sha\d*)(sum)?(\.txt)?|crc|sig|done|ok)",
    re.IGNORECASE,
)


def is_note(url: str) -> bool:
    """Say whether a file's name says that it is about the data, as that of a README or a checksum does."""
    return bool(_NOTE.fullmatch(url.rpartition("/")[2]))


def plain(path: str) -> str:
    """Return the path without the suffixes of compression, and with the suffix before them in lower case."""
    return re.sub(r"\.\w+$", lambda suffix: suffix[0].lower(), _PACKED.sub("", path))


def stem(path: str) -> str:
    """Return the path without the suffixes of its format."""
    return re.sub(r"\.[a-z]\w*$", "", plain(path))


def _shape(url: str) -> str:
    """Return a file's name without its suffixes and with each number as 0, so that `day_1` and `day_20` are equal."""
    return re.sub(r"\d+", "0", stem(url).rpartition("/")[2])


def check_strays(strays: Sequence[Entry], read: Collection[Entry], key: str, takes: _Test, matches: _Test) -> None:
    """Refuse the strays that must be data, and warn of those that may be.

    The test is stricter in a folder that the job `takes` as a whole, since that is meant for data alone. Other files
    may well lie beside those that a glob `matches`.
    """
    if not (strays := [each for each in strays if each.size and not is_note(each.url)]):
        return
    twins, shapes = {stem(each.url): each for each in read}, {_shape(each.url) for each in read}
    certain, possible = [], []
    for stray in strays:
        url, twin = stray.url, twins.get(stem(stray.url))
        is_packed, named_alike = bool(_ARCHIVE_OR_SHEET.search(url)), _shape(url) in shapes
        if takes(url.rpartition("/")[0]):
            must_be, may_be = is_packed or named_alike or bool(_OTHER_DATA.search(url)), True
        else:
            must_be, may_be = matches(plain(url)) or (is_packed and named_alike), is_packed or named_alike
        if twin:  # It has been unpacked or exported, though perhaps not since its last change.
            must_be, may_be = False, is_packed and stray.modified > twin.modified
        if must_be:
            certain.append(url)
        elif may_be:
            possible.append(url)
    if certain:
        raise InputError(
            f"{key} would pass over {listed(certain)}. If that is data, unpack it or save it as CSV or Parquet, or "
            f"name it in {key} if it is one of these already. If not, move it away, or begin its name with _."
        )
    if possible:
        log.warning(f"{key} does not read {listed(possible)}. If that is no data, begin its name with _.")


def listed(urls: Sequence[str]) -> str:
    """Return the first few of these files, for a message."""
    return first_few(sorted(urls), 5)
