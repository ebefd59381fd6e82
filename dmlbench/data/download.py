"""Downloads a dataset. Its folder appears whole, or not at all."""

import ftplib
import shutil
import tarfile
import zipfile
import zlib
from pathlib import Path

import pooch
from filelock import FileLock

from dmlbench.data.catalog import CATALOG, Archive
from dmlbench.data.load import read_manifest
from dmlbench.data.room import refuse_without_room
from dmlbench.errors import InputError

_PATIENCE_SECONDS = 60
_ELSEWHERE = "give another folder as NAME=PATH"


def can_download(name: str, folder: Path) -> bool:
    """Only where nothing is yet, so that no file of the user's is replaced."""
    vacant = not folder.exists() or (folder.is_dir() and not any(folder.glob("[!.]*")))
    return vacant and name in CATALOG and bool(CATALOG[name].archives)


def download(name: str, folder: Path) -> None:
    # An existing folder may be a mount point, which cannot be replaced.
    target = folder / name if folder.exists() else folder
    staging = target.with_name(f".{target.name}.partial")
    target.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(target.with_name(f".{target.name}.lock")):
        if target.exists():  # Another command has got here first.
            return
        shutil.rmtree(staging, ignore_errors=True)  # Left by a command that was killed.
        try:
            for archive in CATALOG[name].archives:
                file = _fetch(name, archive, staging)
                _unpack(archive, file, staging / name)
                file.unlink()
            read_manifest(name, staging / name)
            (staging / name).rename(target)
        finally:
            shutil.rmtree(staging, ignore_errors=True)


def _fetch(name: str, archive: Archive, staging: Path) -> Path:
    # Images do not compress, so the archive takes its size again when unpacked.
    refuse_without_room(staging.parent, 2 * archive.size, f"Downloading {name}", _ELSEWHERE)
    kind = pooch.FTPDownloader if archive.url.startswith("ftp:") else pooch.HTTPDownloader
    downloader = kind(progressbar=True, chunk_size=2**20, timeout=_PATIENCE_SECONDS)
    by_hand = f"Try again, or get it from {CATALOG[name].origin}, unpack it, and pass {name}=PATH."
    pooch.get_logger().setLevel("WARNING")
    try:
        return Path(
            pooch.retrieve(archive.url, archive.md5 and f"md5:{archive.md5}", "archive", staging, downloader=downloader)
        )
    except (OSError, EOFError, ftplib.Error) as fault:
        raise InputError(f"Cannot download {archive.url}: {fault}\n{by_hand}") from None
    except ValueError:
        raise InputError(f"What came from {archive.url} does not have the checksum {archive.md5}. {by_hand}") from None


def _unpack(archive: Archive, file: Path, folder: Path) -> None:
    try:
        if zipfile.is_zipfile(file):
            with zipfile.ZipFile(file) as zipped:
                _check_members(archive, folder, {member.filename: member.file_size for member in zipped.infolist()})
                zipped.extractall(folder)
        else:
            with tarfile.open(file) as tarred:
                _check_members(archive, folder, {member.name: member.size for member in tarred})
                tarred.extractall(folder, filter="data")
    except (OSError, EOFError, tarfile.TarError, zipfile.BadZipFile, zlib.error) as fault:
        reason = "it is no whole archive" if isinstance(fault, tarfile.ReadError) else fault
        raise InputError(f"Cannot unpack what came from {archive.url}: {reason}. Nothing was kept.") from None


def _check_members(archive: Archive, folder: Path, sizes: dict[str, int]) -> None:
    if escaping := [name for name in sizes if name.startswith("/") or ".." in name.split("/")]:
        raise InputError(f"{archive.url} holds {escaping[0]}, which is outside its folder. Nothing was kept.")
    refuse_without_room(folder, sum(sizes.values()), "Unpacking", _ELSEWHERE)
