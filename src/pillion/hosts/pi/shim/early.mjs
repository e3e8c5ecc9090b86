// `pillion pi` has Node run this first, so that Python imports its libraries while Pi starts.
// No extension is loaded until Pi loads the shim.
import { EARLY, PythonProcess, workerCommand } from "./process.mjs";

const { env } = process;
const own = env.PILLION_NODE_OPTIONS;
if (own !== undefined) {
  // Nothing that Pi starts is to run this again.
  delete env.PILLION_NODE_OPTIONS;
  if (own) env.NODE_OPTIONS = own;
  else delete env.NODE_OPTIONS;
  Reflect.set(globalThis, EARLY, new PythonProcess([...workerCommand(null), "--early"]));
}
