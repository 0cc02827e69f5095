import errno
import os
import stat
import subprocess
import sys

import pytest

from priorflow.atomic import atomic_path


@pytest.mark.skipif(os.name != "posix", reason="modes are POSIX's")
@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444])
def test_a_file_keeps_its_mode_and_is_private_meanwhile(tmp_path, mode):
    path = tmp_path / "a.txt"
    path.write_text("old")
    path.chmod(mode)
    with atomic_path(path) as temporary:
        temporary.write_text("new")
        assert stat.S_IMODE(temporary.stat().st_mode) == 0o600
    assert (path.read_text(), stat.S_IMODE(path.stat().st_mode)) == ("new", mode)


def test_a_failure_names_the_file_and_leaves_the_old_one(tmp_path):
    path = tmp_path / "a.txt"
    path.write_text("old")
    with pytest.raises(OSError, match=r"No space left.*a\.txt"), atomic_path(path) as temporary:
        temporary.write_text("ne")
        raise OSError(errno.ENOSPC, "a library's own words")
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


WRITER = """
import sys
from priorflow.atomic import atomic_path

with atomic_path(sys.argv[1]) as temporary:
    temporary.write_text("theirs")
    print(flush=True)
    input()
"""


@pytest.mark.parametrize("is_killed", [True, False])
def test_the_next_write_removes_what_a_dead_writer_left_and_no_more(tmp_path, is_killed):
    command = [sys.executable, "-c", WRITER, tmp_path / "a.txt"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        if is_killed:
            writer.kill()
            writer.wait()
        assert "theirs" in [each.read_text() for each in tmp_path.iterdir()]
        with atomic_path(tmp_path / "b.txt") as temporary:
            temporary.write_text("ours")
        writer.communicate(b"\n")
    files = {each.name: each.read_text() for each in tmp_path.iterdir()}
    assert files == {"b.txt": "ours"} | ({} if is_killed else {"a.txt": "theirs"})
