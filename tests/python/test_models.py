"""Stored graphs: the folder --models, and calls of what it holds."""

import shutil
import signal
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx_cases import f
from onnx_models import model, run, save, scaling, step
from remote import BUILD, Graph, RefusedError, Remote, operand

X = np.ones(16, "f")
TABLE = f(50, 8)
LOOKUP = model(
    [step("Gather", "table ids", "rows", name="embed"), step("Relu", "rows", "y")],
    {"ids": (np.int64, ["n"])},
    {"y": ("f", ["n", 8]), "table": TABLE},
    table=TABLE,
)


def factor_of(remote, name):
    return run(remote, name, X)[0][0]


def reload(server):
    def loads():
        log = server.log_file.read_text()
        return log.count("models loaded") + log.count("reload failed")

    before = loads()
    server.process.send_signal(signal.SIGHUP)
    while loads() == before:
        time.sleep(0.005)


def metrics_of(server):
    with urllib.request.urlopen(f"http://{server.metrics}/metrics") as page:
        return page.read().decode().splitlines()


@pytest.fixture
def folder(tmp_path):
    for version in 1, 2, 10:
        save(scaling(version), tmp_path / f"models/scale/{version}/model.onnx")
    save(LOOKUP, tmp_path / "models/lookup.onnx")
    return tmp_path / "models"


@pytest.fixture
def served(serve, folder):
    return Remote(serve(f"--models={folder}").address, "cpu")


def test_the_highest_version_is_the_default(served):
    assert [factor_of(served, name) for name in ("scale", "scale/1", "scale/10")] == [10, 1, 10]
    listed = served.call("ListModels").models
    versions = [("lookup", 1, True), ("scale", 1, False), ("scale", 2, False), ("scale", 10, True)]
    assert [(x.name, x.version, x.is_default) for x in listed] == versions
    (lookup,) = served.call("ListModels", model="lookup").models
    assert [(x.name, list(x.shape)) for x in lookup.outputs] == [("y", [-1, 8]), ("table", [50, 8])]
    assert lookup.weight_bytes == TABLE.nbytes


@pytest.mark.parametrize(
    ("name", "inputs", "message"),
    [
        ("scal", [X], 'MODEL_NOT_FOUND.*"scal"; the server has: "lookup", "scale"'),
        ("../scale", [X], "MODEL_NOT_FOUND"),
        ("scale/3", [X], 'MODEL_NOT_FOUND.*no version "3"; it has: 1, 2, 10'),
        ("scale", [], 'MALFORMED: model "scale": takes 1 input \\("x"\\), but 0 came'),
        ("scale", [X[:3]], r'SHAPE: model "scale": input "x" must be float32\[16\], not .*\[3\]'),
        ("scale", [X.astype("d")], 'DTYPE: model "scale": input "x" must be float32'),
        ("lookup", [np.array([50])], 'INDEX: model "lookup": Gather "embed": take: .*50'),
    ],
)
def test_a_bad_call_is_refused_with_its_cause(served, name, inputs, message):
    with pytest.raises(RefusedError, match=message):
        run(served, name, *inputs)


def test_a_folder_may_be_empty_but_must_be_there(serve, cpu, tmp_path):
    assert not Remote(serve(f"--models={tmp_path}").address, "cpu").call("ListModels").models
    assert "--models: cannot read" in serve(f"--models={tmp_path}/absent").stop()
    with pytest.raises(RefusedError, match="the server has no --models"):
        run(cpu, "scale", X)


def test_a_model_that_cannot_be_loaded_leaves_the_others_served(serve, folder):
    save(model([step("Frobnicate", "x", "y")], {"x": X}, {"y": X}), folder / "odd.onnx")
    save(scaling(1), folder / "flat/model.onnx")
    save(scaling(1), folder / "twice.onnx")
    save(scaling(1), folder / "twice/1/model.onnx")
    (folder / "scale/11").mkdir()
    for ignored in "README.md", "._odd.onnx", "scale/notes.txt":
        (folder / ignored).write_text("not a model")
    server = serve(f"--models={folder}")
    remote = Remote(server.address, "cpu")
    causes = {"odd": "odd.onnx: Frobnicate", "flat": "such as 1/model.onnx", "twice": "same name"}
    for name, cause in (causes | {"scale": "11/model.onnx: it cannot be read"}).items():
        with pytest.raises(RefusedError, match=f"MODEL_NOT_READY.*{cause}"):
            run(remote, name, X)
        assert cause in server.log_file.read_text()
    assert factor_of(remote, "scale/10") == 10
    assert 'tensord_models{ready="false"} 4' in metrics_of(server)


def test_a_node_calls_a_model_and_fuses_with_it(served):
    graph = Graph()
    scaled = graph.add("call", graph.add("sin", graph.input(X)), model="scale/2")
    result = graph.add("add", graph.add("call", scaled, model="scale"), 1)
    np.testing.assert_allclose(served.run(graph, [result])[0], np.sin(X) * 20 + 1, rtol=1e-6)
    (kernel,) = served.explain(graph, [result]).steps
    assert list(kernel.nodes) == [0, 1, 2, 3]
    assert served.one("call", X, model="scale").tolist() == [10] * 16


def test_a_call_may_follow_a_shape_that_depends_on_data(served):
    graph = Graph()
    ids = graph.add("nonzero", graph.input(np.array([0, 1, 0, 1, 1])))
    rows, _ = graph.add("call", ids, model="lookup", results=2)
    total = graph.add("sum", rows, axis=1)
    np.testing.assert_allclose(served.run(graph, [total])[0], TABLE[[1, 3, 4]].clip(0).sum(1), 1e-6)
    assert list(served.explain(graph, [total]).outputs[0].shape) == [-1]


def test_an_error_in_a_model_names_the_callers_node(served):
    graph = Graph()
    ids = graph.add("negative", graph.input(np.array([99])))
    rows, _ = graph.add("call", ids, model="lookup", results=2)
    with pytest.raises(RefusedError, match=r'INDEX: node 1 \("v1.0" = call\): model "lookup"'):
        served.run(graph, [rows])


def test_a_number_takes_the_dtype_of_its_input(cpu):
    made = model([step("Identity", "x", "y")], {"x": (np.int8, [])}, {"y": np.int8})
    assert run(cpu, made, 5)[0].dtype == np.int8
    for number in 300, 0.5:
        with pytest.raises(RefusedError):
            run(cpu, made, number)


def test_a_shape_is_traced_and_planned_once(served):
    def planned(length):
        reply = served.call("Run", model="lookup", inputs=[operand(np.arange(length))])
        return reply.stats.HasField("planned")

    assert [planned(length) for length in (3, 3, 4, 3)] == [True, False, True, False]


def test_operands_and_results_may_be_resident_and_a_weight_is_never_lent(served):
    served.store("ids", "arange", stop=3)
    run(served, "lookup", "ids", store_as=["rows", "table"], release=["ids"])
    assert served.names() == ["rows", "table"]
    assert np.array_equal(served.download("rows"), TABLE[:3].clip(0))
    served.store("table", "negative", "table", durable=True)
    assert np.array_equal(served.download("table"), -TABLE)
    assert np.array_equal(run(served, "lookup", np.arange(1))[1], TABLE)


@pytest.mark.skipif(not (BUILD / "emulator").exists(), reason="built without the CUDA emulator")
def test_a_call_runs_where_the_weights_are(serve, folder):
    gpus = {"CUDA_VISIBLE_DEVICES": "0", "LD_LIBRARY_PATH": str(BUILD / "emulator")}
    for flags, home, other in ([], "cuda:0", "cpu"), (["--preload-device=cpu"], "cpu", "cuda:0"):
        remote = Remote(serve(f"--models={folder}", *flags, **gpus).address, "")
        assert factor_of(remote, "scale") == 10
        assert remote.call("Run", model="scale", inputs=[operand(X)]).stats.device == home
        with pytest.raises(RefusedError, match=f"DEVICE_MISMATCH.*is on {home}"):
            run(remote, "scale", X, device=other)


def test_a_reload_takes_what_has_changed_and_keeps_what_it_cannot_replace(serve, folder):
    server = serve(f"--models={folder}")
    remote = Remote(server.address, "cpu")
    assert [factor_of(remote, name) for name in ("scale", "scale/2")] == [10, 2]
    save(scaling(7), folder / "scale/2/model.onnx")
    save(scaling(11), folder / "scale/11/model.onnx")
    (folder / "lookup.onnx").unlink()
    reload(server)
    assert [factor_of(remote, name) for name in ("scale", "scale/2")] == [11, 7]
    assert {x.name for x in remote.call("ListModels").models} == {"scale"}
    assert "tensord_reload_failed 0" in metrics_of(server)

    (folder / "scale/2/model.onnx").write_bytes(b"half of a copy")
    (folder / "scale/12").mkdir()
    reload(server)
    assert [factor_of(remote, name) for name in ("scale", "scale/2")] == [11, 7]
    assert "2/model.onnx: it is no ONNX model" in server.log_file.read_text()
    assert "tensord_reload_failed 1" in metrics_of(server)
    shutil.rmtree(folder)
    reload(server)
    assert factor_of(remote, "scale") == 11


def test_reloads_need_memory_only_for_what_has_changed_and_disturb_no_call(serve, folder):
    save(scaling(1, 10 << 20), folder / "large.onnx")
    server = serve(f"--models={folder}", "--memory-limit=100MiB")
    remote = Remote(server.address, "cpu")
    with ThreadPoolExecutor(1) as pool:
        calls = pool.submit(lambda: {factor_of(remote, "scale") for _ in range(300)})
        for factor in [10, 20] * 5:
            save(scaling(factor), folder / "new.tmp").rename(folder / "scale/10/model.onnx")
            reload(server)
        assert calls.result() <= {10, 20}
    assert "not loaded" not in server.log_file.read_text()
    assert 40 << 20 <= remote.call("GetServerInfo").devices[0].memory_used < 41 << 20


HONOURED = """\ufeff# As Triton's examples have it.\r
name: "lookup"\r
platform: "onnxruntime_onnx"
max_batch_size: 8
default_model_filename: "other.onnx"
input [ { name: "ids" data_type: TYPE_INT64 dims: [ -1 ] } ]
output [ { name: "table", data_type: TYPE_FP32, dims: [ 50, 8 ] } ]
version_policy: { latest: { num_versions: 2 } }
dynamic_batching { preferred_batch_size: [ 4, 8 ], max_queue_delay_microseconds: 100 }
instance_group [ { count: 2, kind: KIND_GPU; gpus: [ 0 ], }, { gpus: [] } ]
model_transaction_policy { decoupled: false }
parameters { key: "intra_op_thread_count" value: { string_value: "1" } }
optimization { execution_accelerators { cpu_execution_accelerator [ { name: "openvino" } ] } }
"""
REFUSED = {
    "sequence_batching { direct {} }": '"sequence_batching" is not supported',
    "ensemble_scheduling { step [ { model_name: 'a' } ] }": '"ensemble_scheduling"',
    'input { name: "x" reshape { shape: [] } }': '"reshape"',
    'input { name: "x" allow_ragged_batch: true }': '"allow_ragged_batch"',
    "model_transaction_policy { decoupled: true }": '"decoupled"',
    "max_batch_sise: 3": '"max_batch_sise"',
    'backend: "python"': '"backend: python"',
    'name: "other"': 'its name is "other"',
    'output { name: "z" }': 'no output "z"',
    'input { name: "x" data_type: TYPE_FP16 }': "TYPE_FP16, and the model's is float32",
    'default_model_filename: "../../x.onnx"': "not a path",
    "version_policy { specific { versions: 4 } }": "that its policy allows",
    "input {": "config.pbtxt: line 1",
}


def test_a_config_is_honoured_or_refused_by_name(serve, tmp_path):
    for version in 1, 2, 3:
        save(LOOKUP, tmp_path / f"lookup/{version}/other.onnx")
    (tmp_path / "lookup/config.pbtxt").write_text(HONOURED)
    for i, text in enumerate(REFUSED):
        save(scaling(1), tmp_path / f"m{i}/1/model.onnx")
        (tmp_path / f"m{i}/config.pbtxt").write_text(text)
    remote = Remote(serve(f"--models={tmp_path}").address, "cpu")
    assert [x.shape for x in run(remote, "lookup", np.arange(2))] == [(50, 8)]
    assert [x.version for x in remote.call("ListModels").models if x.name == "lookup"] == [2, 3]
    for i, message in enumerate(REFUSED.values()):
        with pytest.raises(RefusedError, match=f"MODEL_NOT_READY.*{message}"):
            run(remote, f"m{i}", X)
