/** The `recall` tool, with which a model gets back anything that its memory or a shortened output points to. */

import { FORMATS, type Format } from "./values.js";

export const RECALL = "recall";
export const MOST_NEIGHBOURS = 3;

function definitions() {
  const named = {
    name: RECALL,
    description:
      "Gets back earlier messages of this conversation, including those that were summarised or shortened. " +
      "Give `query` to search them all, or `sequence` to read message #N word for word. " +
      "Give both to read a long message from where the query occurs in it.",
  };
  const schema = {
    type: "object" as const,
    properties: {
      query: { type: "string", description: "Words, a question, a path or an id. Plain text." },
      sequence: { type: "integer", description: "The N of the message #N to read." },
      offset: { type: "integer", description: "The character of a long message to read on from." },
      neighbours: {
        type: "integer",
        description: `How many messages to preview on each side: 0 to ${MOST_NEIGHBOURS}, 1 by default.`,
      },
    },
    additionalProperties: false,
  };
  return {
    openai_chat: { type: "function" as const, function: { ...named, parameters: schema } },
    openai_responses: { type: "function" as const, ...named, parameters: schema, strict: false },
    anthropic: { ...named, input_schema: schema },
  };
}

type Definitions = ReturnType<typeof definitions>;

/** The tool's definition, for `tools`. Answer its calls with `session.recall(arguments)`. */
export function recallTool(): Definitions["openai_chat"];
export function recallTool<F extends Format>(format: F): Definitions[F];
export function recallTool(format: Format = "openai_chat"): Definitions[Format] {
  FORMATS.number(format);
  return definitions()[format];
}
