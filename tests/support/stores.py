"""These helpers fill a store with files, and name the operations that every store has."""

from trainer import storage


def fill(root, *names):
    for name in names:
        storage.write(f"{root}/{name}", name.encode())


def found(root, *patterns, **options):
    files = storage.find_files([storage.join(root, pattern) for pattern in patterns], **options)
    return [file.url.removeprefix(f"{root}/") for file in files]


OPERATIONS = [
    storage.stat,
    storage.read,
    storage.read_json,
    storage.list_under,
    lambda url: storage.write(url, b""),
    lambda url: storage.swap(url, b"", None),
    lambda url: storage.find_files([url]),
]
