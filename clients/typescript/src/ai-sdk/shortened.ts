/** Outputs that stand in for larger ones. */

import { isObject, stringify, type JsonObject } from "../json.js";
import { isScreenshot, type Part } from "./shapes.js";

const BLANK_IMAGE =
  "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg==";
// What is kept around the text is not in the budget, so it must be small.
const FRAME_CHARS = 500;
const MOST_COMMANDS = 100;

/** The SDK's OpenAI provider picks the item type of a built-in tool's output by its being JSON of that tool's shape. */
function inShape(value: unknown, text: string): object | undefined {
  if (!isObject(value)) return undefined;
  const { output, tools, ...rest } = value;
  if (isScreenshot(value)) return { ...rest, output: { type: "computer_screenshot", imageUrl: BLANK_IMAGE } };
  if (stringify(rest).length > FRAME_CHARS) return undefined;
  const allHave = (list: unknown, field: string): list is JsonObject[] =>
    Array.isArray(list) && list.length > 0 && list.every((item) => isObject(item) && field in item);
  if (allHave(tools, "type")) return { ...rest, tools: [], note: text }; // tool search
  if (typeof output === "string") return { ...rest, output: text }; // local shell, apply patch
  if (!allHave(output, "outcome")) return undefined;
  const commands = output.map(({ outcome }, at) => ({ stdout: at ? "" : text, stderr: "", outcome }));
  return commands.length <= MOST_COMMANDS ? { ...rest, output: commands } : undefined; // shell
}

/** The sidecar's text in place of an output, which keeps its item type at the provider. */
export function shortenedOutput(text: string, isError?: boolean, original?: Part["output"]): Part["output"] {
  const value = original?.type === "json" ? inShape(original.value, text) : undefined;
  return { ...original, type: value ? "json" : isError ? "error-text" : "text", value: value ?? text };
}
