"""An output that the release b74908f stored. `make.py` says what it holds."""

import json
import tarfile

from tests.format3.make import ARCHIVE, PLACE


def unpack(folder):
    """As if it had been written here: its records name the data's paths, and versions made of times."""
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(folder, filter="data")
    changes = {PLACE: str(folder)}
    for listed in json.loads((folder / "output/runs/stopped/files.json").read_text())["files"]:
        status = (folder / "shops" / listed["url"].rpartition("/")[2]).stat()
        changes[listed["version"]] = f"{status.st_mtime_ns:x}-{status.st_ctime_ns:x}-{status.st_size:x}"
    for path in folder.glob("output/**/*.json"):
        text = path.read_text()
        for before, now in changes.items():
            text = text.replace(before, now)
        path.write_text(text)
    return folder
