"""Writing a file whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """A path to write to, which replaces `path` only when the block ends well."""
    draft = path.with_name(f".{path.name}.{uuid4().hex[:12]}.part")
    try:
        yield draft
        with draft.open("rb+") as written:  # or a power cut could leave the new name on an empty file
            os.fsync(written.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
