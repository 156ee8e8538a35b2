import type { Step } from "./shapes.js";

/** In Anthropic's shape, which alone can tell how long cache writes last. The sidecar takes an odd figure for 0. */
export function reportedUsageOf({ usage, response }: Step): object | undefined {
  if (!usage?.inputTokens) return undefined;
  const { cacheReadTokens = 0, cacheWriteTokens = 0 } = usage.inputTokenDetails ?? {};
  return {
    model: response.modelId,
    input_tokens: usage.inputTokens - cacheReadTokens - cacheWriteTokens,
    output_tokens: usage.outputTokens,
    cache_read_input_tokens: cacheReadTokens,
    cache_creation_input_tokens: cacheWriteTokens,
    cache_creation: usage.raw?.cache_creation,
  };
}
