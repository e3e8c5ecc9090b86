// Tell the owner of guards that do not guard what they seem to.
import { covers } from "./failures.mjs";

/** @param {import("./session.mjs").Session} session */
export function audit(session) {
  const { pi, workers } = session;
  const said = new Set();
  /** MCP servers connect in the background, so their tools are looked for after the first run. */
  let awaitingServers = false;

  /** @param {boolean} early */
  async function look(early) {
    const tools = pi.getAllTools().map((tool) => tool.name);
    const hasPowerShell = pi.getActiveTools().includes("powershell");
    for (const worker of workers.filter((each) => each.ready && each.manifest?.guardTimeout)) {
      const guarded = Object.entries(worker.manifest?.guarded ?? {});
      const named = guarded.flatMap(([, names]) => names);
      const excused = early ? named.filter((name) => name.startsWith("mcp__")) : [];
      awaitingServers ||= excused.length > 0;
      const asked = worker.process.request("audit", [...tools, ...excused]);
      /** @type {string[]} */
      const warnings = await worker.watch(asked).catch(() => []);
      for (const [source, names] of hasPowerShell ? guarded : []) {
        if (!names.includes("bash") || covers(names, "powershell")) continue;
        warnings.push(`${source} guards bash, but the model also has powershell. Guard that too.`);
      }
      for (const warning of warnings) {
        if (!said.has(warning) && !session.over) session.warn(warning);
        said.add(warning);
      }
    }
  }

  pi.on("session_start", () => look(true));
  pi.on("agent_end", async () => {
    if (!awaitingServers) return;
    awaitingServers = false;
    await look(false);
  });
}
