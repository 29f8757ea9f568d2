import os
import subprocess
import sys

import pytest

from ensemble_kit.io import atomic
from ensemble_kit.io.atomic import open_atomically


@pytest.fixture(autouse=True, params=["unnamed", "named"])
def drafts(request, monkeypatch):
    if request.param == "named":
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    return "unnamed" if hasattr(os, "O_TMPFILE") else "named"


def test_a_write_that_fails_leaves_the_old_file_and_no_litter(tmp_path):
    (tmp_path / "out").write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), open_atomically(tmp_path / "out") as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("out", b"old")]


@pytest.mark.skipif(os.name != "posix", reason="needs links and modes")
def test_a_replaced_file_keeps_its_links_and_its_privacy(tmp_path):
    (tmp_path / "out").touch(mode=0o600)
    (tmp_path / "link").symlink_to("out")
    with open_atomically(tmp_path / "link") as file:
        file.write(b"new")
    assert (tmp_path / "out").read_bytes() == b"new"
    assert (tmp_path / "out").stat().st_mode & 0o777 == 0o600


def test_a_killed_write_leaves_no_stray_file_for_good(tmp_path, drafts):
    (tmp_path / "out").write_bytes(b"old")
    code = f"""
import os, runpy, sys
if {drafts == "named"}:
    vars(os).pop("O_TMPFILE", None)
with runpy.run_path({atomic.__file__!r})["open_atomically"]("out") as file:
    file.write(b"new" * 10_000)
    print(flush=True)
    sys.stdin.read()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path, **pipes) as writer:
        assert writer.stdout.readline()
        writer.kill()
    assert len(os.listdir(tmp_path)) == (2 if drafts == "named" else 1)
    with open_atomically(tmp_path / "other") as file:
        file.write(b"other")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"out": b"old", "other": b"other"}


def test_a_write_in_progress_and_the_files_of_others_are_left_alone(tmp_path):
    (tmp_path / ".ensemble_kit-notes.part").touch()
    with open_atomically(tmp_path / "out") as slow:
        slow.write(b"slow")
        with open_atomically(tmp_path / "out") as quick:
            quick.write(b"quick")
    assert sorted(os.listdir(tmp_path)) == [".ensemble_kit-notes.part", "out"]
    assert (tmp_path / "out").read_bytes() == b"slow"
