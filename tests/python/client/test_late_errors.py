"""An error that depends on data or memory comes later, and spoils only what depends on it."""

import sys

import pytest

import tensord as td

from .checks import this_line


def test_an_array_that_is_overwritten_whole_is_no_longer_spoilt(client):
    x = td.zeros(3)
    x[td.asarray([9])] = 1
    with pytest.raises(IndexError):
        client.synchronize()
    x[:] = 2
    assert x.tolist() == [2, 2, 2]


def test_an_error_is_printed_if_its_block_raises_another(address, capsys):
    with pytest.raises(KeyError), td.connect(address):
        td.arange(3)[td.asarray([7])]
        raise KeyError
    assert "index 7" in capsys.readouterr().err


def test_a_bad_index_spoils_only_what_depends_on_it(client):
    table, counter, bad = td.arange(5000), td.zeros(5000), td.asarray([0, 9999])
    client.synchronize()
    counter += 1
    picked, line = table[bad], this_line()
    total = picked.sum() + 1
    for _ in range(2000):  # So that other graphs are on their way.
        counter += 1
    assert counter.sum() == 2001 * 5000 and table[-1] == 4999
    for read in picked.tolist, total.item, lambda: str(total * 2):
        with pytest.raises(IndexError, match=f"^select_index: index 9999 .*{line}") as error:
            read()
        assert td.reason_of(error.value) == "INDEX"
    assert "IndexError" in repr(picked)
    client.synchronize()


def test_synchronize_raises_each_unseen_error_once(client):
    x = td.arange(3)
    x[td.asarray([7])]
    x ** td.asarray(-1)
    for kind, words in (IndexError, "index 7"), (ValueError, "exponent -1"):
        with pytest.raises(kind, match=words):
            td.synchronize()
    x[x > 9].max()
    with pytest.raises(ValueError, match="no elements"):
        td.synchronize()
    td.synchronize()


def test_a_request_that_cannot_be_encoded_spoils_nothing_else(client):
    kept = td.arange(3) + 5
    with pytest.raises(ValueError):
        client.store("\udc80", kept)
    assert kept.tolist() == [5, 6, 7]


def test_an_error_is_not_lost_at_the_end(address, run, python, env):
    with pytest.raises(IndexError, match="index 7"), td.connect(address):
        td.arange(3)[td.asarray([7])]
    script = "import tensord as td\ntd.arange(3)[td.asarray([7])]"
    assert b"IndexError: select_index: index 7" in (
        told := run(sys.executable, "-c", script).stderr
    )
    assert b"<string>:2" in told
    env["TENSORD_EAGER"] = "1"
    assert 'File "<string>", line 2' in python("-c", script, fails=True)


def test_an_eager_update_that_fails_changes_nothing(address):
    with td.connect(address, eager=True):
        x = td.zeros(5000)
        with pytest.raises(IndexError):
            x[1:][td.asarray([0, 9999])] = 1
        assert not x.any()


def test_lack_of_memory_spoils_only_what_depends_on_it(serve):
    with td.connect(serve("--memory-limit=64MiB").address):
        before = td.ones(1000) * 2
        huge, line = td.zeros(2**30), this_line()
        after = before + 1
        assert after.sum() == 3000
        with pytest.raises(MemoryError, match=f"^zeros: .*{line}"):
            huge[0].item()
