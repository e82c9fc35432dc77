// Reads a .wasm file as it arrives. Its data, which is nearly all weights, goes straight into the module's memory, and
// the engine is given only the code. So the weights are never held twice, and a worker's instance leaves them alone.

const kSections = { import: 2, start: 8, data: 11 };

/** Takes bytes from an iterator of chunks, which may be asynchronous. */
class ByteStream {
  #chunks;
  #name;
  #chunk = new Uint8Array(0);

  constructor(chunks, name) {
    this.#chunks = chunks;
    this.#name = name;
  }

  async isAtEnd() {
    while (this.#chunk.length === 0) {
      const { done, value } = await this.#chunks.next();
      if (done) return true;
      this.#chunk = value;
    }
    return false;
  }

  /** Gives the next `count` bytes to `take`, in parts. */
  async read(count, take) {
    for (let done = 0; done < count; ) {
      if (await this.isAtEnd()) throw new Error(`${this.#name} is truncated\n  help: copy or compile it again`);
      const part = this.#chunk.subarray(0, count - done);
      this.#chunk = this.#chunk.subarray(part.length);
      take(part, done);
      done += part.length;
    }
  }

  async byte() {
    let byte;
    await this.read(1, (part) => (byte = part[0]));
    return byte;
  }

  /** In LEB128. */
  async number() {
    for (let number = 0, scale = 1; ; scale *= 128) {
      const byte = await this.byte();
      number += (byte % 128) * scale;
      if (byte < 128) return number;
    }
  }
}

function leb128(number) {
  return number < 128 ? [number] : [128 + (number % 128), ...leb128(Math.floor(number / 128))];
}

function joined(parts) {
  const bytes = new Uint8Array(parts.reduce((sum, part) => sum + part.length, 0));
  parts.reduce((at, part) => (bytes.set(part, at), at + part.length), 0);
  return bytes;
}

/** Makes the memory that the section imports, or gives null if there is none. Marks the import as shared if it is. */
async function importedMemory(section, wantsShared) {
  const entry = "\x03env\x06memory\x02\x01"; // Its two names, that it is a memory, and that it has a maximum.
  const start = section.findIndex((_, at) => [...entry].every((c, i) => section[at + i] === c.charCodeAt(0)));
  if (start < 0) return null;
  const limits = new ByteStream([section.subarray(start + entry.length)].values(), "the module");
  const pages = { initial: await limits.number(), maximum: await limits.number() };
  for (const shared of wantsShared ? [true, false] : [false]) {
    try {
      const memory = new WebAssembly.Memory({ ...pages, shared });
      if (shared) section[start + entry.length - 1] |= 2;
      return memory;
    } catch {
      // A shared memory reserves its maximum at once, which a phone may refuse.
    }
  }
  throw new Error(`out of memory: cannot allocate ${pages.initial * 65536} bytes for the model's weights`);
}

/** Gives the compiled code, and its memory with the data in place. */
async function readModule(chunks, name, wantsShared) {
  const foreign = (reason) =>
    new Error(
      `${name} is not a compiled model: ${reason}\n` +
        "  help: make one with `kiln compile model.onnx --target wasm32 -o model.wasm`",
    );
  const stream = new ByteStream(chunks, name);
  const code = [[0, 0x61, 0x73, 0x6d, 1, 0, 0, 0]];
  if (await stream.isAtEnd()) throw foreign("it is empty");
  for (const byte of code[0]) if ((await stream.byte()) !== byte) throw foreign("it is not WebAssembly");

  const notOurs = foreign("it is WebAssembly that tensorkiln did not make");
  let memory = null;
  let hasData = false;
  while (!(await stream.isAtEnd())) {
    const id = await stream.byte();
    const size = await stream.number();
    if (id === kSections.data) {
      for (let segments = await stream.number(); segments > 0; --segments) {
        if (memory === null || (await stream.number()) !== 0 || (await stream.byte()) !== 0x41) throw notOurs;
        const address = await stream.number();
        await stream.byte();
        const count = await stream.number();
        if (!(address + count <= memory.buffer.byteLength)) throw notOurs;
        const bytes = new Uint8Array(memory.buffer);
        await stream.read(count, (part, done) => bytes.set(part, address + done));
      }
      hasData = true;
      continue;
    }
    const parts = [];
    await stream.read(size, (part) => parts.push(part));
    const section = joined(parts);
    if (id === kSections.import) memory = await importedMemory(section, wantsShared);
    // The start function only clears memory, which each worker would do again.
    if (id !== kSections.start) code.push([id, ...leb128(size)], section);
  }
  if (memory === null) throw notOurs;
  if (!hasData) throw new Error(`${name} is truncated\n  help: copy or compile it again`);

  const module = await WebAssembly.compile(joined(code)).catch((fault) => {
    throw new Error(
      `${name} cannot be compiled: ${fault.message}\n` +
        "  help: unless the file is damaged, the engine lacks WebAssembly's SIMD; use a newer browser, or node 18",
    );
  });
  if (!WebAssembly.Module.exports(module).some((item) => item.name === "kiln_web_create")) throw notOurs;
  return { module, memory };
}
