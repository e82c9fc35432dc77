// Starts the workers that runtime/os/web.cc runs threads on.

const isNode = globalThis.process?.versions?.node !== undefined && globalThis.document === undefined;

/** Through a variable, so that a bundler for the browser does not look for it. */
const nodeModule = (name) => import(/* webpackIgnore: true */ /* @vite-ignore */ `node:${name}`);

// As text, which no bundler rewrites. It greets first, since `serve` never returns.
const kWorkerMain = `async ({ module, memory, seat }, port) => {
  const env = { memory, milliseconds: () => performance.now(), is_cancelled: () => 0 };
  const instance = await WebAssembly.instantiate(module, { env }).catch(() => null);
  port.postMessage(instance !== null);
  if (instance === null) return;
  instance.exports.__stack_pointer.value = seat;
  try {
    instance.exports.kiln_web_serve(seat);
  } finally {
    instance.exports.kiln_web_report_crash();
  }
}`;

function mayShareMemory() {
  return isNode || (globalThis.crossOriginIsolated ?? typeof SharedArrayBuffer === "function");
}

/** Not so on a page's main thread. */
function mayBlock() {
  try {
    return Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 1) === "not-equal";
  } catch {
    return false;
  }
}

async function cpuCount() {
  if (!isNode) return globalThis.navigator?.hardwareConcurrency ?? 1;
  const os = await nodeModule("os");
  return os.availableParallelism?.() ?? Math.max(os.cpus().length, 1);
}

async function startNodeWorker(task) {
  const { Worker } = await nodeModule("worker_threads");
  const script = `const { workerData, parentPort } = require("worker_threads"); (${kWorkerMain})(workerData, parentPort)`;
  const worker = new Worker(script, { eval: true, execArgv: [], workerData: task });
  const isReady = await new Promise((resolve) => worker.once("message", resolve).on("error", () => resolve(false)));
  worker.unref();
  return { worker, isReady };
}

async function startWebWorker(task) {
  const script = `onmessage = ({ data }) => (${kWorkerMain})(data, self); onmessageerror = () => postMessage(false)`;
  const url = URL.createObjectURL(new Blob([script], { type: "text/javascript" }));
  try {
    const worker = new Worker(url);
    worker.postMessage(task);
    const isReady = await new Promise((resolve) => {
      worker.onmessage = ({ data }) => resolve(data);
      worker.onerror = () => resolve(false);
    });
    return { worker, isReady };
  } finally {
    URL.revokeObjectURL(url);
  }
}

/** Null if the page or the system has none to give, as under a Content-Security-Policy without `worker-src blob:`. */
async function startWorker(task) {
  const { worker, isReady } = await (isNode ? startNodeWorker : startWebWorker)(task).catch(() => ({}));
  if (isReady) return worker;
  worker?.terminate();
  return null;
}
