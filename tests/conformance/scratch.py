"""A `SharedStore` that leaves no file behind."""

from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

from tidegate import SharedStore
from tidegate._stores.host.segment_file import directories, file_name


@contextmanager
def scratch_store(**options):
    name = f"test-{uuid4().hex}"
    try:
        yield SharedStore(name, **options)
    finally:
        for directory in directories():
            # Windows does not remove a file that is mapped.
            with suppress(FileNotFoundError, PermissionError):
                Path(directory, file_name("store", name)).unlink()
