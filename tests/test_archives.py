"""Archives that are odd or damaged, and storage that fails while one is read."""

import io
import random
import struct
import tarfile
import zipfile
import zlib

import pytest
from fsspec.implementations.local import LocalFileOpener

from bovwdist.errors import InputError, StorageError
from bovwdist.inputs import archives
from bovwdist.storage import faults
from bovwdist.store.columns import File


def members_of(path):
    return list(archives.members(str(path), path.stat().st_size, 200))


def zip_with(path, info):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(info, b"data")
    return path


def test_a_zip_whose_name_is_falsely_marked_as_utf8_is_refused(tmp_path):
    path = zip_with(tmp_path / "images.zip", "é.jpg")
    path.write_bytes(path.read_bytes().replace("é".encode(), b"\xff\xff"))
    with pytest.raises(InputError, match="cannot read the archive"):
        members_of(path)


def test_a_zip_of_an_unknown_version_is_refused(tmp_path):
    info = zipfile.ZipInfo("a.jpg")
    info.extract_version = 99
    with pytest.raises(InputError, match="cannot read the archive"):
        members_of(zip_with(tmp_path / "images.zip", info))


def test_a_name_in_a_zips_unicode_field_is_taken_as_it_is(tmp_path, monkeypatch):
    info = zipfile.ZipInfo("_.jpg")
    field = struct.pack("<BL", 1, zlib.crc32(b"_.jpg")) + "猫.jpg".encode()
    info.extra = struct.pack("<HH", 0x7075, len(field)) + field
    path = zip_with(tmp_path / "images.zip", info)

    def infolist(archive):  # as from Python 3.12 on
        archive.filelist[0].filename = "猫.jpg"
        return archive.filelist

    monkeypatch.setattr(zipfile.ZipFile, "infolist", infolist)
    assert [(member.name, member.is_name_guessed) for member in members_of(path)] == [("猫.jpg", False)]


@pytest.mark.parametrize("compression", ["gz", "bz2", "xz"])
def test_an_outage_within_one_member_does_not_spoil_the_next(tmp_path, monkeypatch, compression):
    content = random.Random(0).randbytes(2_000_000)
    path = tmp_path / f"images.tar.{compression}"
    with tarfile.open(path, f"w:{compression}") as archive:
        for name in ("a.jpg", "b.jpg"):
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    first, second = (File(member.name, member.size, 0, str(path), member.offset) for member in members_of(path))

    def read_until_outage(stream, size):
        if stream.f.tell() > 1_500_000:
            raise ConnectionResetError
        return stream.f.read(min(size, 5000))

    with monkeypatch.context() as patch, faults.impatiently():
        patch.setattr(LocalFileOpener, "read", read_until_outage)
        with pytest.raises(StorageError, match="does not answer"):
            archives.read_member(first)
    assert archives.read_member(second) == content
