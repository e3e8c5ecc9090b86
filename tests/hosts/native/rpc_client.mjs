// Pi's own client, asking `pillion run` for all that it can.
import assert from "node:assert/strict";
import { fileURLToPath } from "node:url";

const { RpcClient } = await import(process.argv[2]);
const cliPath = fileURLToPath(new URL("launcher.mjs", import.meta.url));
const pi = new RpcClient({ cliPath, provider: "scripted", model: "scripted" });
await pi.start();
try {
  const events = await pi.promptAndWait('call bash {"command": "echo a\u2028b"}');
  assert.equal(events.at(-1).type, "agent_settled");
  assert.equal(await pi.getLastAssistantText(), "a\u2028b");

  await pi.setSessionName("Driven");
  await pi.setSteeringMode("all");
  await pi.setFollowUpMode("all");
  await pi.setAutoCompaction(false);
  await pi.setAutoRetry(false);
  await pi.setThinkingLevel("high");
  const [model] = await pi.getAvailableModels();
  assert.equal((await pi.setModel(model.provider, model.id)).id, "scripted");
  const first = await pi.getState();
  assert.deepEqual(
    [first.sessionName, first.steeringMode, first.autoCompactionEnabled, first.thinkingLevel],
    ["Driven", "all", false, "off"],
  );

  assert.deepEqual(await pi.bash("echo mine; exit 3"), {
    output: "mine\n",
    exitCode: 3,
    cancelled: false,
    truncated: false,
  });
  const sleeping = pi.bash("sleep 60");
  await pi.abortBash();
  assert.equal((await sleeping).cancelled, true);

  await pi.steer("taken back");
  assert.deepEqual(await pi.clearQueue(), { steering: ["taken back"], followUp: [] });
  await pi.followUp("third");
  await pi.promptAndWait("second");
  const stats = await pi.getSessionStats();
  assert.deepEqual([stats.userMessages, stats.toolCalls, stats.tokens.total], [3, 1, 8]);
  await assert.rejects(pi.compact(), /Nothing to compact/);

  const [, second] = await pi.getForkMessages();
  assert.deepEqual(await pi.fork(second.entryId), { text: "second", cancelled: false });
  assert.equal((await pi.getMessages()).at(-1).role, "bashExecution");
  assert.equal((await pi.clone()).cancelled, false);
  await pi.newSession();
  assert.deepEqual(await pi.getMessages(), []);
  assert.equal((await pi.getState()).steeringMode, "all");
  await pi.switchSession(first.sessionFile);
  assert.equal(await pi.getLastAssistantText(), "echo: third");
  const { entries, leafId } = await pi.getEntries();
  assert.equal(entries.at(-1).id, leafId);
  assert.equal((await pi.getTree()).tree.length, 1);
  assert.deepEqual(await pi.getCommands(), []);
  await pi.abort();
  await pi.abortRetry();
} finally {
  await pi.stop();
}
assert.equal(pi.getStderr(), "");
