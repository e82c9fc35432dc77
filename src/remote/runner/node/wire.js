// The payloads of frames, as in remote/wire.cc. A `long` is a BigInt.

class Reader {
  #bytes;
  #at = 0;

  constructor(bytes) {
    this.#bytes = Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
  }

  #take(count) {
    if (count > this.#bytes.length - this.#at) throw new Error("a message between tensorkiln and its runner is damaged");
    return this.#bytes.subarray(this.#at, (this.#at += count));
  }

  int = () => this.#take(4).readInt32LE();
  long = () => this.#take(8).readBigInt64LE();
  real = () => this.#take(8).readDoubleLE();
  bytes = () => this.#take(Number(this.long()));
  text = () => this.bytes().toString();
  longs = () => times(Number(this.long()) / 8, this.long);
  items = (read) => times(this.int(), read);

  tensors() {
    return this.items(() => ({
      type: this.int(),
      shape: this.longs(),
      bytes: this.#take(1)[0] === 0 ? null : this.bytes(),
    }));
  }

  generation() {
    return {
      prompt: this.longs(),
      stop: this.longs(),
      suppress: this.longs(),
      names: this.items(this.text),
      inputs: this.tensors(),
      maxNewTokens: this.long(),
      temperature: this.real(),
      topK: this.long(),
      topP: this.real(),
      seed: this.long(),
      reusesCache: this.int(),
    };
  }
}

class Writer {
  parts = [];

  #put(array) {
    this.parts.push(new Uint8Array(array.buffer, array.byteOffset, array.byteLength));
    return this;
  }

  int = (...values) => this.#put(Int32Array.from(values));
  long = (...values) => this.#put(BigInt64Array.from(values, BigInt));
  list = (array) => this.long(array.byteLength).#put(array);
  text = (text) => this.list(Buffer.from(text));
  longs = (values) => this.list(BigInt64Array.from(values, BigInt));

  items(items, write) {
    this.int(items.length);
    for (const item of items) write(item);
    return this;
  }

  tensors(tensors) {
    return this.items(tensors, ({ type, shape, bytes }) => {
      this.int(type).longs(shape);
      this.#put(Uint8Array.of(bytes !== null));
      if (bytes !== null) this.list(bytes);
    });
  }

  description({ inputs, outputs, targets, states }) {
    this.int(kAbiVersion);
    for (const { ports, tensors } of [inputs, outputs]) {
      this.items(ports, (port) => this.text(port.name).int(port.isSequence, port.isOptional, port.first, port.count));
      this.items(tensors, ({ name, type, shape, dimNames }) =>
        this.text(name).int(type).longs(shape).items(dimNames, this.text),
      );
    }
    return this.text(targets).items(states, ({ input, output, growingAxis }) => this.int(input, output, growingAxis));
  }

  kernels(kernels) {
    return this.items(kernels, ({ kernel, nodes, totals }) =>
      this.text(kernel)
        .items(nodes, this.text)
        .long(...totals),
    );
  }
}
