// One Python process, and requests to and from it as JSON lines.
import { spawn } from "node:child_process";

export const PROTOCOL = 1;
const MAX_FRAME_BYTES = 64 * 1024 * 1024;
const POSIX = process.platform !== "win32";
/** Where early.mjs leaves the process that it has started. */
export const EARLY = Symbol.for("pillion.early");

/** @param {string | null} python */
export function workerCommand(python) {
  const interpreter = python ?? process.env.PILLION_PYTHON;
  // -P keeps the working directory, which may be an untrusted project, off the import path.
  return interpreter ? [interpreter, "-P", "-m", "pillion.hosts.pi"] : ["pillion", "pi-worker"];
}

/** The process ended, or was ended, before it answered. */
export class Gone extends Error {}

/** @typedef {(method: string, params: any[], signal: AbortSignal) => unknown} Serve */

export class PythonProcess {
  /** @type {Map<number, {resolve: (value: any) => void, reject: (error: Error) => void}>} */
  #asked = new Map();
  /** @type {Map<number, AbortController>} */
  #serving = new Map();
  /** @type {Buffer[]} */
  #line = [];
  /** @type {number[]} */
  #cancelled = [];
  #nextId = 1;
  #stderr = "";
  #child;
  #reaper;
  /** @type {(error: Gone) => void} */
  #ended = () => {};
  /** @type {Gone | undefined} */
  gone;
  /** @type {Promise<Gone>} */
  ended = new Promise((resolve) => (this.#ended = resolve));
  /** @type {Serve} */
  serve = () => {};

  /** @param {string[]} command */
  constructor([program, ...args]) {
    // A process group of its own keeps Ctrl-C away, and lets us end its children with it.
    const child = spawn(program, args, { detached: POSIX, windowsHide: true });
    this.#child = child;
    child.stdout.on("data", (chunk) => this.#read(chunk));
    child.stderr.setEncoding("utf8");
    child.stderr.on("data", (chunk) => (this.#stderr = (this.#stderr + chunk).slice(-2000)));
    child.stdin.on("error", () => {});
    child.on("error", (error) => this.kill(`could not start (${error.message})`));
    // Not "close", which waits for any grandchild that holds a pipe. The pause lets last words in.
    child.on("exit", (code, signal) => {
      const how = signal ? `was killed by ${signal}` : `exited with code ${code}`;
      setImmediate(() => this.kill(`${how}${this.#lastWords()}`));
    });
    if (POSIX && child.pid) {
      // If Pi is killed outright, this ends the group even while C code keeps Python deaf.
      const script = 'read _; sleep 1; kill -9 -"$0"';
      this.#reaper = spawn("/bin/sh", ["-c", script, `${child.pid}`], {
        detached: true,
        stdio: ["pipe", "ignore", "ignore"],
      }).on("error", () => {});
    }
    process.on("exit", this.#onExit);
    // Only a pending request keeps Pi alive: `pi --help` loads extensions and never ends them.
    const handles = [child, child.stdin, child.stderr, this.#reaper, this.#reaper?.stdin];
    for (const handle of handles) /** @type {any} */ (handle)?.unref?.();
    this.#hold();
  }

  #onExit = () => this.kill("was ended with Pi");

  #hold() {
    const busy = this.#asked.size > 0;
    for (const handle of [this.#child, /** @type {any} */ (this.#child.stdout)]) {
      handle?.[busy ? "ref" : "unref"]?.();
    }
  }

  #lastWords() {
    const last = this.#stderr.trim().split("\n").at(-1);
    return last ? ` (${last.replace(/\p{Cs}/gu, "")})` : "";
  }

  /**
   * An abort only tells Python, which answers in its own way.
   * @param {string} method @param {unknown} [params] @param {AbortSignal} [signal]
   * @returns {Promise<any>}
   */
  request(method, params, signal) {
    const id = this.#nextId++;
    const cancel = () => this.#cancel(id);
    return new Promise((resolve, reject) => {
      if (this.gone) throw this.gone;
      this.#send({ id, method, params });
      this.#asked.set(id, { resolve, reject });
      this.#hold();
      if (signal?.aborted) cancel();
      else signal?.addEventListener("abort", cancel);
    }).finally(() => {
      signal?.removeEventListener("abort", cancel);
      this.#asked.delete(id);
      this.#hold();
    });
  }

  /** All in one frame, or a queued call could start as the one ahead of it stops. @param {number} id */
  #cancel(id) {
    if (this.#cancelled.push(id) > 1) return;
    queueMicrotask(() => this.#send({ method: "cancel", params: this.#cancelled.splice(0) }));
  }

  /** Let Python run its exit handlers, then end whatever is left. */
  async close() {
    this.#child.stdin.end();
    await within(2000, this.ended);
    this.kill("was shut down");
  }

  /** @param {string} why */
  kill(why) {
    if (this.gone) return;
    this.gone = new Gone(`The Python worker ${why}.`);
    process.off("exit", this.#onExit);
    try {
      if (POSIX && this.#child.pid) process.kill(-this.#child.pid, "SIGKILL");
      else this.#child.kill();
    } catch {} // it and its children have all ended
    this.#reaper?.kill("SIGKILL");
    for (const pipe of [...this.#child.stdio, this.#reaper?.stdin]) pipe?.destroy();
    for (const { reject } of this.#asked.values()) reject(this.gone);
    for (const controller of this.#serving.values()) controller.abort();
    this.#ended(this.gone);
  }

  /** @param {object} frame */
  #send(frame) {
    if (this.gone) return;
    let text = JSON.stringify(frame);
    // Only a lone surrogate is written as an escape, and Python's libraries refuse one.
    if (text.includes("\\ud")) {
      text = text.replace(/\\\\|\\ud[89a-f]../g, (found) => (found === "\\\\" ? found : "\ufffd"));
    }
    const data = Buffer.from(`${text}\n`);
    if (data.length - 1 > MAX_FRAME_BYTES) {
      throw new Error(`A message of ${data.length - 1} bytes is over the limit of 64 MiB.`);
    }
    this.#child.stdin.write(data);
  }

  /** Frames end at the LF byte only; `readline` would also split at U+2028. @param {Buffer} chunk */
  #read(chunk) {
    for (let end; (end = chunk.indexOf(10)) >= 0; chunk = chunk.subarray(end + 1)) {
      const line = Buffer.concat([...this.#line.splice(0), chunk.subarray(0, end)]).toString();
      let frame;
      try {
        frame = JSON.parse(line);
      } catch {} // the interpreter's start-up may print
      if (frame?.method) void this.#serve(frame);
      else if (frame?.error) this.#asked.get(frame.id)?.reject(new Error(frame.error));
      else if (frame?.id) this.#asked.get(frame.id)?.resolve(frame.result);
    }
    if (chunk.length) this.#line.push(chunk);
  }

  /** @param {{id?: number, method: string, params: any}} frame */
  async #serve({ id, method, params }) {
    if (method === "cancel") return this.#serving.get(params[0])?.abort();
    const controller = new AbortController();
    if (id) this.#serving.set(id, controller);
    try {
      const result = await this.serve(method, params, controller.signal);
      if (id) this.#send({ id, result });
    } catch (error) {
      if (id) this.#send({ id, error: messageOf(error) });
    } finally {
      if (id) this.#serving.delete(id);
    }
  }
}

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));

/**
 * The promise's value, or undefined if that takes too long.
 * @template T @param {number} ms @param {Promise<T>} promise @returns {Promise<T | undefined>}
 */
export function within(ms, promise) {
  return new Promise((resolve, reject) => {
    const timer = setTimeout(resolve, ms, undefined);
    promise.then(resolve, reject).finally(() => clearTimeout(timer));
  });
}
