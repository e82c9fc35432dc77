// The runner for WebAssembly. Models run on a worker, so that this thread can send heartbeats, pass on a request to
// cancel, and end the process, even in the middle of a run, once the client has gone.

const { Worker: NodeWorker, isMainThread, parentPort, workerData } = require("node:worker_threads");

const kHeaderBytes = 16;
const kHeartbeatMilliseconds = 1000;

function serve({ cancelled, cpus }) {
  const server = new Server(() => Atomics.load(cancelled, 0), cpus);
  parentPort.on("message", async ({ kind, payload }) => {
    try {
      const reply = new Writer();
      await server[kind](new Reader(payload), reply);
      const bytes = joined(reply.parts);
      parentPort.postMessage(["reply", bytes], [bytes.buffer]);
    } catch (fault) {
      parentPort.postMessage(["error", new TextEncoder().encode(fault.message)]);
    }
    // The collector does not count a shared memory's bytes, so it would let a tuner's candidates pile up.
    if (kind === "release") globalThis.gc();
  });
}

/** Calls `take` with the kind and the payload of each frame that arrives. */
function readFrames(socket, take) {
  let [kind, wanted, filled] = [null, new Uint8Array(kHeaderBytes), 0];
  socket.on("data", (chunk) => {
    while (chunk.length > 0 || filled === wanted.length) {
      const copied = chunk.copy(wanted, filled);
      [chunk, filled] = [chunk.subarray(copied), filled + copied];
      if (filled < wanted.length) return;
      if (kind === null) {
        const [number, size] = Array.from(new BigUint64Array(wanted.buffer), Number);
        [kind, wanted, filled] = [kFrames[number], new Uint8Array(size), 0];
      } else {
        take(kind, wanted);
        [kind, wanted, filled] = [null, new Uint8Array(kHeaderBytes), 0];
      }
    }
  });
}

/** The arguments are as remote/node.cc gives them. */
function main([start, cpu, cpus]) {
  if (parseInt(process.versions.node) < 18) {
    console.error(`this is node ${process.versions.node}`);
    process.exit(1);
  }
  process.on("SIGINT", () => {}); // Ctrl-C is for the client to act on.
  const socket = new (require("node:net").Socket)({ fd: 0, readable: true, writable: true });
  for (const event of ["end", "error"]) socket.on(event, () => process.exit(0));
  const send = (kind, payload) => {
    socket.write(new Uint8Array(BigUint64Array.from([kFrames.indexOf(kind), payload.length], BigInt).buffer));
    if (payload.length > 0) socket.write(payload);
  };
  const machine = new Writer().int(kProtocolVersion).text("wasm32").text(cpu).text("wasm32").int(cpus);
  socket.write("\ntensorkiln-runner\n");
  send("reply", joined(machine.long(require("node:os").totalmem()).parts));

  const cancelled = new Int32Array(new SharedArrayBuffer(4));
  const worker = new NodeWorker(start, { eval: true, execArgv: [], workerData: { cancelled, cpus: Number(cpus) } });
  let heartbeat;
  worker.on("message", ([kind, payload]) => {
    clearInterval(heartbeat);
    send(kind, payload);
  });
  readFrames(socket, (kind, payload) => {
    Atomics.store(cancelled, 0, kind === "cancel");
    if (kind === "cancel") return;
    heartbeat = setInterval(() => send("heartbeat", []), kHeartbeatMilliseconds);
    worker.postMessage({ kind, payload }, [payload.buffer]);
  });
}

if (isMainThread) main(process.argv.slice(1));
else serve(workerData);
