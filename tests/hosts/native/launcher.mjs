// Pi's RpcClient starts `node <cliPath> ...`, so this passes everything on to `pillion run`.
import { spawn } from "node:child_process";

const args = ["-m", "pillion", "run", ...process.argv.slice(2)];
const child = spawn(process.env.PYTHON, args, { stdio: "inherit" });
process.on("SIGTERM", () => child.kill("SIGTERM"));
child.on("exit", (code) => process.exit(code ?? 1));
