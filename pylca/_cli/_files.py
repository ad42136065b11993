"""Reading without unpickling, and writing whole or not at all."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from numpy.lib.format import open_memmap

from pylca._arrays import Array


def read(path: Path) -> Array:
    try:
        array: Array = open_memmap(path, mode="r")
    except ValueError as error:
        raise ValueError(f"{path} is not a whole .npy file of numbers: {error}") from None
    return array


def check_output(path: Path, overwrite: bool, advice: str = "or pass --overwrite") -> None:
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder, but the output is a file")
    if not overwrite and (path.exists() or path.is_symlink()):
        raise FileExistsError(f"{path} exists; choose another name {advice}".strip())
    if not path.parent.is_dir():
        raise FileNotFoundError(f"there is no folder {path.parent}")


@contextmanager
def writing(path: Path, overwrite: bool) -> Iterator[BinaryIO]:
    """A draft, which takes the name if the block ends well. Enter it before the long work."""
    check_output(path, overwrite)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".pylca-") as staging:
        draft = Path(staging, "draft")
        with draft.open("wb") as file:
            yield file
        check_output(path, overwrite)
        draft.replace(path)
