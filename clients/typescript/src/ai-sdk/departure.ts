/** A sync loses nothing, but the model gets only what the list holds. So a list that leaves out history is noticed. */

import type { CallOptions } from "../connection.js";
import { ConflictError } from "../errors.js";
import type { Session } from "../session.js";
import { warn } from "./outages.js";
import { blocksOf, type StoredMessage } from "./shapes.js";
import { itemOf, type Item } from "./storing.js";

/** For a list of which the session has the first `matched` items, while its log goes on to `end`. */
export async function checkDeparture(
  session: Session<StoredMessage>,
  items: readonly Item[],
  { matched, end, mayRestart, signal }: CallOptions & { matched: number; end: number; mayRestart: boolean },
): Promise<void> {
  let lostTurns = 0;
  let keepsSecond = false;
  for await (const { sequence, message, json } of session.log({ firstSequence: matched + 1, signal })) {
    if (sequence === 2) keepsSecond = itemOf(json, [], message.key).key === items[1]?.key;
    const isTurn = message.role === "user" && !blocksOf(message).some((block) => block.tool_use_id);
    if (isTurn && ++lostTurns === 2) break;
  }
  const isAlone = items.length === 1; // perhaps the newest message, which happens to equal the first
  const isRestart = matched ? isAlone && lostTurns > 0 : !keepsSecond || items.length < end;
  const name = `session ${JSON.stringify(session.id)}`;
  if (isRestart && !mayRestart) {
    throw new ConflictError(
      `the list lacks the history of ${name}, so the model would answer without it. Nothing was stored. ` +
        "Pass the whole list at each call; to start afresh, set mayRestart or use another session id",
    );
  }
  if (!isRestart && (isAlone || (lostTurns > 1 && items.length < end))) {
    const cause = "as after an edit, or from a stale tab; the model does not get them, and a branch keeps them";
    warn("DREAMD_SET_ASIDE", `the list lacks messages ${matched + 1} to ${end} of ${name}, ${cause}`);
  }
}
