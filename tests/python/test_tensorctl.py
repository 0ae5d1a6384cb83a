"""tensorctl as people type it."""

import json
import socket

import numpy as np
import pytest

GRAPH_TEXT = """# a - b, and its sine
inputs: ["a", "b"]
nodes { op: "subtract" inputs { name: "a" } inputs { name: "b" } outputs: "d" }
nodes { op: "sin" inputs { name: "d" } outputs: "s" }
outputs: ["d", "s"]
"""
GRAPH_JSON = json.dumps(
    {
        "inputs": ["a", "b"],
        "nodes": [
            {"op": "subtract", "inputs": [{"name": "a"}, {"name": "b"}], "outputs": ["d"]},
            {"op": "sin", "inputs": [{"name": "d"}], "outputs": ["s"]},
        ],
        "outputs": ["d", "s"],
    },
    indent=2,
)


@pytest.mark.parametrize(
    "typed, printed",
    [
        ("[[1, -20], [300, 4]]", "int64[2, 2]\n[[  1, -20],\n [300,   4]]\n"),
        (" [1., .5, 1e3, ]", "float64[3]\n[1, 0.5, 1000]\n"),
        ("[True, false]", "bool[2]\n[true, false]\n"),
        ('[NaN, -Infinity, "inf", -0.0]', "float64[4]\n[nan, -inf, inf, -0]\n"),
        ("[1, 2j, (1e-3-4j)]", "complex128[3]\n[1+0j, 0+2j, 0.001-4j]\n"),
        ("[18446744073709551615]", "uint64[1]\n[18446744073709551615]\n"),
        ("int8:[-128, 127]", "int8[2]\n[-128, 127]\n"),
        ("float16:[0.1, 2049, 6e-8]", "float16[3]\n[0.1, 2048, 6e-08]\n"),
        ("bfloat16:3.14159", "bfloat16[]\n3.14\n"),
        ("float32:[[], []]", "float32[2, 0]\n[]\n"),
        ("[[[1]], [[2]]]", "int64[2, 1, 1]\n[[[1]],\n\n [[2]]]\n"),
        ("float32:[-0]", "float32[1]\n[-0]\n"),
        ("-3", "int64[]\n-3\n"),
        ("-inf", "float64[]\n-inf\n"),
    ],
)
def test_operands_are_read_and_printed(ctl, typed, printed):
    assert ctl("run", "identity", typed) == printed


@pytest.mark.parametrize(
    "typed, cause",
    [
        ("[[1, 2], [3]]", "ragged"),
        ("[1, [2]]", "ragged"),
        ("[1 2 3]", "commas"),
        ("[1, null]", "element 1 is missing"),
        ("[1,", "quotes"),
        ("[1], [2]", "array"),
        ("[1] 2", "array"),
        pytest.param("[" * 5000 + "]" * 5000, "array", id="deep"),
        ("18446744073709551616", "64-bit integer"),
        ("[1, -99999999999999999999]", "64-bit integers"),
        ("[0x10]", "0x10"),
        ("1,2,3", "square brackets"),
        ("shape=3,2", "-a NAME=VALUE"),
        ("uint8:[256]", "256 does not fit in uint8"),
        ("float:[1]", '"float" is no dtype'),
        ("float32[1, 2]", "colon"),
    ],
)
def test_a_mistyped_operand_gets_its_cause(ctl, typed, cause):
    assert cause in ctl("run", "identity", typed, fails=1)


@pytest.mark.parametrize("shape", ["2,-1", "[2, 2]", "(2,2,)"])
def test_attributes_may_come_anywhere(ctl, shape):
    expected = "int64[2, 2]\n[[1, 2],\n [3, 4]]\n"
    assert ctl("run", "reshape", "-a", f"shape={shape}", "[1,2,3,4]") == expected
    assert ctl("run", "reshape", "[1,2,3,4]", "-a", f"shape={shape}") == expected


def test_operands_keep_their_order(ctl):
    assert ctl("run", "subtract", "-1.5", "float32:[1]", "-d", "cpu") == "float32[1]\n[-2.5]\n"


@pytest.mark.parametrize("text", [GRAPH_TEXT, GRAPH_JSON])
@pytest.mark.parametrize("encoding, newline", [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_graphs(ctl, tmp_path, text, encoding, newline):
    (tmp_path / "g").write_text("\n" + text, encoding, newline=newline)
    assert ctl("graph", "g", "[2]", "2") == "d: int64[1]\n[0]\ns: float64[1]\n[0]\n"
    ctl("graph", "g", "b=[1, 2]", "5", "-o", "d.npy", "-o", "s.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "d.npy"), [4, 3])
    np.testing.assert_allclose(np.load(tmp_path / "s.npy"), np.sin([4, 3]), rtol=1e-15)


def test_mistakes_with_graphs(ctl):
    def error(*arguments, graph=GRAPH_TEXT, encoding="utf-8"):
        return ctl("graph", "-", *arguments, stdin=graph.encode(encoding), fails=1)

    assert "2 inputs (a, b), but 1" in error("1")
    assert 'no input "c"; it has: a, b' in error("a=1", "c=2")
    assert "given twice" in error("a=1", "a=2")
    assert "for 2 results" in error("1", "2", "-o", "d.npy")
    assert "line 3" in error("1", "2", graph=GRAPH_TEXT.replace("op:", "opp:"))
    assert "opp" in error("1", "2", graph=GRAPH_JSON.replace('"op"', '"opp"'))
    assert "UTF-8" in error("1", "2", encoding="utf-16")


def test_explain_needs_only_types(ctl):
    arguments = ["explain", "-", "float32[1024, 1024]", "1"]
    assert ctl(*arguments, stdin=GRAPH_TEXT.encode()) == (
        "step 1: map(subtract)\nstep 2: map(sin)\n"
        "output d: float32[1024, 1024]\noutput s: float32[1024, 1024]\npeak memory: 8 MiB\n"
    )
    assert ctl(*arguments, "--dot", stdin=GRAPH_TEXT.encode()).startswith("digraph plan {")


def test_ops_info_and_health(ctl):
    assert "reshape(x, shape=INTS, [copy=BOOL])" in ctl("ops")
    assert "dtypes: int8 " in ctl("ops", "Subtract")
    assert "unknown op" in ctl("ops", "sine", fails=1)
    assert "cpu (default)" in ctl("info") and "max-message-size: 256 MiB" in ctl("info")
    assert ctl("health") == "SERVING\n"


def test_usage(ctl):
    for command in "run", "graph", "explain":
        assert "Examples:" in ctl(command, "--help")
    assert "explain" in ctl(fails=2) and "explain" in ctl("rn", "sin", fails=2)
    assert "--devcie" in ctl("run", "sin", "1", "--devcie", "cpu", fails=2)


def test_short_flags_are_never_misread(ctl, tmp_path):
    ctl("run", "add", "1", "-o=y.npy", "-d=cpu", "--", "-2")
    assert np.load(tmp_path / "y.npy") == -1
    assert "two dashes" in ctl("run", "sin", "1", "-output", fails=2)
    assert [file.name for file in tmp_path.iterdir()] == ["y.npy"]
    assert 'not the string "float"' in ctl("run", "cast", "1", "-a=dtype=float", fails=1)
    assert "seconds" in ctl("health", "-t", "5s", fails=2)


def test_a_value_of_any_length_is_refused_by_name(ctl):
    digits = "1" * 100_000
    assert "--timeout" in ctl("health", "--timeout", "1." + digits + "s", fails=2)
    assert "--healthz" in ctl("health", "--healthz", "127.0.0.1:" + digits, fails=1)
    assert "64-bit" in ctl("run", "sin", digits, fails=1)


def test_no_server(ctl):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        server = f"127.0.0.1:{closed.getsockname()[1]}"
        assert f"No server answers at {server}" in ctl("health", "--server", server, fails=1)


def test_the_sample_client(run):
    result = run("sample_client")
    assert result.returncode == 0
    assert result.stdout.count(b"(right)") == 4 and b"3 ops ran as 1 kernel" in result.stdout
