"""This module decodes objects stored with `Content-Encoding: gzip`, as by `gcloud storage cp --gzip-local`."""

from pathlib import Path

from trainer.compression import check_stream, inflated, is_gzip
from trainer.storage.local import replacing


def undo_gzip_encoding(path: Path, url: str) -> None:
    """Rewrite the download at `path` to be what its name says: `x.csv` plain, and `x.csv.gz` gzipped once."""
    with path.open("rb") as stored, inflated(stored, url) as content:
        if content is stored or (url.lower().endswith(".gz") and not is_gzip(content)):
            return
    with path.open("rb") as stored, replacing(path) as plain, inflated(stored, url) as content:
        while chunk := content.read(1 << 20):
            check_stream(url, content)
            plain.write(chunk)
