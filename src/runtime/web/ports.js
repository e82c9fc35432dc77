// Turns what a caller gives for an input into the library's tensors, and those of an output back. See KilnPort.

/** By DLDataType's code and bits. JavaScript has no arrays of the narrow floats, so those are their bits. */
const kTypes = new Map(
  [
    ["float16", 2, 16, Uint16Array, "Float16Array"],
    ["float32", 2, 32, Float32Array],
    ["float64", 2, 64, Float64Array],
    ["bfloat16", 4, 16, Uint16Array],
    ["int2", 0, 2, Uint8Array],
    ["int4", 0, 4, Uint8Array],
    ["int8", 0, 8, Int8Array],
    ["int16", 0, 16, Int16Array],
    ["int32", 0, 32, Int32Array],
    ["int64", 0, 64, BigInt64Array],
    ["uint2", 1, 2, Uint8Array],
    ["uint4", 1, 4, Uint8Array],
    ["uint8", 1, 8, Uint8Array, "Uint8ClampedArray"],
    ["uint16", 1, 16, Uint16Array],
    ["uint32", 1, 32, Uint32Array],
    ["uint64", 1, 64, BigUint64Array],
    ["bool", 6, 8, Uint8Array],
    ["float8_e4m3fn", 10, 8, Uint8Array],
    ["float8_e4m3fnuz", 11, 8, Uint8Array],
    ["float8_e5m2", 12, 8, Uint8Array],
    ["float8_e5m2fnuz", 13, 8, Uint8Array],
    ["float8_e8m0fnu", 14, 8, Uint8Array],
    ["float4_e2m1fn", 17, 4, Uint8Array],
  ].map(([dtype, code, bits, Elements, alternative]) => [code + (bits << 8) + (1 << 16), { dtype, Elements, alternative }]),
);

const quoted = (names) => names.map((name) => JSON.stringify(name)).join(", ");
const kindOf = (value) => Object.prototype.toString.call(value).slice("[object ".length, -1);
const bytesOf = (array) => new Uint8Array(array.buffer, array.byteOffset, array.byteLength);

/** The model's shape, with the size that is open there, if one is, taken from the count of elements. */
function impliedShape(shape, count, what) {
  const fixed = shape.filter((size) => size >= 0);
  if (fixed.length < shape.length - 1) {
    throw new Error(`${what} has several sizes that are not fixed\n  help: give it as { data, shape }`);
  }
  return shape.map((size) => (size >= 0 ? size : Math.ceil(count / (volume(fixed) || 1))));
}

/** Takes a typed array, or { data, shape }, whose shape ONNX Runtime's tensors call dims. */
function toTensor(value, { type, shape: declared }, what) {
  const { Elements, alternative, dtype } = kTypes.get(type);
  const data = ArrayBuffer.isView(value) ? value : (value?.data ?? value);
  if (kindOf(data) !== Elements.name && kindOf(data) !== alternative) {
    throw new Error(`${what} is ${dtype}, so its data must be of the class ${Elements.name}, not ${kindOf(data)}`);
  }
  const shape = value.shape ?? value.dims ?? impliedShape(declared, data.length, what);
  if (!Array.isArray(shape) || !shape.every((size) => Number.isSafeInteger(size) && size >= 0)) {
    throw new Error(`the shape of ${what} must be an array of whole numbers, but is ${String(shape)}`);
  }
  if (volume(shape) !== data.length) {
    throw new Error(`${what} has ${data.length} elements, and the shape [${shape.join(", ")}] has ${volume(shape)}`);
  }
  return { type, shape, bytes: bytesOf(dtype === "bool" ? data.map(Boolean) : data) };
}

/** A copy, which is the caller's to keep. */
function fromTensor({ type, shape, bytes }) {
  return { data: new (kTypes.get(type).Elements)(new Uint8Array(bytes ?? 0).buffer), shape };
}

function zeros({ type, shape: declared }) {
  const shape = declared.map((size) => Math.max(size, 0));
  return { type, shape, bytes: new Uint8Array(volume(shape) * elementBytes(type)) };
}

function toSequence(items, [elements, shapes], what) {
  if (!Array.isArray(items)) throw new Error(`${what} is a sequence, so it must be an Array, not ${kindOf(items)}`);
  const open = { type: elements.type, shape: times(shapes.shape[1], () => -1) };
  const tensors = items.map((item, i) => toTensor(item, open, `item ${i} of ${what}`));
  const rank = Math.max(shapes.shape[1], 0, ...tensors.map(({ shape }) => shape.length));
  const rows = BigInt64Array.from(tensors.flatMap(({ shape }) => times(rank, (axis) => BigInt(shape[axis] ?? -1))));
  const bytes = joined(tensors.map((tensor) => tensor.bytes));
  return [
    { type: elements.type, shape: [bytes.length / elementBytes(elements.type)], bytes },
    { type: shapes.type, shape: [items.length, rank], bytes: bytesOf(rows) },
  ];
}

function fromSequence(elements, shapes) {
  const [{ data }, rows] = [fromTensor(elements), fromTensor(shapes).data];
  const [count, rank] = shapes.shape;
  let end = 0;
  return times(count, (item) => {
    const shape = Array.from(rows.subarray(item * rank, (item + 1) * rank), Number).filter((size) => size >= 0);
    return { data: data.subarray(end, (end += volume(shape))), shape };
  });
}

/** `declared` describes all the inputs' tensors. */
function toPort(value, port, declared) {
  const what = `the input ${quoted([port.name])}`;
  const parts = declared.slice(port.first, port.first + port.count);
  const isAbsent = value === undefined || value === null;
  if (isAbsent && !port.isOptional) throw new Error(`${what} is missing`);
  if (isAbsent) return parts.map(zeros);
  const flag = port.isOptional ? [{ ...parts.shift(), bytes: Uint8Array.of(1) }] : [];
  return flag.concat(port.isSequence ? toSequence(value, parts, what) : toTensor(value, parts[0], what));
}

/** `results` are all the outputs' tensors. */
function fromPort(port, results) {
  const parts = results.slice(port.first, port.first + port.count);
  if (port.isOptional && parts.shift().bytes[0] === 0) return null;
  return port.isSequence ? fromSequence(...parts) : fromTensor(parts[0]);
}

function describePorts({ ports, tensors }) {
  return ports.map(({ name, first, isSequence, isOptional }) => {
    const { type, shape, dimNames } = tensors[first + isOptional];
    const sizes = shape.map((size, axis) => (size >= 0 ? size : dimNames[axis]));
    return { name, dtype: kTypes.get(type).dtype, shape: isSequence ? null : sizes, isOptional };
  });
}
