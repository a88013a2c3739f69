"""The files of a stranger's bundle, zipped or unpacked, read within fixed limits."""

import os
import shlex
import stat
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO

from solbench_repro.documents import MAX_FILE_BYTES
from solbench_repro.errors import DamagedBundleError, InputError, NoBundleError
from solbench_repro.record.layout import CAMPAIGN_WORK, ENVELOPE, SIGNER, SUITE_RUN
from solbench_repro.record.members import ZIP_FAULTS, Member, Members

MAX_MEMBERS = 50_000
MAX_DIRECTORY_BYTES = 12 * 2**20
# Up to here a zip may deflate as well as it likes; beyond, by the ratio.
FREE_UNPACKED_BYTES = 2**30
MAX_RATIO = 100

_DESKTOP_LITTER = (".DS_Store", "Thumbs.db", "desktop.ini")


@contextmanager
def open_members(path: Path) -> Iterator[Members]:
    """By their names in the bundle, whatever folder a desktop has wrapped around them."""
    if path.is_dir():
        if (path / CAMPAIGN_WORK).is_dir() and not (path / ENVELOPE).exists():
            raise InputError(f"{path} is an unfinished campaign. Run its command again to end it.")
        yield _unwrap(_of_a_bundle(path, list(_folder_members(path))))
        return
    if not path.is_file():
        raise InputError(f"{path} does not exist. Name a bundle's zip file or unpacked folder.")
    if not os.access(path, os.R_OK):
        raise InputError(f"{path} may not be read. Check its permissions.")
    if is_loose_file(path):
        raise NoBundleError(
            f"{path} is not a bundle, which is a zip file or a folder. If it is a published "
            "record, `show` reads it, and `reproduce` makes a bundle of its rerun."
        )
    with path.open("rb") as stream, _open_zip(stream) as archive:
        yield _unwrap(_of_a_bundle(path, list(_zip_members(archive, path.stat().st_size))))


def is_loose_file(path: Path) -> bool:
    """Whether it is a readable file that has neither the start nor the end of a zip."""
    if not (path.is_file() and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as stream:
        return stream.read(2) != b"PK" and not zipfile.is_zipfile(stream)


def _of_a_bundle(path: Path, found: list[Member]) -> list[Member]:
    if not any(member.name.endswith((ENVELOPE, SIGNER, SUITE_RUN)) for member in found):
        if path.is_dir() and any(path.glob("*.zip")):
            raise NoBundleError(
                f"{path} is not a bundle or a finished campaign, but it holds zip files. "
                f"Name those, as in `{shlex.quote(str(path))}/*.zip`."
            )
        raise NoBundleError(
            f"{path} is not a bundle: {ENVELOPE} is missing, and so are a bundle's other files. "
            "Name a bundle, a campaign or an archive."
        )
    return found


@contextmanager
def open_inner_members(member: Member) -> Iterator[Members]:
    """Of a bundle inside an archive. A copy, since seeking in a packed file is slow."""
    with tempfile.SpooledTemporaryFile(MAX_FILE_BYTES) as stream:
        for chunk in member.chunks():
            stream.write(chunk)
        with _open_zip(stream) as archive:
            yield _unwrap(list(_zip_members(archive, member.size)))


def _open_zip(stream: IO[bytes]) -> zipfile.ZipFile:
    try:
        # ZipFile builds an object for every entry before we could count them.
        end_record = zipfile._EndRecData(stream)  # type: ignore[attr-defined]
        if end_record and end_record[zipfile._ECD_SIZE] > MAX_DIRECTORY_BYTES:  # type: ignore[attr-defined]
            raise DamagedBundleError(f"it has more than the {MAX_MEMBERS:,} files allowed.")
        return zipfile.ZipFile(stream)
    except ZIP_FAULTS as error:
        raise DamagedBundleError(f"it is not a whole zip file ({error}).") from error


def _zip_members(archive: zipfile.ZipFile, packed_bytes: int) -> Iterator[Member]:
    entries = archive.infolist()
    if len(entries) > MAX_MEMBERS:
        raise DamagedBundleError(f"it has more than the {MAX_MEMBERS:,} files allowed.")
    unpacked = sum(entry.file_size for entry in entries)
    if unpacked > max(FREE_UNPACKED_BYTES, MAX_RATIO * packed_bytes):
        largest = max(entries, key=lambda entry: entry.file_size).filename
        raise DamagedBundleError(f"{largest} is a zip bomb: it all unpacks to {unpacked:,} bytes.")
    for entry in entries:
        # Windows PowerShell's Compress-Archive writes backslashes.
        name = entry.orig_filename.replace("\\", "/")
        parts = name.removeprefix("./").removesuffix("/").split("/")
        if ".." in parts or name.startswith("/") or name[1:2] == ":" or "\0" in name:
            raise DamagedBundleError(f"the name {name} leads out of the bundle.")
        if stat.S_IFMT(entry.external_attr >> 16) not in (0, stat.S_IFREG, stat.S_IFDIR):
            raise DamagedBundleError(f"{name} is a link or a device, not a file.")
        if name.endswith("/"):
            continue
        # The others cannot be unpacked a bounded piece at a time.
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise DamagedBundleError(
                f"{name} is not packed with Deflate. Unpack it, and verify that."
            )
        yield Member("/".join(parts), entry.file_size, partial(archive.open, entry))


def _folder_members(root: Path) -> Iterator[Member]:
    folders, count = [root], 0
    try:
        while folders:
            for path in folders.pop().iterdir():
                name, status = path.relative_to(root).as_posix(), path.lstat()
                if (count := count + 1) > MAX_MEMBERS:
                    raise DamagedBundleError(f"it has more than the {MAX_MEMBERS:,} files allowed.")
                if name == CAMPAIGN_WORK:
                    continue
                if stat.S_ISDIR(status.st_mode):
                    folders.append(path)
                elif stat.S_ISREG(status.st_mode):
                    yield Member(name, status.st_size, partial(_open_file, path))
                else:
                    raise DamagedBundleError(f"{name} is a link or a device, not a file.")
    except OSError as error:
        raise DamagedBundleError(f"{error.filename} cannot be read: {error.strerror}.") from error


def _open_file(path: Path) -> IO[bytes]:
    return path.open("rb")


def _unwrap(found: list[Member]) -> Members:
    kept = [member for member in found if not is_litter(member.name)]
    envelopes = [member.name for member in kept if PurePosixPath(member.name).name == ENVELOPE]
    if not envelopes:
        raise DamagedBundleError(f"{ENVELOPE} is missing, so it may be no bundle at all.")
    wrapper = min(envelopes, key=len).removesuffix(ENVELOPE)
    members: Members = {}
    for member in kept:
        if not member.name.startswith(wrapper):
            raise DamagedBundleError(f"{member.name} was added, beside the folder {wrapper}.")
        name = member.name.removeprefix(wrapper)
        if name in members:
            raise DamagedBundleError(f"{name} is in it twice.")
        members[name] = Member(name, member.size, member.open)
    return members


def is_litter(name: str) -> bool:
    """Never read, so it cannot affect a result."""
    path = PurePosixPath(name)
    is_resource_fork = path.name.startswith("._")
    return path.name in _DESKTOP_LITTER or is_resource_fork or CAMPAIGN_WORK in path.parts[:2]
