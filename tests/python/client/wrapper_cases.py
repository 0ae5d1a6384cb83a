"""Calls of NumPy's functions, to be run with NumPy and with tensord as `np`.

Each line has one or more, with " | " between them. NumPy raises for those that start with "!".
"""

import numpy as np

RANDOM = np.random.default_rng(0)
nan, inf = np.nan, np.inf

ARRAYS = {
    "z0": np.array(2.5),
    "s": np.float32(1.5),
    "v": np.array([3.0, -1, 4, 1, -5, 9]),
    "w": np.array([2.0, 7, 1, 8, 2, 8]),
    "u": np.array([1.0, -2, 0.5]),
    "up": np.array([0.0, 1, 1.5, 3.5, 4, 6]),
    "f": np.array([1.5, -2, 0, 4, 8, 0.25], np.float32),
    "h": np.array([1, 2.5, -3], np.float16),
    "i": np.array([3, 1, 2, 3, 0, 1]),
    "j": np.array([2, 0, 1], np.int8),
    "by": np.array([[5, 200], [0, 129]], np.uint8),
    "b": np.array([True, False, True, True, False, False]),
    "c": np.array([1 + 2j, -1j, 3, 1 + 2j, 1 - 2j, 0]),
    "n": np.array([nan, 1, inf, -inf, nan, 1]),
    "cn": np.array([complex(nan, 1), 2 + 1j, complex(1, nan), complex(inf, -inf), 1j, 2 + 1j]),
    "e": np.zeros(0),
    "em": np.zeros((0, 3)),
    "m": RANDOM.normal(size=(3, 4)),
    "q": RANDOM.normal(size=(3, 3)),
    "k": np.array([[1, 0, 2], [0, 0, 3], [1, 0, 2], [0, 1, 0]]),
    "t": RANDOM.normal(size=(2, 3, 4)),
    "cube": np.arange(27).reshape(3, 3, 3),
    "framed": np.pad(np.array([[1, 0], [0, 2]]), ((1, 2), (2, 0))),
}

CONVERSION = """
array(m) | array(m, copy=None) | array(m, copy=False) | array(m, "f4") | array(s) | array(z0)
array(v, ndmin=3) | array(v, ndmin=2, copy=None) | array([]) | array(3) | array([1, 2], complex)
array([v, w]) | array([[s, 1], [2, z0]]) | array([f, [1, 2, 3, 4, 5, 6]]) | array([s, s], int)
array([(v[0], v[1]), u[:2]]) | array([s] * 300 + [j[0]]) | array(range(3))
array([v[0], 300], "i2") | array(m.T, order="F", copy=False) | !array(m.T, order="C", copy=False)
!array(m, "f4", copy=False) | !array([1], copy=False) | !array([v, u]) | !array(m, order="X")
!array([300], "u1")
isfortran(np.array(m, order="F")) | isfortran(np.array(m.T, order="A"))
isfortran(np.array(m.T, order="C")) | isfortran(np.asfortranarray(t, "f4"))
asanyarray(m) | asanyarray(m, int) | asanyarray(m.T) | asanyarray(m, copy=True) | asanyarray(s)
ascontiguousarray(m) | ascontiguousarray(m.T) | ascontiguousarray(s) | ascontiguousarray(m[1:])
asfortranarray(m) | asfortranarray(m.T) | asfortranarray(v)
asarray_chkfinite(v) | asarray_chkfinite(i, float) | !asarray_chkfinite(n) | !asarray_chkfinite(cn)
require(m) | require(m, "f4") | require(m.T, None, "C") | require(m.T, None, ["F", "W"])
require(m[1:], None, "O") | require(np.diagonal(q), None, "W") | !require(m, None, "CF")
fromiter(range(5), float) | fromiter(iter(v), "f4", 3) | !fromiter(range(2), int, 3)
fromiter(k, (int, 3)) | fromiter([], int) | frombuffer(b"abcd", "u1", offset=1).copy() + 0
fromstring("1 2.5", sep=" ")
"""

REARRANGING = """
atleast_1d(s) | atleast_1d(z0, v, 3) | atleast_1d() | atleast_2d(v) | atleast_2d(z0, m)
atleast_3d(z0, v, m, t)
transpose(t) | transpose(t, (1, -1, 0)) | transpose(v) | transpose(z0) | transpose(em)
!transpose(t, (0, 1)) | !transpose(m, (0, 2)) | swapaxes(t, 0, -1) | !swapaxes(m, 0, 2)
rollaxis(t, 2) | rollaxis(t, 0, 3) | !rollaxis(t, 0, 5) | fliplr(t) | !fliplr(v) | flipud(v)
rot90(m) | rot90(m, 2) | rot90(t, -1, (2, 0)) | rot90(m, 4) | !rot90(v) | !rot90(m, 1, (0, 0))
ravel(m) | ravel(m.T) | ravel(v[::2]) | ravel(v[::-1]) | ravel(m[1:]) | ravel(s) | ravel(z0)
ravel(m, "F") | ravel(m.T, "F") | ravel(m.T, "A") | ravel(m, "A") | ravel(em) | !ravel(m, "Z")
ravel(np.swapaxes(t, 0, 1), "K") | ravel(m.T[::-1], "K") | ravel(np.broadcast_to(u, (2, 3)), "K")
resize(v, (2, 5)) | resize(m, 3) | resize(v, 6) | resize(e, (2, 2)) | resize(v, (0, 2))
resize(s, ()) | !resize(v, -1)
lib.stride_tricks.sliding_window_view(v, 3) | lib.stride_tricks.sliding_window_view(m, (2, 2))
lib.stride_tricks.sliding_window_view(t[:, ::-1], 2, 1)
!lib.stride_tricks.sliding_window_view(v, 7)
"""

JOINING = """
concatenate([v, u]) | concatenate((m, q), 1) | concatenate([m, v], None) | concatenate([v])
concatenate(t) | concatenate([f, j]) | concatenate([v, [1, 2]]) | concatenate([f, 2.0], axis=None)
concatenate([i, j], dtype="f4") | concatenate([v, u], dtype=int, casting="unsafe")
concatenate([u, j], out=v) | concatenate([e, i]) | concatenate([j] * 299 + [by[0], h])
!concatenate([v], dtype=int) | !concatenate([v, f], casting="no") | !concatenate([])
!concatenate([s]) | !concatenate([m, v]) | !concatenate([m, q]) | !concatenate([v], 1)
!concatenate(x for x in [v]) | !concatenate([u, u], out=i) | !concatenate([u], out=v)
!concatenate([v], out=v, dtype=float)
hstack([v, 1, u]) | hstack([m, q]) | hstack([i, j], dtype="f4") | hstack(m) | !hstack([])
vstack([v, w]) | vstack([q, u]) | vstack([s, 1]) | !vstack([v, u]) | row_stack([v, i])
dstack([v, w]) | dstack([m, m])
column_stack([v, i]) | column_stack([m, u]) | column_stack([s, 2]) | column_stack(np.nonzero(k))
block([[q, m], [u, v[:4]]]) | block([v, 1, u]) | block(m) | block([[[v]], [[w]]]) | block([t, t])
block([[1, s], [3, 4]]) | !block([[v], v]) | !block([(v, v)]) | !block([]) | !block([[m], [q]])
append(v, 1) | append(f, 1.0) | append(m, q, 1) | append(m, [[1, 2]]) | !append(m, v, 0)
insert(v, 1, 7) | insert(v, -1, [7, 8]) | insert(v, 6, u) | insert(m, 1, u, 1) | insert(i, 0, 2.7)
insert(m, [1], q, 1) | insert(m, 2, 0, 0) | insert(m, 5, 1) | insert(v, [4, 0, 4, -1, 6], 0)
insert(v, j, u) | insert(m, [2, 0, 2], q, 1) | insert(v, slice(1, 5, 2), [7, 8]) | insert(v, [], 1)
insert(v, i[0], s) | insert(e, [0, 0], 1) | insert(v, b, 0) | !insert(v, 7, 0)
!insert(v, [0, 9], 0) | !insert(v, 1.5, 0) | !insert(v, [[1, 2]], 0) | !insert(m, 1, [1, 2], 0)
!insert(m, 0, 0, 2)
delete(v, 1) | delete(v, -1) | delete(m, [3, 0, -1], 1) | delete(m, slice(None, None, -2), 0)
delete(v, b) | delete(v, j) | delete(m, 5) | delete(v, []) | delete(u, [0, 1, 2]) | delete(v, i[0])
delete(v, k) | !delete(v, 6) | !delete(v, [0, -7]) | !delete(u, b) | !delete(v, [1.0])
!delete(u, i)
split(v, 3) | split(v, [1, -2, 9]) | split(m, 2, -1) | split(v, j) | split(v, []) | !split(v, 4)
!split(v, 0) | array_split(v, 4) | array_split(u, 5) | array_split(t, i[0], 2) | !array_split(v, 0)
hsplit(v, 2) | hsplit(m, [1]) | vsplit(m, 3) | !vsplit(v, 2) | dsplit(t, 2) | !dsplit(m, 2)
"""

GRIDS = """
logspace(0, 3, 4) | logspace(1, 2, 5, False, 2) | logspace(u, 3, 4, axis=1)
logspace(0, 1, 3, base=w) | logspace(0, 2, 1) | logspace(0, 2, 0) | logspace(f, 1, 3)
logspace(0, 3, 4, dtype=int) | !logspace(0, 1, -1)
geomspace(1, 1000, 4) | geomspace(-1, -256, 9, False) | geomspace(1j, 8j, 4)
geomspace(w, 100, 3, axis=-1) | geomspace(2, 9, 1, dtype="f4") | !geomspace(0, 1) | !geomspace(1, f)
indices((2, 3)) | indices([2], float) | indices((2, 0)) | indices((2, 3), sparse=True) | indices(())
!indices((-1,))
fromfunction(lambda a, b, k: a * k + b, (2, 3), k=10)
fromfunction(lambda a, b: a, (2, 3), dtype="i4") | ix_(i, [0, 1]) | ix_(b, [], j) | !ix_(k)
mgrid[:3] | mgrid[0:1:5j] | mgrid[0:2, 1:4] | mgrid[0:1:0.25, -1:1:3j] | mgrid[5:0:-2, 0:2]
mgrid[0:1:1j, :2] | mgrid[: i[0], :2] | mgrid[3:1] | ogrid[:3, 0:1:4j] | ogrid[1:7:2]
r_[v, 0, u] | r_[1:4, j] | r_[0:1:3j, 5] | r_[f, 1.0] | r_[j, 1] | r_[j, 1.5] | r_[1, 2] | r_[v]
r_["1", m, q] | r_["0,2", v, w] | r_["0,2,0", v, w] | r_["1,3,1", u, u] | r_[[1, 2], s]
!r_[v, "0"] | r_["0,3,-2", u, u] | c_[v, w] | c_[m, u] | c_[0:3, u] | c_[1, s] | !c_[v, u]
"""

MATRICES = """
dot(v, w) | dot(q, m) | dot(u, m) | dot(q, u) | dot(t, m.T) | dot(q, t) | dot(u, t) | dot(t, t.mT)
dot(f, 2.0) | dot(2, 3) | dot(b, b) | dot(j, j) | dot(c, c) | dot(e, e) | dot(q, u, u) | dot(f, i)
!dot(v, u) | !dot(m, m) | !dot(q, u, h) | !dot(q, u, v)
vdot(c, c[::-1]) | vdot(m, m.T) | !vdot(v, u)
inner(v, w) | inner(m, m) | inner(t, m) | inner(m, t) | inner(s, m) | inner(m, 2) | !inner(m, q)
outer(v, u) | outer(m, j) | outer(2, c) | outer(u, u, q) | outer(e, u)
kron(m, q) | kron(u, k) | kron(t, u) | kron(2, m) | kron(j, j)
cross(u, j) | cross(q, u) | cross(m, m[::-1], axis=0) | cross(m, k, 0, 1, 0) | cross(by[0] * 1.0, u)
cross(u[:2], v[:2]) | cross(k, by[1]) | !cross(v, v)
diagonal(m) | diagonal(m, 1) | diagonal(m, -2) | diagonal(t, 1, 2, 0) | diagonal(m, 9)
!diagonal(v) | diagonal(m[::-1]) | diagonal(cube, 0, 1, 2) | !diagonal(m, 0, 0, 0)
!diagonal(m, 0, 0, 2)
trace(m) | trace(by) | trace(t, 1, 1, 2) | trace(k, dtype="f4") | trace(cube, out=u) | trace(m, 9)
diag(v) | diag(j, 2) | diag(b, -1) | diag(m, 1) | diag(e, 1) | diag(n) | !diag(t) | !diag(s)
diagflat(by, -1) | diagflat(s) | tri(3) | tri(2, 4, 1, int) | tri(3, k=-1, dtype=bool) | tri(0)
tril_indices(3) | tril_indices(3, -1, 5) | triu_indices(4, 1) | triu_indices(2, -1, 3)
tril_indices_from(m, 1) | triu_indices_from(k) | !triu_indices_from(v)
diag_indices(3) | diag_indices(2, 3) | diag_indices_from(cube) | !diag_indices_from(m)
vander(u) | vander(j, 5, True) | vander(f, 2) | vander(c, 3) | vander(u, 0) | !vander(m)
mask_indices(3, lambda a, k: np.triu(a, k=k), 1)
"""

SETS = """
unique(i) | unique(k) | unique(b) | unique(s) | unique(e) | unique(c)
unique(h, return_counts=True) | unique(k, True, True, True) | unique(v, return_inverse=True)
unique(e, True, True, True) | unique(n) | unique(n, True, True, True)
unique(n, return_counts=True) | unique(z0, True, True)
unique(n, True, True, True, equal_nan=False) | unique(c, True, True, True) | unique(n, axis=0)
unique(cn, True, True, True) | unique(cn, True, True, True, equal_nan=False)
unique(n[:1], True, True) | unique(k, axis=0) | unique(k, True, True, True, 0)
unique(k.T, True, True, True, -1) | !unique(k, axis=2) | unique(cube % 2, True, True, True, 1)
unique(em, True, True, True, 0) | unique(em, True, True, True, 1)
unique(n.reshape(3, 2), True, True, True, 0) | unique(c.reshape(2, 3)[:, :1], axis=0)
unique(v[v > 0]) | union1d(i, u) | union1d(n, k) | union1d(j, 1)
intersect1d(i, v) | intersect1d(n, n) | intersect1d(c, i) | intersect1d(k, i, return_indices=True)
intersect1d(v, j, True, True) | intersect1d(v, e)
setdiff1d(v, i) | setdiff1d(v, [4], True) | setdiff1d(k, j) | setdiff1d(n, n) | setdiff1d(i, [])
setxor1d(i, v) | setxor1d(j, u, True) | setxor1d(c, i) | setxor1d(n, n)
lexsort((v, i)) | lexsort(k.T) | lexsort([b, w]) | lexsort((m, m > 0), 0) | lexsort([cn])
lexsort([n]) | lexsort(v) | !lexsort([]) | !lexsort((v, u)) | !lexsort([v], 1)
sort_complex(c) | sort_complex(j) | sort_complex(m) | sort_complex(cn)
partition(v, 2)[2] | partition(m, range(3), 0) | partition(c, 1)[1] | partition(m, -1, None)[-1]
!partition(v, 6) | !partition(v, 1.0) | !partition(v, 0, 1) | !partition(v, 0, kind="x")
argpartition(v, [1, 4])[1::3] + 0 | argpartition(m, range(4)) | !argpartition(v, -7)
"""

SELECTION = """
flatnonzero(k) | flatnonzero(b) | flatnonzero(s)
argwhere(k) | argwhere(b) | argwhere(z0) | argwhere(em)
compress(b, v) | compress([0, 1], m, 0) | compress(j, m, -1) | compress(b, m)
compress(b, v, out=u) | !compress(b, u) | !compress(k, v)
extract(m > 0, m) | extract(i, v) | extract([[1], [0]], v)
select([v > 3, v > 0], [v, -v]) | select([b], [f], 1.5) | select([b, ~b], [1, j[0]], 2)
select([True], [s]) | select([m > 0], [u[:, None]], np.nan) | !select([i], [v]) | !select([b], [])
!select([], [])
choose(j, [u, 10, -u]) | choose(j, q) | choose(i, [f, 1.0], mode="wrap") | choose(k, u, mode="clip")
choose(b, [v, w]) | choose(1, [s, z0]) | choose(j, q, u) | choose(j[:, None], m) | choose(1, t)
!choose(i, [v, w]) | !choose([-1], [v]) | !choose(v, [v]) | !choose(j, [v, v, v])
!choose(i, [v], mode="x")
unravel_index(i, (2, 2)) | unravel_index(7, (2, 3, 4)) | unravel_index(k, (2, 3), "F")
unravel_index(j, 3) | unravel_index(m.argmax(), m.shape) | !unravel_index(i, (1, 3))
!unravel_index(-1, 3) | !unravel_index(v, 9)
ravel_multi_index((i, i), (4, 5)) | ravel_multi_index((1, 2), (3, 4), order="F")
ravel_multi_index(k.T, (2, 2, 4)) | ravel_multi_index((i - 2, 7), (2, 3), ("wrap", "clip"))
!ravel_multi_index((i, i), (3, 5)) | !ravel_multi_index((i,), (4, 5))
!ravel_multi_index((v, i), (9, 9)) | !ravel_multi_index((1, 1), (2**40,) * 2)
trim_zeros(framed[1]) | trim_zeros(framed) | trim_zeros(framed, "f") | trim_zeros(framed, "B", 0)
trim_zeros(framed[0]) | trim_zeros(framed * 0, "b") | trim_zeros(e) | trim_zeros([0, 1, 0])
!trim_zeros(v, "x")
"""

ASSIGNMENT = """
copyto(v, w) | copyto(m, 2) | copyto(f, v, where=b) | copyto(m.T, u) | copyto(i, v, "unsafe")
copyto(v, 0, where=False) | copyto(j, 5, "safe") | copyto(u, [[1, 2, 3]]) | copyto(v[1:], v[:-1])
!copyto(i, v) | !copyto(i, 1.5) | !copyto(j, 300) | !copyto(v, u) | !copyto(v, w, where=i)
!copyto([1], 2)
put(v, [0, -1], [7, 8]) | put(m, j, 5) | put(m.T, [1, 2, 5], [7, 8]) | put(v, 9, 0, "clip")
put(i, 0, 2.5) | put(v, i - 9, w, "wrap") | put(v, k, u) | put(v, [], 1) | put(v, 0, [])
put(v, j, w) | !put(v, 6, 0) | !put(e, 0, 1, "wrap") | !put(v, u, 0) | put(v, [-2], 0, "clip")
put(z0, 0, 1)
putmask(v, b, w) | putmask(m, m > 0, u) | putmask(m.T, k, 0) | putmask(v, b, []) | !putmask(v, j, 0)
!putmask(i, b, v) | putmask(i, b, 2.5)
place(v, b, u) | place(m, m > 0, [1, 2]) | place(m.T, k, 7) | place(v, b, w[b])
place(v, v > 99, []) | !place(v, b, []) | !place(v, j, 0) | !place(i, b, v)
put_along_axis(m, j[:, None], 9, 1) | put_along_axis(m, np.argsort(m, axis=0), m * 2, 0)
put_along_axis(t, k[None, :3, :1], u[:, None], -1) | !put_along_axis(m, j, 0, 1)
!put_along_axis(v, w, 0, 0)
fill_diagonal(m, 0) | fill_diagonal(m.T, u) | fill_diagonal(cube, [7, 8])
fill_diagonal(framed[:, :2], 9, True) | fill_diagonal(k, 2.5) | fill_diagonal(em, 1)
!fill_diagonal(v, 0) | !fill_diagonal(t, 0)
"""

PREDICATES = """
ndim(t) | ndim([v, v]) | ndim(1) | shape(m) | shape([[s], [1]]) | shape(v[v > 0])
size(t) | size(t, -1) | !size(v, 1)
isscalar(s) | isscalar(z0) | isscalar(v.sum()) | isscalar(1) | isscalar("a") | isscalar(v)
iscomplexobj(c) | iscomplexobj([s, 1j]) | iscomplexobj(1) | isrealobj(c) | isrealobj(v)
common_type(f, h) | common_type(i, c) | isfortran(m) | isfortran(m.T) | isfortran(v)
iscomplex(c) | iscomplex(i) | isreal(cn) | isreal(b)
isposinf(n) | isposinf(i) | isposinf(s) | !isposinf(c) | isneginf(n) | isneginf(n, b)
shares_memory(v, v[2:]) | shares_memory(v[::2], v[1::2]) | shares_memory(v, w)
shares_memory(m.T[0], m[2]) | shares_memory(v[::-1][:2], v[:4]) | shares_memory(v, v[:0])
shares_memory(m, np.diagonal(m, 1))
may_share_memory(v[::2], v[1::2]) | may_share_memory(v[:3], v[3:]) | may_share_memory(v, [1])
isclose(v, v + 1e-9) | isclose(n, n) | isclose(n, n, equal_nan=True) | isclose(n, -n)
isclose(f, 1.5) | isclose(i, 3, atol=1) | isclose(1, by, 0.9) | isclose(1.0, 1.0)
isclose(n, np.inf) | isclose(cn, cn) | isclose(v, w, atol=w) | isclose(b, b)
isclose(n, np.nan, equal_nan=True) | !isclose(v, u) | isclose(by, by.T)
allclose(v, v) | allclose(v, w) | allclose(e, e) | allclose(n, n) | allclose(n, n, equal_nan=True)
array_equal(v, v) | array_equal(v, w) | array_equal(v, u) | array_equal(n, n)
array_equal(n, n, True) | array_equal(j, [2, 0, 1]) | array_equal(v, None)
array_equiv(u, [u, u]) | array_equiv(u, v) | array_equiv(v, w)
"""

CLEANING = """
nan_to_num(n) | nan_to_num(n, False) | nan_to_num(n, nan=np.inf, posinf=7, neginf=-7)
nan_to_num(i) | nan_to_num(n.astype("f2")) | nan_to_num(np.nan) | nan_to_num(n[0], None)
nan_to_num(z0) | nan_to_num(i, False) | nan_to_num(cn)
nan_to_num(cn, posinf=np.inf, neginf=-np.inf) | nan_to_num(n[1:], copy=False, nan=2)
!nan_to_num(s, False)
real_if_close(c) | real_if_close(c * 1e-20).copy() | real_if_close(v)
real_if_close(c / 9, 0.5).copy()
packbits(b) | packbits(cube) | packbits(k, 0, "little") | packbits(cube % 2, -1) | !packbits(v)
!packbits(b, bitorder="x")
unpackbits(by) | unpackbits(by, 0, 11) | unpackbits(by, 1, -3, "little") | unpackbits(by, count=40)
!unpackbits(j) | !unpackbits(by, count=-33)
"""

MOMENTS = """
ptp(v) | ptp(t, (0, 2), keepdims=True) | ptp(by, 0) | ptp(m, 1, u) | !ptp(e) | !ptp(b) | !ptp(v, 1)
average(m) | average(k, 0, returned=True) | average(v, weights=w) | average(m, 0, u, True)
average(f, returned=True) | average(t, (2, 1), m.T**2, keepdims=True)
average(i, weights=i, returned=True) | average(f, weights=f) | average(j, weights=h)
average(c, weights=[1, 2, 3, 4, 5, 6]) | average(m, 1, m * m, True) | average(h, weights=j)
!average(m, weights=u) | !average(m, 1, u) | !average(v, weights=v * 0) | !average(m, 0, [1, -1, 0])
cov(m) | cov(v) | cov(v, w) | cov(m, rowvar=False) | cov(m, m * m, False, True) | cov(m, ddof=2)
cov(k) | cov(f, dtype="f4") | cov(c, v) | cov(v, w, False) | cov(m[:1], rowvar=False) | cov(em)
cov(v, i, fweights=i) | cov(v, i, aweights=w) | cov(c, i, ddof=2, fweights=i, aweights=w)
cov(v, w, bias=True, aweights=w) | !cov(t) | !cov(m, ddof=0.5) | !cov(v, fweights=up)
!cov(v, fweights=j) | !cov(v, aweights=v) | !cov(v, u)
corrcoef(m) | corrcoef(v, w) | corrcoef(v) | corrcoef(m, rowvar=False) | corrcoef(c, v)
corrcoef(f, i, dtype="f4")
"""

CALCULUS = """
ediff1d(m) | ediff1d(i, 9, [7, 8]) | ediff1d(e, to_begin=1) | ediff1d(f, u) | !ediff1d(i, 0.5)
!ediff1d(b)
gradient(v) | gradient(k) | gradient(f, 0.1) | gradient(m, 2, 3) | gradient(t, s, axis=(2, 0))
gradient(c) | gradient(v, up) | gradient(v, up, edge_order=2) | gradient(m, u, up[:4], edge_order=2)
gradient(by) | gradient(t, edge_order=2, axis=-1) | gradient(n, range(6)) | gradient(f, up)
gradient(u, j) | gradient(s) | !gradient(u[:1]) | !gradient(u[:2], edge_order=2) | !gradient(v, u)
!gradient(m, 1, 2, 3) | !gradient(v, edge_order=3)
trapezoid(v) | trapezoid(v, up) | trapezoid(m, u, axis=0) | trapezoid(t, m) | trapezoid(k, dx=2)
trapezoid(e) | trapezoid(f, dx=0.5) | trapezoid(c, i) | !trapezoid(v, u)
"""

SIGNALS = """
convolve(v, u) | convolve(u, v, "same") | convolve(v, w[:4], "same") | convolve(u[:2], v, "same")
convolve(v, u, "valid") | convolve(i, j) | convolve(c, u) | convolve(2, f) | convolve(b, b)
!convolve(v, e) | !convolve(m, v) | !convolve(v, u, "x")
correlate(v, u) | correlate(c, c[:4], "full") | correlate(c[:4], c, "same")
correlate(u, c, "full") | correlate(u, v) | correlate(v, w[:4], "same") | !correlate(s, v)
angle(c) | angle(c, True) | angle(v) | angle(i) | angle(1j) | angle(c.astype("c8"), deg=True)
unwrap(v) | unwrap(m * 5, axis=0) | unwrap(v, 6) | unwrap(i * 3, period=4) | unwrap(i * 3, period=5)
unwrap(f, period=4.0) | unwrap(i * 3) | unwrap(e) | sinc(f) | sinc(i + 0.5) | sinc(0) | sinc(c / 3)
i0(v) | i0(w * 88) | i0(f) | i0(0) | i0(j) | !i0(c) | kaiser(7, 5) | kaiser(1, 5) | kaiser(0, 5)
hanning(6) | hanning(0) | hamming(5) | blackman(8) | blackman(1)
bartlett(5) | bartlett(1) | bartlett(-1)
"""

POLYNOMIALS = """
polyval(u, m) | polyval([1, 2], 3) | polyval(j, s) | polyval([], v) | polyval(c, f)
polyval(m, v[:4]) | polyval(np.poly1d(u), 2)
polyadd(v, u) | polyadd(1, j) | polyadd(np.poly1d(u), v) | polysub(j, i)
polymul(u, v) | polymul([0, 1], j)
polydiv(v, u) | polydiv(u, v) | polydiv([1, 3, 2], [1, 1]) | polydiv(c, j)
polyder(v) | polyder(j, 2) | polyder(u, 5) | polyder(f, 0) | !polyder(v, -1)
polyint(v) | polyint(j, 2, [3, 4]) | polyint(f, 2, 1) | !polyint(v, 3, [1, 2])
poly(u) | poly(j) | poly(f) | poly(c) | poly(c[3:]) | poly([]) | poly(q) | !poly(m)
sort_complex(np.roots(v)) | sort(np.roots([0, 1, -3, 2, 0]))
roots([0, 0]) | roots([2, 0]) | !roots(m)
polyfit(up, v, 2) | polyfit(u, m, 1) | polyfit(i, v, 1, w=w) | polyfit(up, v, 2, cov=True)
polyfit(u, m, 1, cov="unscaled") | polyfit(u, m, 1, cov=True) | polyfit(up, v, 1, full=True)[:2]
!polyfit(up, u, 1) | !polyfit(up, v, -1) | !polyfit(m, v, 1) | !polyfit(u, u, 2, cov=True)
poly1d(u)(v) | poly1d([0, 0, 1, 2]) | poly1d(u, True) | poly1d(v * 0) | poly1d(v).order
poly1d(u)[2] | poly1d(u)[7] | poly1d(u) + 1 | poly1d(u).__rsub__(v) | poly1d(u) * 2
poly1d(u) * np.poly1d(v) | poly1d(u) ** 2 | poly1d(v) / np.poly1d(u) | poly1d(u) / 2
poly1d(v).deriv(2) | poly1d(u).integ(k=3) | poly1d(u).__neg__() | poly1d(u)(np.poly1d(j))
poly1d(u) != np.poly1d(u) | poly1d(u) != np.poly1d(v) | poly1d(u, variable="z").__str__()
poly1d(u).__repr__() | !poly1d(m) | !poly1d(u) ** -1
"""

FUNCTIONAL = """
apply_along_axis(np.sum, 1, t) | apply_along_axis(np.diag, 1, t)
apply_along_axis(lambda x: x, 0, m) | apply_along_axis(lambda x, a, b: x[:a] * b, -1, m, 2, b=3)
apply_along_axis(len, 0, v) | apply_along_axis(lambda x: (x[0], 1), 0, k)
!apply_along_axis(np.sum, 1, em) | !apply_along_axis(np.sum, 2, m)
apply_over_axes(lambda x, a: x.sum(a), t, [0, -1])
apply_over_axes(lambda x, a: x.max(a, keepdims=True), m, 1)
!apply_over_axes(lambda x, a: x.sum(), t, 0)
piecewise(v, [v < 0, v > 3], [lambda x: -x, 7]) | piecewise(v, v < 0, [1, lambda x: x * x])
piecewise(i, [b, i > 2], [lambda x, a: x + a, 2.5, -1], 10)
piecewise(s, [s < 0, s > 0], [1, lambda x: x * 2]) | piecewise(v, [v > 99], [lambda x: x.max()])
!piecewise(v, [b], [1, 2, 3])
vectorize(lambda a, b: a if a > b else b)(v, 2) | vectorize(divmod)(i, 2)
vectorize(abs, otypes="f")(m) | vectorize(lambda a, p: a * len(p), excluded={"p"})(u, p=v)
vectorize(abs)(s) | vectorize(lambda x: x[::-1], signature="(n)->(n)")(m)
vectorize(otypes=[int])(round)(v)
"""

TEXT = """
array2string(m) | array2string(m, 30, 2, separator=", ")
array2string(cube, threshold=5, edgeitems=1) | array2string(z0)
array2string(np.resize(v, (40, 50)), sign="+")
array_str(m, precision=2) | array_str(m * 1e-9, 20, suppress_small=True)
"""

TABLES = (
    CONVERSION, REARRANGING, JOINING, GRIDS, MATRICES, SETS, SELECTION, ASSIGNMENT, PREDICATES,
    CLEANING, MOMENTS, CALCULUS, SIGNALS, POLYNOMIALS, FUNCTIONAL, TEXT,
)  # fmt: skip
CASES = [case for table in TABLES for case in table.strip().replace("\n", " | ").split(" | ")]
