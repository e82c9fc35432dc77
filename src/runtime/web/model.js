// What a model's ES module exports. model.d.ts declares it for TypeScript.

const kOptionsHelp = "options come second, as in load(undefined, { threads: 2 })";
const kMostThreads = 1024;
/** Each worker costs megabytes and milliseconds, and a browser counts hyperthreads and slow cores. */
const kMostDefaultThreads = 8;

/** Workers would otherwise outlive a model that was dropped without `dispose`. */
const forgotten = new FinalizationRegistry((library) => library.stopWorkers());

function checkKeys(given, known, what) {
  if (kindOf(given) !== "Object") throw new Error(`the ${what}s must be an object by name, not ${kindOf(given)}`);
  const unknown = Object.keys(given).find((name) => !known.includes(name));
  if (unknown === undefined) return;
  throw new Error(`there is no ${what} named ${quoted([unknown])}\n  help: the ${what}s are ${quoted(known) || "none"}`);
}

function wholeNumber(value, what, least, most = 2 ** 63 - 1024) {
  if ((Number.isInteger(value) || typeof value === "bigint") && value >= least && value <= most) return value;
  const limits = most < 2 ** 53 ? `from ${least} to ${most}` : `of at least ${least}`;
  const given = typeof value === "string" ? `the string "${value}"` : String(value);
  throw new Error(`${what} must be a whole number ${limits}, but is ${given}`);
}

function tokenIds(ids, what) {
  if (!Array.isArray(ids) && !ArrayBuffer.isView(ids)) {
    throw new Error(`${what} must be an array of token ids, not ${kindOf(ids)}`);
  }
  return Array.from(ids, (id) => wholeNumber(id, `each id of ${what}`, 0));
}

const own = (object, name) => (Object.hasOwn(object, name) ? object[name] : undefined);

class Model {
  #library;
  #context;
  #description;
  #generation = 0;

  constructor(library) {
    this.threads = library.workers.length + 1;
    this.#library = library;
    this.#context = new Context(library, { threads: this.threads });
    this.#description = library.description;
    this.inputs = describePorts(library.description.inputs);
    this.outputs = describePorts(library.description.outputs);
    this.states = library.description.states.map(({ input }) => library.description.inputs.tensors[input].name);
    forgotten.register(this, library, this);
  }

  get #live() {
    if (this.#context === null) throw new Error("the model has been disposed of\n  help: load it again");
    return this.#context;
  }

  /** The ports of a side, "input" or "output", that are not among `states`. */
  #ports(side, states) {
    return this.#description[`${side}s`].ports.filter((port) => !states.some((state) => state[side] === port.first));
  }

  #evaluate(call, feeds, states) {
    const declared = this.#description.inputs.tensors;
    const ports = this.#ports("input", states);
    checkKeys(feeds, ports.map((port) => port.name), "input");
    const inputs = declared.map(() => ({ type: 0, shape: [], bytes: null }));
    for (const port of ports) inputs.splice(port.first, port.count, ...toPort(own(feeds, port.name), port, declared));
    const results = this.#live.outputs(call, inputs);
    return Object.fromEntries(this.#ports("output", states).map((port) => [port.name, fromPort(port, results)]));
  }

  #stateIndex(name) {
    checkKeys({ [name]: null }, this.states, "state");
    return this.states.indexOf(name);
  }

  run(feeds = {}) {
    return this.#evaluate("run", feeds, []);
  }

  step(feeds = {}) {
    return this.#evaluate("step", feeds, this.#description.states);
  }

  resetStates() {
    this.#live.resetStates();
  }

  getState(name) {
    return fromTensor(this.#live.getState(this.#stateIndex(name)));
  }

  setState(name, value) {
    const index = this.#stateIndex(name);
    const declared = this.#description.inputs.tensors[this.#description.states[index].input];
    this.#live.setState(index, toTensor(value, declared, `the state ${quoted([name])}`));
  }

  generate(prompt, options = {}) {
    const names = ["maxNewTokens", "stop", "suppress", "temperature", "topK", "topP", "seed", "inputs", "reuseCache"];
    checkKeys(options, names, "option");
    const { maxNewTokens = 64, stop = [], suppress = [], temperature = 0, topK = 0, topP = 1, inputs = {} } = options;
    if (!(topP > 0 && topP <= 1)) throw new Error(`topP must be above 0 and at most 1, but is ${topP}`);
    const ports = this.#ports("input", this.#description.states);
    checkKeys(inputs, ports.map((port) => port.name), "input");
    const given = ports.filter((port) => own(inputs, port.name) !== undefined);
    this.#live.beginGeneration({
      prompt: tokenIds(prompt, "the prompt"),
      stop: tokenIds(stop, "stop"),
      suppress: tokenIds(suppress, "suppress"),
      names: given.map((port) => port.name),
      inputs: given.map((port) => toPort(inputs[port.name], port, this.#description.inputs.tensors)[0]),
      maxNewTokens: wholeNumber(maxNewTokens, "maxNewTokens", 0),
      temperature,
      topK: wholeNumber(topK, "topK", 0),
      topP: topP === 1 ? 0 : topP,
      seed: wholeNumber(options.seed ?? Math.floor(Math.random() * 2 ** 53), "seed", 0, 2n ** 64n - 1n),
      reusesCache: options.reuseCache ? 1 : 0,
    });
    return this.#tokens(++this.#generation);
  }

  *#tokens(generation) {
    for (;;) {
      if (generation !== this.#generation) throw new Error("a later call of `generate` has ended this text");
      const token = this.#live.nextToken();
      if (token < 0) return;
      yield Number(token);
    }
  }

  dispose() {
    forgotten.unregister(this);
    this.#library?.stopWorkers();
    this.#library = this.#context = null;
  }
}

async function* chunksOfResponse(response) {
  if (!response.ok) throw new Error(`cannot load ${response.url}: the server answered ${response.status}`);
  if (!response.body) return;
  const reader = response.body.getReader();
  try {
    for (let part; !(part = await reader.read()).done; ) yield part.value;
  } finally {
    reader.cancel().catch(() => {});
  }
}

async function* chunksOf(source) {
  if (ArrayBuffer.isView(source)) return yield bytesOf(source);
  if (kindOf(source) === "ArrayBuffer") return yield new Uint8Array(source);
  if (kindOf(source) === "Response") return yield* chunksOfResponse(source);
  if (typeof source !== "string" && kindOf(source) !== "URL") {
    throw new Error(`a model is loaded from a URL, a Response or bytes, not from ${kindOf(source)}\n  help: ${kOptionsHelp}`);
  }
  if (isNode && !/^(https?|data|blob):/.test(source)) {
    const path = /^file:/.test(source) ? new URL(source) : source;
    return yield* (await nodeModule("fs")).createReadStream(path, { highWaterMark: 1 << 20 });
  }
  yield* chunksOfResponse(
    await fetch(source).catch((cause) => {
      throw new Error(`cannot load ${source}: ${cause.message}`, { cause });
    }),
  );
}

export async function load(from, options = {}) {
  checkKeys(options, ["threads"], "option");
  const source = (await from) ?? defaultSource();
  const threads = options.threads ?? Math.min(await cpuCount(), kMostDefaultThreads);
  const workers = Number(wholeNumber(threads, "threads", 1, kMostThreads)) - 1;
  const name = typeof source === "string" ? source : source.href || source.url || "the file";
  const chunks = chunksOf(source);
  const library = await Library.open(chunks, name, { wantsThreads: workers > 0 }).finally(() => chunks.return());
  try {
    await library.wantWorkers(workers);
    return new Model(library);
  } catch (fault) {
    library.stopWorkers();
    throw fault;
  }
}
