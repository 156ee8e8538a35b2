/** A real `dreamd serve` on loopback. */

import { spawn, type ChildProcess } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";

const DREAMD = fileURLToPath(new URL("../../../../.venv/bin/dreamd", import.meta.url));

// The developer's own settings must not reach a test's clients or servers.
for (const name of Object.keys(process.env)) {
  if (/^(DREAMD|OPENAI|ANTHROPIC)_/.test(name)) Reflect.deleteProperty(process.env, name);
}

export class Sidecar {
  readonly folder = mkdtempSync(join(tmpdir(), "dreamd-ts-"));
  address = "127.0.0.1:0";
  #process?: ChildProcess;

  /** A restart keeps the address and the store. */
  async start(...flags: string[]): Promise<this> {
    const store = join(this.folder, "dreamd.db");
    const fixed = ["--listen", this.address, "--ops-listen", "127.0.0.1:0", "--store", store];
    const child = spawn(DREAMD, ["serve", ...fixed, "--tokenizer", "estimate", ...flags], { cwd: this.folder });
    this.#process = child;
    process.once("exit", () => child.kill());
    let log = "";
    child.stderr.on("data", (chunk: Buffer) => (log += chunk.toString()));
    for await (const line of createInterface(child.stdout)) {
      this.address = /listening on (\S+)/.exec(line)?.[1] ?? "";
      if (this.address) return this;
    }
    throw new Error(`dreamd did not start: ${log}`);
  }

  async stop(signal: NodeJS.Signals = "SIGKILL"): Promise<void> {
    const child = this.#process;
    this.#process = undefined;
    if (child?.kill(signal)) await once(child, "exit");
  }

  async remove(): Promise<void> {
    await this.stop();
    rmSync(this.folder, { recursive: true });
  }
}

export async function all<T>(items: AsyncIterable<T>): Promise<T[]> {
  const list: T[] = [];
  for await (const item of items) list.push(item);
  return list;
}
