// Answers the requests of remote/protocol.h, as remote/runner/server.cc does.

const kProtocolVersion = 4;
const kFrames = [
  "reply", "error", "heartbeat", "append", "load", "create", "run", "time", "outputShapes", "profile", "release", "peaks",
  "contest", "cancel", "step", "resetStates", "getState", "setState", "beginGeneration", "nextToken",
];

/** Has a method for each frame, which takes a Reader and a Writer. */
class Server {
  #files = new Map();
  #libraries = new Map();
  #contexts = new Map();
  #isCancelled;
  #cpus;

  constructor(isCancelled, cpus) {
    this.#isCancelled = isCancelled;
    this.#cpus = cpus;
  }

  #context(request) {
    return this.#contexts.get(request.long()).context;
  }

  append(request) {
    const id = request.long();
    if (!this.#files.has(id)) this.#files.set(id, []);
    this.#files.get(id).push(request.bytes());
  }

  async load(request, reply) {
    const id = request.long();
    const parts = this.#files.get(id);
    this.#files.delete(id);
    const chunks = { next: () => ({ done: parts.length === 0, value: parts.shift() }) };
    const library = await Library.open(chunks, request.text(), { wantsThreads: true, isCancelled: this.#isCancelled });
    this.#libraries.set(id, library);
    reply.description(library.description);
  }

  async create(request, reply) {
    const [library, id] = [this.#libraries.get(request.long()), request.long()];
    const [threads, profile, , randomSeries] = [request.int() || this.#cpus, request.int(), request.long(), request.int()];
    // The library says what is wrong with a number that is out of range.
    const workers = threads > 0 && threads <= 1024 ? threads - 1 : 0;
    const others = [...this.#contexts.values()].filter((other) => other.library === library);
    await library.wantWorkers(others.reduce((sum, other) => sum + other.workers, workers));
    this.#contexts.set(id, { library, workers, context: new Context(library, { threads, profile, randomSeries }) });
    reply.text("");
  }

  release(request) {
    const id = request.long();
    const instance = this.#contexts.get(id);
    const library = instance?.library ?? this.#libraries.get(id);
    for (const held of [this.#files, this.#libraries, this.#contexts]) held.delete(id);
    const users = [...this.#libraries.values(), ...[...this.#contexts.values()].map((other) => other.library)];
    if (users.includes(library)) instance?.context.destroy();
    else library?.stopWorkers();
  }

  run(request, reply) {
    reply.tensors(this.#context(request).outputs("run", request.tensors()));
  }

  step(request, reply) {
    reply.tensors(this.#context(request).outputs("step", request.tensors()));
  }

  outputShapes(request, reply) {
    reply.tensors(this.#context(request).outputs("output_shapes", request.tensors()));
  }

  time(request, reply) {
    const [context, inputs] = [this.#context(request), request.tensors()];
    const [least, most, seconds] = [request.int(), request.int(), request.real()];
    const since = (start) => (performance.now() - start) / 1000;
    const taken = [];
    context.prepared("run", inputs, (run) => {
      for (const first = performance.now(); taken.length < least || (taken.length < most && since(first) < seconds); ) {
        const start = performance.now();
        run();
        taken.push(since(start));
      }
    });
    reply.list(Float64Array.from(taken));
  }

  profile(request, reply) {
    reply.kernels(this.#context(request).profile());
  }

  resetStates(request) {
    this.#context(request).resetStates();
  }

  getState(request, reply) {
    reply.tensors([this.#context(request).getState(request.int())]);
  }

  setState(request) {
    this.#context(request).setState(request.int(), request.tensors()[0]);
  }

  beginGeneration(request) {
    this.#context(request).beginGeneration(request.generation());
  }

  nextToken(request, reply) {
    reply.long(this.#context(request).nextToken());
  }
}
