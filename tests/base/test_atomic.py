import os

import pytest

from twinrun.base.atomic import write_atomically
from twinrun.base.errors import TwinrunError


def test_a_replaced_file_keeps_its_mode_and_its_links(tmp_path):
    private, link = tmp_path / "private", tmp_path / "link"
    private.write_text("old")
    private.chmod(0o600)
    link.symlink_to(private)
    write_atomically(link, "new")
    assert (private.read_text(), private.stat().st_mode & 0o777) == ("new", 0o600)
    assert link.is_symlink()


def test_a_failed_write_leaves_the_old_content_and_no_draft(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "report").write_text("old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(TwinrunError, match="No space left"):
        write_atomically(tmp_path / "report", "new")
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"report": "old"}
