/** The `recall` tool, with which a model gets back anything that its memory or a shortened output points to. */

import { RECALL_TOOLS } from "./recall-tool.gen.js";
import { FORMATS, type Format } from "./values.js";

/** The tool's definition, for `tools`. Answer its calls with `session.recall(arguments)`. */
export function recallTool<F extends Format = "openai_chat">(format?: F): (typeof RECALL_TOOLS)[NoInfer<F>] {
  FORMATS.number(format);
  return structuredClone(RECALL_TOOLS[format ?? ("openai_chat" as F)]);
}
