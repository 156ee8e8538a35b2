/** The `recall` tool, with which a model gets back anything that its memory or a shortened output points to. */

import { RECALL_TOOLS } from "./recall-tool.gen.js";
import { FORMATS, type Format } from "./values.js";

/**
 * The tool's definition, for `tools`. Answer its calls with `session.recall(arguments)`.
 * If you give that `labels`, set `acrossSessions`, which tells the model of the other sessions.
 */
export function recallTool<F extends Format = "openai_chat">(
  format?: F,
  { acrossSessions = false } = {},
): (typeof RECALL_TOOLS)[NoInfer<F>] {
  FORMATS.number(format);
  const name = `${format ?? "openai_chat"}${acrossSessions ? "_across_sessions" : ""}`;
  return structuredClone(RECALL_TOOLS[name as F]);
}
