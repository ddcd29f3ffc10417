"""A node that Ferrule cannot convert runs through onnxruntime, as ordinary fallback."""

import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import ferrule as fr
from support import run_ferrule, run_python
from support.models import save_linear_model, save_model_of_any_domain as save

pytestmark = pytest.mark.usefixtures("with_onnxruntime")

SCALER = "ai.onnx.ml.Scaler<offset = [1.0], scale = [2.0]>"
SCALED = f"(float[n, 2] x) => (y) {{ a = Neg(x) b = {SCALER}(a) y = Abs(b) }}"
X = np.float32([[1, 2], [-3, 4]])
Y = np.abs((-X - 1) * 2)

LABELS = """(string[n] s) => (loud, number, maps) <string mark = {"!"}> {
    loud = StringConcat(s, mark)
    number = Cast<to = 1>(s)
    maps = ai.onnx.ml.ZipMap<classlabels_strings = ["a", "b"]>(number)
}"""


def test_it_is_counted_and_explained(target, path):
    model = fr.onnx.load(save(path, SCALED))
    with fr.profile() as profile:
        y = model.run({"x": X})["y"]
    assert (y.device, y.tolist()) == (target, Y.tolist())
    (total,) = profile.fallbacks
    assert total[:5] == ("ai.onnx.ml.Scaler in onnxruntime", str(target), fr.float32, "fallback", 1)
    assert total.bytes_moved == (0 if target._is_host else 2 * X.nbytes)
    explanation = model.explain({"x": X})
    assert [node.op for node in explanation.nodes] == ["negative", "abs"]
    assert "Scaler node 'b' runs outside the plans: it is fallback, through onnxruntime" in str(
        explanation
    )


def test_the_policy_holds_on_the_cpu_too(target, path, monkeypatch):
    monkeypatch.setattr("ferrule._device.fallback._warned", set())
    model = fr.onnx.load(save(path, SCALED))
    with (
        fr.fallback("warn"),
        pytest.warns(fr.FallbackWarning, match="Scaler in onnxruntime") as seen,
    ):
        assert [model.run({"x": X})["y"].tolist() for _ in range(2)] == [Y.tolist()] * 2
    assert [warning.filename for warning in seen] == [__file__]
    with (
        fr.fallback("error"),
        pytest.raises(fr.FallbackError, match=r"Scaler node 'b'.*onnxruntime"),
    ):
        model.run({"x": X})


def test_without_the_extra_the_error_names_it(path, monkeypatch):
    model = pickle.dumps(fr.onnx.load(save(path, SCALED)))
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    message = r'the op ai.onnx.ml.Scaler\. With .* pip install "ferrule\[onnxruntime\]"$'
    with pytest.raises(fr.UnsupportedError, match=message):
        fr.onnx.load(path)
    with pytest.raises(fr.UnsupportedError, match=message):
        pickle.loads(model)
    assert not fr.onnx.backend.is_compatible(onnx.load(path))


def test_the_switch(path, monkeypatch):
    assert fr.onnx.backend.is_compatible(onnx.load(save(path, SCALED)))
    monkeypatch.setenv("FERRULE_ONNXRUNTIME", "0")
    with pytest.raises(fr.UnsupportedError, match=r"Scaler.*FERRULE_ONNXRUNTIME=0"):
        fr.onnx.load(path)
    monkeypatch.setenv("FERRULE_ONNXRUNTIME", "off")
    with pytest.raises(fr.ArgumentError, match=r"^FERRULE_ONNXRUNTIME must be 0 or 1, not 'off'"):
        fr.onnx.load(path)


def test_what_onnxruntime_cannot_run_is_refused_at_load(path, capfd):
    pool = "AveragePool<kernel_shape = [2], strides = [2], ceil_mode = 1, count_include_pad = 1>"
    graph = f"""(float[1, 1, 3] x, uint8[3] bytes) => (a, b, c, d, e, f) {{
        a = local.Secret(x)
        b = com.microsoft.Unheard(a)
        c = ImageDecoder(bytes)
        d = Relu<slope = 2>(x)
        e = {SCALER}(x)
        f = {pool}(x)
    }}"""
    with pytest.raises(fr.UnsupportedError) as caught:
        fr.onnx.load(save(path, graph))
    for cause, label in (
        ("the op local.Secret", "Secret node 'a'"),
        ("the op com.microsoft.Unheard", "Unheard node 'b'"),
        ("the op ImageDecoder", "ImageDecoder node 'c'"),
        ("Relu with the attribute slope", "Relu node 'd'"),
    ):
        assert f"{cause}, which onnxruntime cannot run either ({label}: " in str(caught.value)
    # onnxruntime's result for this one is not the standard's.
    assert "AveragePool with ceil_mode" in str(caught.value)
    assert "Scaler" not in str(caught.value)
    assert capfd.readouterr() == ("", "")


def test_an_error_in_a_run_names_the_node(target, path, capfd):
    scaler = "ai.onnx.ml.Scaler<offset = [1.0, 2.0], scale = [1.0, 1.0]>"
    graph = f"(float[n, m] x) => (y) {{ y = {scaler}(x) }}"
    model = fr.onnx.load(save(path, graph))
    with pytest.raises(
        fr.ArgumentError, match=r"^Scaler node 'y': onnxruntime failed: Either both"
    ):
        model.run({"x": np.ones((2, 3), np.float32)})
    assert model.run({"x": X})["y"].tolist() == (X - [1, 2]).tolist()
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("place", ["graph", "subgraph", "function"])
def test_a_compiled_binary_never_reaches_onnxruntime(place, path):
    node = 'com.microsoft.EPContext<embed_mode = 0, ep_cache_context = "model.bin">'
    inner = {"subgraph": node, "function": "local.F"}.get(place)
    scan = f"Scan<num_scan_inputs = 1, body = g (string t) => (u) {{ u = {inner}(t) }}>"
    function = f"""<domain: "local", opset_import: ["com.microsoft": 1]>
        F (a) => (b) {{ b = {node}(a) }}"""
    save(path, f"(string[2] s) => (y) {{ y = {scan if inner else node}(s) }}", functions=function)
    with pytest.raises(fr.UnsupportedError, match="never lets it load the binary of EPContext"):
        fr.onnx.load(path)


def test_ferrule_reads_the_external_data_of_such_a_node(tmp_path, monkeypatch):
    path = tmp_path / "model" / "model.onnx"
    path.parent.mkdir()
    monkeypatch.chdir(tmp_path)
    for folder, number in ((tmp_path, 1), (path.parent, 2)):
        (folder / "values.bin").write_bytes(np.float32([number]).tobytes())
    graph = """(string[n] s) => (y) {
        y = ai.onnx.ml.LabelEncoder<keys_strings = ["a"], default_tensor = float[1] {0}>(s)
    }"""
    proto = onnx.load(save(path, graph))

    def with_values_in(location):
        tensor = TensorProto(data_type=1, dims=[1], data_location=TensorProto.EXTERNAL)
        tensor.external_data.add(key="location", value=location)
        del proto.graph.node[0].attribute[2:]
        proto.graph.node[0].attribute.append(helper.make_attribute("values_tensor", tensor))
        path.write_bytes(proto.SerializeToString())
        return path

    with fr.fallback("allow"):
        assert fr.onnx.load(with_values_in("values.bin")).run({"s": ["a"]})["y"].tolist() == [2]
    with pytest.raises(fr.ModelError, match="no folder"):
        fr.onnx.backend.prepare(proto)
    with pytest.raises(fr.ModelError, match="outside the model's folder"):
        fr.onnx.load(with_values_in("../values.bin"))


def test_buckets_follow_the_declared_shapes(target, path):
    declared = SCALED.replace("=> (y)", "=> (float[n, 2] y)")
    model = fr.onnx.load(save(path, declared), buckets={"n": [8]})
    assert model.run({"x": X})["y"].tolist() == Y.tolist()
    model = fr.onnx.load(save(path, SCALED), buckets={"n": [8]})
    with pytest.raises(fr.ArgumentError, match="cannot tell which part of the output 'y'"):
        model.run({"x": X})
    with pytest.raises(fr.ArgumentError, match="all Ferrule arrays, but 's' is not one"):
        fr.onnx.load(save(path, LABELS), buckets={"n": [8]})


def test_threads_share_a_model(target, path):
    model = fr.onnx.load(save(path, SCALED))

    def work(seed):
        x = np.random.default_rng(seed).random((1 + seed % 5 * 4000, 2), np.float32)
        with fr.fallback("allow"):
            np.testing.assert_allclose(model.run({"x": x})["y"].numpy(), (x + 1) * 2, 1e-6)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(40)))


@pytest.mark.skipif(sys.platform != "linux", reason="it counts threads in /proc, and forks")
def test_onnxruntime_is_imported_late_and_follows_the_thread_setting(path, tmp_path):
    script = f"""
        import gc, os, signal, sys
        fr.onnx.load({str(save_linear_model(tmp_path / "plain.onnx"))!r})
        assert "onnxruntime" not in sys.modules
        model = fr.onnx.load({str(save(path, f"(float[n] x) => (y) {{ y = {SCALER}(x) }}"))!r})

        def threads_after(length):
            assert model.run({{"x": np.full(length, 3, np.float32)}})["y"].numpy().min() == 4
            return len(os.listdir("/proc/self/task"))

        fr.set_num_threads(3)
        alone = threads_after(2)
        print(threads_after(20_000) - alone)
        fr.set_num_threads(1)
        print(threads_after(20_000) - alone, os.environ["ORT_DISABLE_TELEMETRY"])
        fr.set_num_threads(3)
        threads_after(20_000)
        if not os.fork():
            signal.alarm(60)
            threads_after(20_000)
            del model
            gc.collect()
            os._exit(0)
        print(os.wait()[1])
    """
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("ORT_DISABLE_TELEMETRY")
        result = run_python(script, FERRULE_FALLBACK="allow", PYTHONWARNINGS="ignore")
    assert (result.stdout.split(), result.stderr) == (["2", "0", "1", "0"], "")


def test_the_command_shows_it_and_saves_strings_and_maps(path, tmp_path):
    np.save(tmp_path / "s.npy", np.array(["1.5", "-2"]))
    options = "--device", "custom:npu", "--explain", "--input", "s=s.npy", "--output", "out.npz"
    result = run_ferrule("run", save(path, LABELS), *options, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    for text in ("ZipMap in onnxruntime", "through onnxruntime", "'loud': string (2,)"):
        assert text in result.stdout
    with np.load(tmp_path / "out.npz") as saved:
        assert saved["loud"].tolist() == ["1.5!", "-2!"]
        assert (saved["maps"]["a"].tolist(), saved["maps"]["b"].tolist()) == ([1.5], [-2])

    refused = run_ferrule("run", path, FERRULE_FALLBACK="error")
    assert "Input 's': a sample, tensor(string) (1,)" in refused.stdout
    assert refused.returncode == 1
    assert "in onnxruntime" in refused.stderr
