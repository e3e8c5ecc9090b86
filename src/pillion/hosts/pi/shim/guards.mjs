// Each tool call goes past the Python guards that name it, and each command of the person's own
// past the `user_bash` handlers, which may mean it for another machine. Any fault blocks it.
import { restore } from "./arguments.mjs";
import { covers, USER_BASH } from "./failures.mjs";
import { PATIENCE_MS, Stalled } from "./worker.mjs";

/**
 * @typedef {import("./session.mjs").Session} Session
 * @typedef {import("./worker.mjs").Worker} Worker
 * @typedef {import("@earendil-works/pi-coding-agent").ToolCallEvent} ToolCallEvent
 */

/** @param {Session} session */
export function guardCalls(session) {
  const { pi, shared, workers, failures, sent } = session;
  pi.on("tool_execution_start", (event) => void sent.set(event.toolCallId, event.args));
  pi.on("turn_end", () => {
    sent.clear();
    shared.values.clear();
  });

  pi.on("tool_call", async (event, ctx) => {
    const raw = shared.tools.has(event.toolName) ? sent.get(event.toolCallId) : undefined;
    const { parentToolCallId } = event;
    const call = shared.calls.get(event.input) ?? { raw, parentToolCallId, judges: [] };
    shared.calls.set(event.input, call);
    sent.delete(event.toolCallId);
    await session.starting; // one extension's set-up can start a run before another's adds a guard
    for (const worker of workers) {
      if (failures.blocking(event.toolName) || !guards(worker, event.toolName)) continue;
      const verdict = await ask(worker, event, restore(call.raw, event.input), false, ctx.signal);
      if (verdict.block) return verdict.block;
      if (verdict.input) {
        for (const key of Object.keys(event.input)) Reflect.deleteProperty(event.input, key);
        // Assigning a key called `__proto__` would give the tool fields that no guard has seen.
        Object.defineProperties(event.input, Object.getOwnPropertyDescriptors(verdict.input));
        call.raw = undefined;
        // Guards in other workers have not seen this input.
        for (const earlier of call.judges) {
          const { block } = await ask(earlier, event, event.input, true, ctx.signal);
          if (block) return block;
        }
      }
      call.judges.push(worker);
    }
    // Asked last, since an extension can fail to load again after a crash.
    const reason = failures.blocking(event.toolName);
    if (reason) return { block: true, reason };
  });

  pi.on("user_bash", async (event, ctx) => {
    await session.starting;
    for (const worker of workers.filter((each) => guards(each, USER_BASH))) {
      try {
        const reply = worker.request("event", event, ctx.signal);
        const { result } = await worker.watch(reply, PATIENCE_MS);
        if (result) return { result };
      } catch (error) {
        return notRun(
          `Not run, because a user_bash handler failed. ${await worker.explain(error)}`,
        );
      }
    }
    const reason = failures.blocking(USER_BASH);
    if (reason) return notRun(reason);
  });
}

/** @param {string} output */
const notRun = (output) => ({
  result: { output, exitCode: 1, cancelled: false, truncated: false },
});

/** @param {Worker} worker @param {string} tool */
function guards(worker, tool) {
  // A worker that is still starting has yet to add the guards that its set-up adds.
  if (!worker.ready) return covers([...worker.everGuarded], tool);
  return Object.values(worker.manifest?.guarded ?? {}).some((names) => covers(names, tool));
}

/**
 * @param {Worker} worker @param {ToolCallEvent} event @param {unknown} input
 * @param {boolean} final Whether edits are to be dropped. @param {AbortSignal | undefined} signal
 * @returns {Promise<{block?: {block: true, reason: string}, input?: object}>}
 */
async function ask(worker, event, input, final, signal) {
  try {
    const reply = worker.request("guard", { ...event, input, final }, signal);
    // Python times each guard itself. This is for a loop too blocked to do that.
    const patience = 1000 * (worker.manifest?.guardTimeout ?? 0);
    const verdict = await worker.settle(worker.watch(reply, patience), signal);
    return verdict ?? { block: { block: true, reason: "The call was stopped before it started." } };
  } catch (error) {
    let reason = `Blocked, because its Python guard could not answer. ${await worker.explain(error)}`;
    if (error instanceof Stalled) {
      worker.process.kill("stopped answering, so it was killed");
      reason += " It was killed, and its state was lost.";
    }
    return { block: { block: true, reason } };
  }
}
