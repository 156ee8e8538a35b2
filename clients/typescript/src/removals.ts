/** Redactions and deletes, which may cover many sessions. */

import type { CallOptions, Connection, Request, rpc } from "./connection.js";
import { InvalidInputError } from "./errors.js";
import { plain, type Labels, type Removal } from "./values.js";

export interface RemovalOptions extends CallOptions {
  /** Count, and change nothing. */
  dryRun?: boolean;
}

const TIMEOUT_MS = 600_000; // a redaction rewrites a whole session, and then waits for its memories

export async function remove<M extends (typeof rpc)["redact" | "deleteSessions"]>(
  connection: Connection,
  method: M,
  request: Request<M>,
  { dryRun, timeoutMs = TIMEOUT_MS, ...options }: RemovalOptions,
): Promise<Removal[]> {
  const removals: Removal[] = [];
  for await (const page of connection.pages(method, { ...request, dryRun }, { ...options, timeoutMs })) {
    removals.push(...page.removals.map(plain));
  }
  return removals;
}

export function requiredLabels(labels: Labels = {}): Labels {
  const values = Object.values(labels);
  if (values.length && values.every(Boolean)) return labels;
  throw new InvalidInputError("labels must name the sessions: give at least one, and a value for each");
}
