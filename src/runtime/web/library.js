// The C interface of kiln/abi.h, for JavaScript. Here a tensor is { type, shape, bytes }, where `type` is the four bytes
// of a DLDataType as one number, and `bytes` may be null. Those that a context gives last until its next call.

const kAbiVersion = 4;
const kTensorBytes = 40;
const kMostBytes = 2 ** 31 - 1;

const times = (count, make) => Array.from({ length: count }, (_, index) => make(index));
const volume = (shape) => shape.reduce((product, size) => product * size, 1);
const elementBytes = (type) => Math.ceil(((type >> 8) & 255) / 8);

/** Reads and writes C's types. A view of a memory ends when that grows, so none is kept across a call. */
class Heap {
  #memory;
  #cached;

  constructor(memory) {
    this.#memory = memory;
  }

  get view() {
    if (this.#cached?.buffer !== this.#memory.buffer) this.#cached = new DataView(this.#memory.buffer);
    return this.#cached;
  }

  bytes(at, count) {
    return new Uint8Array(this.#memory.buffer, at, count);
  }

  int(at) {
    return this.view.getInt32(at, true);
  }

  long(at) {
    return this.view.getBigInt64(at, true);
  }

  sizes(at, count) {
    return times(count, (i) => Number(this.long(at + 8 * i)));
  }

  /** The string that the pointer at this address names. */
  textAt(at) {
    return this.text(this.int(at));
  }

  text(at) {
    const rest = this.bytes(at);
    return new TextDecoder("utf-8", { ignoreBOM: true }).decode(rest.slice(0, rest.indexOf(0)));
  }

  tensor(at) {
    const [data, type] = [this.int(at), this.int(at + 16)];
    const shape = this.sizes(this.int(at + 20), this.int(at + 12));
    return { type, shape, bytes: data === 0 ? null : this.bytes(data, volume(shape) * elementBytes(type)) };
  }

  signature(at) {
    const ports = times(this.int(at), (i) => this.int(at + 8) + 20 * i).map((port) => ({
      name: this.textAt(port),
      isSequence: this.int(port + 4) !== 0,
      isOptional: this.int(port + 8) !== 0,
      first: this.int(port + 12),
      count: this.int(port + 16),
    }));
    const tensors = times(this.int(at + 4), (i) => this.int(at + 12) + 20 * i).map((tensor) => ({
      name: this.textAt(tensor),
      type: this.int(tensor + 4),
      shape: this.sizes(this.int(tensor + 12), this.int(tensor + 8)),
      dimNames: times(this.int(tensor + 8), (axis) => this.textAt(this.int(tensor + 16) + 4 * axis)),
    }));
    return { ports, tensors };
  }

  description(at) {
    const states = times(this.int(at + 40), (i) => this.int(at + 44) + 12 * i).map((state) => ({
      input: this.int(state),
      output: this.int(state + 4),
      growingAxis: this.int(state + 8),
    }));
    return { inputs: this.signature(at + 4), outputs: this.signature(at + 20), targets: this.textAt(at + 36), states };
  }
}

/** Copies of a call's arguments in the module's memory. Each method gives an address. */
class Arguments {
  #library;
  #blocks = [];

  constructor(library) {
    this.#library = library;
  }

  #allocate(count) {
    const at = count <= kMostBytes ? this.#library.call("kiln_web_allocate", count) : 0;
    if (at === 0) throw new Error(`out of memory: cannot allocate ${count} bytes`);
    this.#blocks.push([at, count]);
    return at;
  }

  copy(array) {
    const at = this.#allocate(array.byteLength);
    this.#library.heap.bytes(at).set(new Uint8Array(array.buffer, array.byteOffset, array.byteLength));
    return at;
  }

  zeros(count) {
    return this.copy(new Uint8Array(count));
  }

  longs(values) {
    return this.copy(BigInt64Array.from(values, BigInt));
  }

  tensors(tensors) {
    const words = tensors.flatMap(({ type, shape, bytes }) => {
      const data = bytes === null ? 0 : this.copy(bytes);
      return [data, /* kDLCPU */ 1, 0, shape.length, type, this.longs(shape), 0, 0, 0, 0];
    });
    return this.copy(Int32Array.from(words));
  }

  generation({ prompt, stop, suppress, names, inputs, maxNewTokens, temperature, topK, topP, seed, reusesCache }) {
    const record = new ArrayBuffer(104);
    const [ints, longs, reals] = [new Int32Array(record), new BigInt64Array(record), new Float64Array(record)];
    const texts = Int32Array.from(names, (name) => this.copy(new TextEncoder().encode(name + "\0")));
    ints[0] = record.byteLength;
    [ints[1], longs[1], longs[2]] = [this.longs(prompt), BigInt(prompt.length), BigInt(maxNewTokens)];
    [ints[6], longs[4]] = [this.longs(stop), BigInt(stop.length)];
    [ints[10], longs[6]] = [this.longs(suppress), BigInt(suppress.length)];
    [reals[7], longs[8], reals[9], longs[10]] = [temperature, BigInt(topK), topP, BigInt(seed)];
    ints.set([this.copy(texts), this.tensors(inputs), inputs.length, reusesCache], 22);
    return this.copy(ints);
  }

  release() {
    for (const block of this.#blocks.splice(0)) this.#library.call("kiln_web_release", ...block);
  }
}

/** A module's instance, with its memory and its workers. */
class Library {
  #exports;
  #code;
  #crash = null;
  workers = [];

  /** `chunks` is an iterator of the file's bytes. A run ends early once `isCancelled` gives true. */
  static async open(chunks, name, { wantsThreads, isCancelled = () => false }) {
    const library = new Library();
    const { module, memory } = (library.#code = await readModule(chunks, name, wantsThreads && mayShareMemory()));
    const env = { memory, milliseconds: () => performance.now(), is_cancelled: isCancelled };
    library.#exports = (await WebAssembly.instantiate(module, { env })).exports;
    library.heap = new Heap(memory);
    library.call("__wasm_call_ctors");
    if (mayBlock()) library.call("kiln_web_allow_blocking");

    const description = library.call("kiln_export_describe");
    if (description === 0) throw new Error("out of memory: cannot describe the model");
    const version = library.heap.int(description);
    if (version !== kAbiVersion) {
      throw new Error(`${name} has ABI version ${version}, not ${kAbiVersion}\n  help: compile the model again`);
    }
    library.description = library.heap.description(description);
    library.canGenerate = "kiln_export_begin_generation" in library.#exports;
    return library;
  }

  call(name, ...operands) {
    if (this.#crash !== null) throw this.#crash;
    try {
      return this.#exports[name](...operands);
    } catch (cause) {
      // A trap leaves the stack and the threads wherever they were.
      this.stopWorkers();
      throw (this.#crash = new Error(`the model crashed: ${cause.message}\n  help: load it again`, { cause }));
    }
  }

  /** Starts workers until there are so many, or no more are to be had. */
  async wantWorkers(count) {
    if (this.#code.memory.buffer instanceof ArrayBuffer) return;
    const start = async () => {
      const seat = this.call("kiln_web_new_seat");
      const worker = seat === 0 ? null : await startWorker({ ...this.#code, seat });
      if (worker === null) return;
      this.workers.push(worker);
      this.call("kiln_web_offer_seat", seat);
    };
    await Promise.all(times(count - this.workers.length, start));
  }

  stopWorkers() {
    for (const worker of this.workers.splice(0)) worker.terminate();
  }

  /** Gives `use` an Arguments that lasts until it returns. */
  withArguments(use) {
    const given = new Arguments(this);
    try {
      return use(given);
    } finally {
      given.release();
    }
  }
}

/** A KilnContext. A status other than KILN_OK becomes an Error with the library's message. */
class Context {
  #library;
  #handle;
  #generation;

  constructor(library, { threads, profile = 0, randomSeries = 0 }) {
    this.#library = library;
    this.#generation = new Arguments(library);
    library.withArguments((given) => {
      const handle = given.zeros(4);
      const status = library.call("kiln_web_create", threads, profile, randomSeries, handle);
      this.#handle = library.heap.int(handle);
      if (status === 0) return;
      const fault = this.#lastError();
      this.destroy();
      throw fault;
    });
  }

  #lastError() {
    return new Error(this.#library.heap.text(this.#library.call("kiln_export_last_error", this.#handle)));
  }

  #call(name, ...operands) {
    if (this.#library.call(`kiln_export_${name}`, this.#handle, ...operands) !== 0) throw this.#lastError();
  }

  /** Gives `use` a function that makes the call, so that the inputs are copied once however often it is made. */
  prepared(name, inputs, use) {
    const { heap, description } = this.#library;
    const count = description.outputs.tensors.length;
    return this.#library.withArguments((given) => {
      const [from, to] = [given.tensors(inputs), given.zeros(count * kTensorBytes)];
      use(() => {
        heap.bytes(to, count * kTensorBytes).fill(0);
        this.#call(name, from, inputs.length, to, count);
      });
      return times(count, (i) => heap.tensor(to + i * kTensorBytes));
    });
  }

  /** `name` is "run", "step" or "output_shapes". */
  outputs(name, inputs) {
    return this.prepared(name, inputs, (call) => call());
  }

  resetStates() {
    this.#call("reset_states");
  }

  getState(index) {
    return this.#library.withArguments((given) => {
      const value = given.zeros(kTensorBytes);
      this.#call("get_state", index, value);
      return this.#library.heap.tensor(value);
    });
  }

  setState(index, value) {
    this.#library.withArguments((given) => this.#call("set_state", index, given.tensors([value])));
  }

  beginGeneration(generation) {
    if (!this.#library.canGenerate) {
      throw new Error(
        'the model cannot generate: it needs an integer input "input_ids" and a float output "logits"\n' +
          "  help: compile a decoder with its language-model head",
      );
    }
    // The inputs must last until the text ends, and a request that is refused may leave the one before it going.
    let unused = new Arguments(this.#library);
    try {
      this.#call("begin_generation", unused.generation(generation));
      [unused, this.#generation] = [this.#generation, unused];
    } finally {
      unused.release();
    }
  }

  /** -1n once the text has ended. */
  nextToken() {
    return this.#library.withArguments((given) => {
      const token = given.zeros(8);
      this.#call("next_token", token);
      return this.#library.heap.long(token);
    });
  }

  profile() {
    const { heap } = this.#library;
    return this.#library.withArguments((given) => {
      const count = given.zeros(4);
      const first = this.#library.call("kiln_export_profile", this.#handle, count);
      return times(heap.int(count), (i) => first + 48 * i).map((at) => ({
        kernel: heap.textAt(at),
        nodes: times(heap.int(at + 8), (node) => heap.textAt(heap.int(at + 4) + 4 * node)),
        totals: times(4, (total) => heap.long(at + 16 + 8 * total)),
      }));
    });
  }

  destroy() {
    this.#library.call("kiln_export_destroy", this.#handle);
    this.#generation.release();
  }
}
