"""A table as it is really saved gives the clean file's result, or the line and the cause."""

import json

import numpy as np
import pytest

CLEAN = [[1.5, -2, 1234.25], [0.125, 5, 6]]
SAME = {
    "clean": "1.5,-2,1234.25\n0.125,5,6\n",
    "no last line end": "1.5,-2,1234.25\n0.125,5,6",
    "Excel": "\ufeffa,b,c\r\n1.5,-2,1234.25\r\n0.125,5,6\r\n,,\r\n,,\r\n",
    "Excel with no header": "\ufeff1.5,-2,1234.25\r\n0.125,5,6\r\n",
    "Excel in Germany": "Größe;Preis, netto;c\r\n1,5;-2;1.234,25\r\n;;\r\n0,125;5;6\r\n",
    "Excel in France": "1,5;-2;1\u202f234,25\r\n0,125;5;6\r\n",
    "Excel in Switzerland": "1.5;-2;1'234.25\r\n0.125;5;6\r\n",
    "Excel on old Macs": "a,b,c\r1.5,-2,1234.25\r0.125,5,6\r",
    "Excel's separator line": "sep=|\na|b|c\n1.5|-2|1234.25\n0.125|5|6\n",
    "a header in Latin-1": "Größe;°C;c\n1,5;-2;1234,25\n0,125;5;6\n".encode("latin-1"),
    "thousands in quotes": '1.5,-2,"1,234.25"\n0.125,5,6\n',
    "decimal commas in quotes": '"1,5",-2,"1234,25"\n"0,125",5,6\n',
    "all in quotes": '"a ""1""","b\nin m","c;d"\n"1.5","-2","1234.25"\n"0.125","5","6"\n',
    "tabs": "first name\tb\tc\n1.5\t-2\t1234.25\n0.125\t5\t6\n",
    "typed": "\n 1.5, \u22122, 1234.25 \n\n  \n.125, +5, 6E+00\n\n",
    "titles": "Results,,\nof May 2024,,\n,,\na,b,c\n1.5,-2,1234.25\n0.125,5,6\n",
    "margins": ",,,,\n,1.5,-2,1234.25,\n,0.125,5,6,\n",
    "an empty column": "a,,b,c\n1.5,,-2,1234.25\n0.125,,5,6\n",
    "numpy.savetxt": "# a b c\n1.500000e+00 -2.000000e+00 1.234250e+03\n1.25e-01 5.0e+00 6.0e+00\n",
}


@pytest.fixture
def read(ctl, tmp_path):
    def call(text, *flags, name="x.csv", dtype="", fails=0):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        printed = ctl("run", "identity", dtype + name, "--format", "json", *flags, fails=fails)
        return printed if fails else json.loads(printed)

    return call


@pytest.mark.parametrize("form", SAME)
def test_it_gives_the_clean_files_result(read, form):
    for name in "x.csv", "x.tsv", "x.txt":
        assert read(SAME[form], name=name) == CLEAN, name


@pytest.mark.parametrize(
    "text, cause",
    [
        ("a,b\n1,2\n3,\n", "line 3, column 2 is empty"),
        ("1,,3\n", "line 1, column 2 is empty"),
        ("1,2\n\n3,4,5\n", "line 1, column 3 is empty, unlike in line 3"),
        ('x\n1\n""\n2\n', "line 3, column 1 is empty"),
        ("NA,NA\n1,2\n", 'line 1, column 1: "NA" is not a number; for a missing value, write nan'),
        ("id,name\n1,Ann\n", 'line 2, column 2: "Ann" is not a number\n'),
        ("#DIV/0!\n1\n", "line 1, column 1"),
        ("$5\n6\n", "line 1, column 1"),
        ("1,2O\n3,4\n", 'line 1, column 2: "2O"'),
        ("a,b\nx,y\n1,2\n", "line 2, column 1"),
        ("a,b\n1,2\nTotal,2\n", 'line 3, column 1: "Total"'),
        ('"a\nb",c\n1,5%\n', 'line 3, column 2: "5%"'),
        ("2024-01-02,1\n", "line 1, column 1"),
        (",a,b\n0,1,2\n", "line 2, column 1 has no name in line 1; remove it if it is an index"),
        ("1,5;2\n3.5;4\n", 'line 2, column 1: "3.5" is not a number with a decimal comma'),
        ('1,"2\n3,4\n', "line 1: a quote is never closed"),
        ("a,b\n", "no numbers"),
        ("1,2\n".encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_a_fault_is_named_with_its_line(read, text, cause):
    assert cause in read(text, fails=1)


@pytest.mark.parametrize(
    "text, line, answers",
    [
        ("1.234;5\n", 1, {"--decimal point": [[1.234, 5]], "--decimal comma": [[1234, 5]]}),
        ('a,b\n"1,234",5\n', 2, {"--decimal point": [[1234, 5]], "--decimal comma": [[1.234, 5]]}),
        (
            "price\n1,5\n2,25\n",
            2,
            {"--decimal comma": [1.5, 2.25], "--header-lines 1": [[1, 5], [2, 25]]},
        ),
        (
            "0,1\n.5,.5\n",
            1,
            {"--header-lines 1": [[0.5, 0.5]], "--header-lines 0": [[0, 1], [0.5, 0.5]]},
        ),
        ("1,5\n2,05\n", 2, {"--decimal comma": [1.5, 2.05], "--decimal point": [[1, 5], [2, 5]]}),
        (
            "987,5\n1.234,50\n",
            2,
            {"--decimal comma": [987.5, 1234.5], "--decimal point": [[987, 5], [1.234, 50]]},
        ),
        ("1\u202f234,50\n2\u202f345,25\n", 1, {"--decimal comma": [1234.5, 2345.25]}),
        ("a b\n100 200\n300 400\n", 2, {"--decimal point": [100200, 300400]}),
        ("id,2024\n1,2\n", 1, {"--header-lines 1": [[1, 2]]}),
    ],
)
def test_a_doubt_is_named_with_the_flag_that_settles_it(read, text, line, answers):
    error = read(text, fails=1)
    assert f"line {line}" in error
    for flag, expected in answers.items():
        assert flag.split()[0] in error and read(text, *flag.split()) == expected


def test_shapes_and_dtypes(read):
    assert read("x\n1\n2\n") == [1, 2] and read("1,2\n") == [[1, 2]]
    assert read("1,5\n2\n", name="x.tsv") == [1.5, 2]
    assert repr(read("TRUE,false\n")) == "[[True, False]]"
    assert read("1700000000123456789\n-1\n") == [1700000000123456789, -1]
    assert read("18446744073709551615\n0\n") == [2**64 - 1, 0]
    assert "line 2, column 1: 300 does not fit in uint8" in read(
        "1\n300\n", dtype="uint8:", fails=1
    )
    assert "float64: in front" in read("1700000000123456789,0.5\n", fails=1)
    assert read("1700000000123456789,0.5\n", dtype="float64:") == [[1.7000000001234568e18, 0.5]]


def test_other_lines_tell_whether_spaces_are_between_thousands(read):
    assert read("255 128 100\n20 15 12\n") == [[255, 128, 100], [20, 15, 12]]
    assert read("1 234\n987\n") == [1234, 987]
    assert read("1.234,5\n0.5,6\n") == [[1.234, 5], [0.5, 6]]
    assert read("255 128\n200 150\n", name="x.txt") == [[255, 128], [200, 150]]


def test_a_large_table_from_numpy(read, tmp_path):
    x = np.random.default_rng(0).normal(size=(20_000, 5))
    np.savetxt(tmp_path / "saved", x, delimiter=",", header="a,b,c,d,e")
    assert read((tmp_path / "saved").read_bytes()) == x.tolist()
