"""Replacing a file: what is kept, and what is refused."""

import errno
import os
import sys
import zipfile

import pytest

from cykrr._runtime.files import replacing

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs groups and /dev/fd")


@pytest.fixture
def old(tmp_path):
    path = tmp_path / "old"
    path.write_bytes(b"old")
    yield path
    assert not list(tmp_path.glob(".*")), "a draft was left behind"


@pytest.fixture
def other_group(old):
    """Give the old file a group that a new file would not have."""
    groups = {12345} if os.geteuid() == 0 else set(os.getgroups()) - {old.stat().st_gid}
    if not groups:
        pytest.skip("needs a second group")
    os.chown(old, -1, min(groups))
    return min(groups)


def write(path):
    with replacing(path) as file:
        file.write(b"new")


def test_a_read_only_file_is_refused(old):
    old.chmod(0o444)
    with pytest.raises(PermissionError, match="read-only") as refusal:
        write(old)
    assert (refusal.value.filename, old.read_bytes()) == (str(old), b"old")


@posix
def test_the_group_and_the_permissions_are_kept(old, other_group):
    old.chmod(0o640)
    os.utime(old, (0, 0))
    write(old)
    new = old.stat()
    assert (new.st_gid, new.st_mode & 0o777, old.read_bytes()) == (other_group, 0o640, b"new")
    assert new.st_mtime > 0


@posix
def test_a_group_that_cannot_be_kept_is_refused(old, other_group, monkeypatch):
    def forbidden(*_):
        raise PermissionError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "chown", forbidden)
    with pytest.raises(PermissionError, match="a group that you are not in"):
        write(old)
    assert (old.stat().st_gid, old.read_bytes()) == (other_group, b"old")


@posix
def test_a_link_is_followed_and_kept(old):
    link = old.with_name("1")
    link.symlink_to(old.name)
    write(link)
    assert (link.is_symlink(), old.read_bytes()) == (True, b"new")


@posix
@pytest.mark.parametrize(("mode", "expected"), [("ab", b"old<new>"), ("wb", b"<new>")])
def test_a_descriptor_is_written_where_it_stands(old, mode, expected):
    with old.open(mode, buffering=0) as log:
        link = old.with_name("stdout")
        link.symlink_to(f"/dev/fd/{log.fileno()}")
        log.write(b"<")
        write(link)
        log.write(b">")
    assert old.read_bytes() == expected


@posix
def test_an_archive_survives_a_descriptor_that_appends(tmp_path):
    with (
        (tmp_path / "archive").open("ab") as log,
        replacing(f"/dev/fd/{log.fileno()}") as file,
        zipfile.ZipFile(file, "w") as archive,
    ):
        archive.writestr("member", b"new")
    with zipfile.ZipFile(tmp_path / "archive") as archive:
        assert archive.read("member") == b"new"
