// Start the workers and register what they define. Nothing here may throw: at start-up Pi would
// exit, and after /reload it would carry on unguarded.
import { readFileSync } from "node:fs";
import { isAbsolute, join } from "node:path";
import { audit } from "./audit.mjs";
import { guardCalls } from "./guards.mjs";
import { EARLY, messageOf, PROTOCOL, PythonProcess, within, workerCommand } from "./process.mjs";
import { register } from "./register.mjs";
import { HERE, INSTALLED, Session } from "./session.mjs";
import { Worker } from "./worker.mjs";

const FORMAT = 1;
const OLDEST_PI = "0.85.1";
const PLAN_MS = 300_000; // it may have to build an environment
const CONFIG = join(HERE, "pillion.json");

/** @param {import("./session.mjs").API} pi @param {import("./session.mjs").Library} library */
export async function load(pi, library) {
  const session = new Session(pi, library);
  pi.on("session_start", (event, ctx) => session.start(event, ctx));
  pi.on("session_shutdown", (event) => session.stop(event));
  pi.on("agent_start", () => session.onRun());
  guardCalls(session);
  audit(session);
  let sources = [INSTALLED ? CONFIG : "PILLION_PI"];
  try {
    const config = readConfig();
    sources = config.extensions.map(({ source }) => source);
    if (!session.isAtLeast(OLDEST_PI)) {
      throw new Error(`Pi ${library.VERSION} is too old. Update it to ${OLDEST_PI} or later.`);
    }
    await spawnWorkers(session, config);
    await Promise.all(session.workers.map((worker) => worker.load()));
    for (const worker of session.workers) register(session, worker);
  } catch (error) {
    for (const source of sources) session.failures.set(source, messageOf(error));
  }
  session.failures.announce();
}

/** @returns {{python: string | null, extensions: {source: string}[]}} */
function readConfig() {
  // A record that is missing or empty is a fault: it may have named a guard.
  const text = INSTALLED ? readFileSync(CONFIG, "utf8") : process.env.PILLION_PI;
  if (text === undefined) {
    // A terminal that restores its sessions repeats Pi's arguments, but not its environment.
    throw new Error(
      "PILLION_PI, which names it, is not set. Start Pi with `pillion pi -e FILE.py`, and have " +
        "any wrapper around `pi` keep the environment.",
    );
  }
  const config = JSON.parse(text.trim());
  if (config.format !== FORMAT)
    throw new Error("It is from a newer Pillion. Run `pillion update`.");
  return config;
}

/** @param {Session} session @param {ReturnType<typeof readConfig>} config */
async function spawnWorkers(session, { python, extensions }) {
  if (!extensions.length) return;
  const command = workerCommand(python);
  /** @type {PythonProcess | undefined} */
  const early = INSTALLED ? undefined : Reflect.get(globalThis, EARLY);
  if (early) Reflect.deleteProperty(globalThis, EARLY);
  /** @type {PythonProcess | undefined} */
  let planner = early && !early.gone ? early : new PythonProcess(command);
  try {
    const env = early && process.env; // Pi has changed it since
    const asked = planner.request("plan", { protocol: PROTOCOL, base: HERE, extensions, env });
    const plan = await within(PLAN_MS, asked);
    if (!plan) throw new Error("Its environment took too long to build. Run `pillion doctor`.");
    for (const [source, fault] of Object.entries(plan.errors)) session.failures.set(source, fault);
    const { targets } = session.shared;
    for (const group of plan.groups) {
      /** @type {[string, string][]} */
      const all = group.members;
      const members = all.filter(([, target]) => {
        // A module's name means one thing only within an environment.
        const identity = isAbsolute(target) ? target : `${group.command} ${target}`;
        return !targets.has(identity) && targets.add(identity);
      });
      if (!members.length) continue;
      const running = group.command ? undefined : planner;
      session.workers.push(new Worker(session, group.command ?? command, members, running));
      if (running) planner = undefined;
    }
  } finally {
    planner?.kill("had nothing to load");
  }
}
