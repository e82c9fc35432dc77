"""The ES module and the types that go beside a .wasm file, in node."""

import json
import shutil
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import small_models
import tensorkiln
from command import report, run, saved
from small_models import parse
from tiny_decoder import assert_greedy, decoder, some_text

PRELUDE = """
import assert from "node:assert/strict";
import fs from "node:fs";
import { load } from "./model.mjs";
const tensor = (Elements, shape, ...values) => ({ data: Elements.from(values), shape });
const show = (value) => console.log(JSON.stringify(value));
"""
NAMES = ["__proto__", 'a"b\\c', "*/ ${process.exit(3)} `\n\u2028é", "toString"]


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)


def in_node(model: onnx.ModelProto | None, script: str) -> Any:
    """Gives what the script shows. node must end by itself, though workers are left."""
    if model is not None:
        tensorkiln.compile(model, "model.wasm", target="wasm32")
    Path("script.mjs").write_text(PRELUDE + script)
    result = subprocess.run(["node", "script.mjs"], capture_output=True, text=True, timeout=120)
    assert result.returncode == 0 and result.stderr == "", result.stderr
    return json.loads(result.stdout or "null")


def check_types(program: str) -> None:
    Path("program.mts").write_text('import { load } from "./model.mjs";\nconst model = await load();\n' + program)
    flags = [
        "--strict",
        "--noEmit",
        "--skipDefaultLibCheck",
        "--target",
        "es2022",
        "--module",
        "node16",
        "--lib",
        "es2022",
    ]
    result = subprocess.run(["tsc", *flags, "program.mts"], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


def identities(types: dict[str, onnx.TypeProto]) -> onnx.ModelProto:
    nodes = [helper.make_node("Identity", [name], [f"{name}'"]) for name in types]
    inputs, outputs = ([helper.make_value_info(name + end, type) for name, type in types.items()] for end in ("", "'"))
    graph = helper.make_graph(nodes, "identities", inputs, outputs)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


def test_shapes_may_vary_and_faults_are_exceptions() -> None:
    script = """
    const model = await load();
    assert.deepEqual(model.inputs[0], { name: "a", dtype: "float32", shape: ["n", 3], isOptional: false });
    const a = Float32Array.of(9, 1, 2, 3, 4, 5, 6).subarray(1);
    const { sum } = model.run({ a, b: { data: a, shape: [2, 3] } });
    const big = new Float32Array(3e6).fill(1);
    assert.equal(model.run({ a: big, b: big }).sum.data.at(-1), 2);
    assert.deepEqual(sum, tensor(Float32Array, [2, 3], 2, 4, 6, 8, 10, 12));

    for (const [feeds, message] of [
      [{ a }, /the input "b" is missing/],
      [{ a, b: a, c: a }, /no input named "c"\\n  help: the inputs are "a", "b"/],
      [a, /must be an object by name, not Float32Array/],
      [{ a, b: [1, 2, 3] }, /"b" is float32, so its data must be of the class Float32Array, not Array/],
      [{ a, b: new Int32Array(6) }, /not Int32Array/],
      [{ a, b: a.subarray(1) }, /has 5 elements, and the shape \\[2, 3\\] has 6/],
      [{ a, b: { data: a, shape: [-2, -3] } }, /must be an array of whole numbers/],
      [{ a, b: { data: a, shape: [3, 2] } }, /"b".*3, 2/s],
      [{ a, b: { data: a, dims: [3, 2] } }, /"b".*3, 2/s],
    ]) assert.throws(() => model.run(feeds), message);
    assert.throws(() => model.generate([1]), /cannot generate/);
    assert.deepEqual(model.run({ a: new Float32Array(0), b: new Float32Array(0) }).sum.shape, [0, 3]);
    model.dispose();
    model.dispose();
    assert.throws(() => model.run({ a, b: a }), /disposed/);
    """
    in_node(small_models.adder(), script)


def test_sources_and_wrong_files() -> None:
    script = """
    const bytes = fs.readFileSync("model.wasm");
    const inParts = new ReadableStream({ start(stream) {
      for (let at = 0; at < bytes.length; at += 7) stream.enqueue(bytes.subarray(at, at + 7));
      stream.close();
    } });
    const url = new URL("model.wasm", import.meta.url);
    for (const source of ["model.wasm", url, url.href, bytes, new Uint8Array(bytes).buffer, new Response(inParts)]) {
      const model = await load(source, { threads: 1 });
      assert.deepEqual([...model.run({ x: Float32Array.of(1, 2, 3) }).y.data], [2, 4, 6]);
    }
    for (const length of [5, 30, bytes.length >> 1, bytes.length - 1]) {
      await assert.rejects(load(bytes.subarray(0, length)), /is truncated/);
    }
    await assert.rejects(load(bytes.subarray(0, 8)), /tensorkiln did not make/);
    await assert.rejects(load("model.mjs"), /model.mjs is not a compiled model: it is not WebAssembly/);
    await assert.rejects(load("absent.wasm"), /no such file.*absent.wasm/);
    await assert.rejects(load({ threads: 2 }), /options come second/);
    await assert.rejects(load(bytes, { threads: 0 }), /threads must be a whole number from 1 to 1024/);
    await assert.rejects(load(bytes, { thread: 2 }), /no option named "thread"/);
    show(WebAssembly.Module.imports(new WebAssembly.Module(bytes)).map(({ module, name }) => `${module}.${name}`));
    """
    assert sorted(in_node(small_models.scaler(2), script)) == ["env.is_cancelled", "env.memory", "env.milliseconds"]


def test_threads_give_the_same_result_and_let_node_end() -> None:
    script = """
    const [one, three] = await Promise.all([1, 3].map((threads) => load(undefined, { threads })));
    const image = Float32Array.from({ length: 32 * 48 * 48 }, (_, index) => index % 7);
    const want = one.run({ image });
    for (let run = 0; run < 20; ++run) assert.deepEqual(three.run({ image }), want);
    show([one.threads, three.threads]);
    """
    assert in_node(small_models.classifier(), script) == [1, 3]


def test_running_out_of_memory_is_an_error_that_leaves_the_model_usable() -> None:
    model = parse("(float[1] x, int64[2] shape) => (float[n, m] y) { y = Expand(x, shape) }")
    script = """
    const model = await load();
    const expand = (size) => model.run({ x: Float32Array.of(1), shape: BigInt64Array.of(size, size) }).y;
    for (const size of [23_000n, 40_000n]) assert.throws(() => expand(size), /out of memory: cannot allocate \\d+ b/);
    assert.deepEqual(expand(2n), tensor(Float32Array, [2, 2], 1, 1, 1, 1));
    """
    in_node(model, script)


def test_growing_shapes_reuse_the_memory_of_smaller_ones() -> None:
    model = parse(
        "(float[1] x, int64[1] n) => (float[1] y) { z = Expand(x, n)  c = CumSum(z, zero)  y = ReduceMax(c) }",
        zero=np.array(0),
    )
    script = """
    const model = await load(undefined, { threads: 1 });
    for (let n = 10_000_000n; n <= 100_000_000n; n += 15_000_000n)
      assert.equal(model.run({ x: Float32Array.of(0), n: BigInt64Array.of(n) }).y.data[0], 0);
    """
    in_node(model, script)


def test_every_type_has_its_array() -> None:
    classes = {
        "FLOAT": "Float32", "DOUBLE": "Float64", "FLOAT16": "Uint16", "BFLOAT16": "Uint16", "BOOL": "Uint8",
        "INT4": "Uint8", "INT8": "Int8", "INT16": "Int16", "INT32": "Int32", "INT64": "BigInt64", "UINT4": "Uint8",
        "UINT8": "Uint8", "UINT16": "Uint16", "UINT32": "Uint32", "UINT64": "BigUint64", "FLOAT8E5M2": "Uint8",
    }  # fmt: skip
    model = identities({name: helper.make_tensor_type_proto(getattr(TensorProto, name), [3]) for name in classes})
    feeds = ", ".join(
        f"{name}: {kind}Array.of({'1n, 0n, 1n' if 'Big' in kind else '1, 0, 1'})" for name, kind in classes.items()
    )
    script = f"""
    const feeds = {{ {feeds} }};
    const outputs = (await load()).run(feeds);
    for (const [name, data] of Object.entries(feeds)) assert.deepEqual(outputs[name + "'"], {{ data, shape: [3] }});
    """
    in_node(model, script)
    uses = "".join(f'const {name}: {kind}Array = outputs["{name}\'"].data;\n' for name, kind in classes.items())
    check_types(f"const outputs = model.run({{ {feeds} }});\n{uses}")


def test_names_stay_text_and_ports_may_be_sequences_or_optional() -> None:
    plain = helper.make_tensor_type_proto(TensorProto.FLOAT, [NAMES[2], "m"])
    sequence = helper.make_sequence_type_proto(plain)
    types = [plain, sequence, helper.make_optional_type_proto(plain), helper.make_optional_type_proto(sequence)]
    script = f"""
    const names = {json.dumps(NAMES)};
    const model = await load();
    assert.deepEqual(model.inputs.map((input) => input.name), names);
    const [a, b] = [tensor(Float32Array, [1, 2], 1, 2), tensor(Float32Array, [3, 1], 3, 4, 5)];
    for (const values of [[a, [a, b], b, [b]], [b, []]]) {{
      const outputs = model.run(Object.fromEntries(values.map((value, index) => [names[index], value])));
      assert.deepEqual(names.map((name) => outputs[name + "'"]), names.map((_, index) => values[index] ?? null));
    }}
    assert.throws(() => model.run({{ [names[0]]: a.data, [names[1]]: [] }}), /give it as {{ data, shape }}/);
    """
    in_node(identities(dict(zip(NAMES, types, strict=True))), script)
    first, second, third, fourth = (json.dumps(name) for name in NAMES)
    check_types(f"""
    const a = {{ data: new Float32Array(2), shape: [1, 2] }};
    const outputs = model.run({{ [{first}]: a, {second}: [a], {third}: null, {fourth}: null }});
    const rows: number | undefined = outputs[{json.dumps(NAMES[2] + "'")}]?.shape[0];
    // @ts-expect-error: it has two open sizes
    model.run({{ [{first}]: a.data, {second}: [a], {fourth}: null }});
    // @ts-expect-error: it has no states
    model.step({{}});
    """)


def test_states_and_generation() -> None:
    prompt = some_text(9)
    script = f"""
    const model = await load(undefined, {{ threads: 2 }});
    assert.deepEqual(model.states, ["past_key", "past_value"]);
    const tokens = [...model.generate({prompt}, {{ maxNewTokens: 12 }})];
    const stopped = [...model.generate(Int32Array.from({prompt}), {{ stop: [tokens[3]] }})];
    assert.deepEqual(stopped, tokens.slice(0, tokens.indexOf(tokens[3])));
    const drawn = (seed) => [...model.generate({prompt}, {{ temperature: 2, topK: 20, topP: 0.9, seed }})];
    assert.deepEqual(drawn(1), drawn(1));
    assert.notDeepEqual(drawn(1), drawn(2));
    assert.throws(() => model.generate([]), /has 0 tokens/);
    assert.throws(() => model.generate("text"), /array of token ids/);

    const ids = (...values) => ({{ data: BigInt64Array.from(values, BigInt), shape: [1, values.length] }});
    model.resetStates();
    model.step({{ input_ids: ids(3, 4), attention_mask: ids(1, 1), position_ids: ids(0, 1) }});
    const past = Object.fromEntries(model.states.map((name) => [name, model.getState(name)]));
    const next = {{ input_ids: ids(5), attention_mask: ids(1, 1, 1), position_ids: ids(2) }};
    const want = {{ logits: model.run({{ ...next, ...past }}).logits }};
    assert.deepEqual(model.step(next), want);
    for (const name of model.states) model.setState(name, past[name]);
    assert.deepEqual(model.step(next), want);
    show(tokens);
    """
    assert_greedy(prompt, in_node(decoder(), script), 12)
    check_types("""
    const ids = { data: BigInt64Array.of(1n), shape: [1, 1] };
    const outputs = model.step({ input_ids: ids, attention_mask: ids, position_ids: ids });
    const logits: Float32Array = outputs.logits.data;
    model.setState("past_key", model.getState("past_value"));
    const tokens: number[] = [...model.generate([1, 2], { maxNewTokens: 3 })];
    // @ts-expect-error: a step keeps it
    outputs.present_key;
    // @ts-expect-error: the wrong class
    model.step({ input_ids: { data: new Int32Array(1), shape: [1, 1] }, attention_mask: ids, position_ids: ids });
    """)


def test_the_files_are_named_and_replace_none_of_the_users() -> None:
    model, library = saved(small_models.scaler(2)), 'a #1 "%41?.wasm'
    files = [library, library.replace(".wasm", ".mjs"), library.replace(".wasm", ".d.mts")]
    command = ["compile", model, "--target", "wasm32", "-o", library]
    assert report(*command)["files"] == files
    assert all(name[-6:] in run(*command).stdout for name in files)
    assert sorted(path.name for path in Path().iterdir()) == sorted([model, *files])
    shutil.copy(files[1], "model.mjs")
    assert in_node(None, "show([...(await load()).run({ x: Float32Array.of(1, 2, 3) }).y.data])") == [2, 4, 6]

    edited = Path(files[1]).read_text() + "export const mine = 1;\n"
    Path(files[1]).write_text(edited)
    assert "has been edited" in run(*command, status=1).stderr
    assert Path(files[1]).read_text() == edited
    Path("own.d.mts").write_text("export {};\n")
    assert "did not write" in run(*command[:-1], "own.wasm", status=1).stderr
    assert not Path("own.wasm").exists()


def test_a_lenet_is_small() -> None:
    random = np.random.default_rng(0)
    shapes = {"a": (6, 1, 5, 5), "b": (16, 6, 5, 5), "c": (400, 120), "d": (120, 84), "e": (84, 10)}
    weights = {name: random.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}
    pool = "MaxPool <kernel_shape = [2, 2], strides = [2, 2]>"
    graph = f"""(float[1, 1, 32, 32] x) => (float[1, 10] y) {{
        x1 = Conv(x, a) x2 = Relu(x1) x3 = {pool} (x2) x4 = Conv(x3, b) x5 = Relu(x4) x6 = {pool} (x5) x7 = Flatten(x6)
        x8 = MatMul(x7, c) x9 = Relu(x8) x10 = MatMul(x9, d) x11 = Relu(x10) x12 = MatMul(x11, e) y = Softmax(x12)
    }}"""
    tensorkiln.compile(parse(graph, **weights), "model.wasm", target="wasm32")
    download = Path("model.wasm").stat().st_size + Path("model.mjs").stat().st_size
    assert download - sum(weight.nbytes for weight in weights.values()) < 100_000
