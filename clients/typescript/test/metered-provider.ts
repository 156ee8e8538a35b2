/** A provider that counts more than dreamd does, and refuses what passes its window. It speaks all three formats. */

import { json } from "node:stream/consumers";
import { createServer } from "node:http";
import type { TestContext } from "node:test";
import { listen } from "./stand-ins.js";

export const WINDOW = 20_000;
const FIXED_TOKENS = 3000;
const TOKENS_PER_CHAR = 0.25; // about 1.5 times the sidecar's estimate

type Event = Record<string, unknown>;
interface Answer {
  whole: object;
  events: Event[];
}

function chat(text: string, tokens: number, withUsage: boolean): Answer {
  const head = { id: "c", created: 1, model: "m" };
  const usage = { prompt_tokens: tokens, completion_tokens: 2, total_tokens: tokens + 2 };
  const message = { role: "assistant", content: text };
  const chunk = { ...head, object: "chat.completion.chunk" };
  return {
    whole: { ...head, object: "chat.completion", choices: [{ index: 0, message, finish_reason: "stop" }], usage },
    events: [
      { ...chunk, choices: [{ index: 0, delta: message, finish_reason: "stop" }] },
      ...(withUsage ? [{ ...chunk, choices: [], usage }] : []),
    ],
  };
}

function responses(text: string, tokens: number): Answer {
  const part = { type: "output_text", text, annotations: [] };
  const item = { type: "message", id: "m", role: "assistant", status: "completed", content: [part] };
  const started = { id: "r", object: "response", created_at: 1, model: "m", error: null, output: [] };
  const whole = { ...started, status: "completed", output: [item], usage: { input_tokens: tokens, output_tokens: 2 } };
  const place = { item_id: "m", output_index: 0, content_index: 0 };
  const events = [
    { type: "response.created", response: started },
    { type: "response.output_item.added", output_index: 0, item: { ...item, content: [] } },
    { type: "response.content_part.added", ...place, part: { ...part, text: "" } },
    { type: "response.output_text.delta", ...place, delta: text },
    { type: "response.output_item.done", output_index: 0, item },
    { type: "response.completed", response: whole },
  ];
  return { whole, events };
}

function anthropic(text: string, tokens: number): Answer {
  const written = { cache_creation_input_tokens: 100, cache_creation: { ephemeral_1h_input_tokens: 100 } };
  const usage = { input_tokens: 5, cache_read_input_tokens: tokens - 105, ...written, output_tokens: 2 };
  const started = { id: "m", type: "message", role: "assistant", model: "m", content: [], usage };
  const events = [
    { type: "message_start", message: started },
    { type: "content_block_start", index: 0, content_block: { type: "text", text: "" } },
    { type: "content_block_delta", index: 0, delta: { type: "text_delta", text } },
    { type: "content_block_stop", index: 0 },
    { type: "message_delta", delta: { stop_reason: "end_turn" }, usage: { output_tokens: 2 } },
    { type: "message_stop" },
  ];
  return { whole: { ...started, content: [{ type: "text", text }], stop_reason: "end_turn" }, events };
}

export const tokensOf = (prompt: unknown) => FIXED_TOKENS + Math.ceil(JSON.stringify(prompt).length * TOKENS_PER_CHAR);

export const tooLong = (tokens: number) => ({
  type: "error",
  error: { type: "invalid_request_error", message: `prompt is too long: ${tokens} tokens > ${WINDOW} maximum` },
});

const OPENAI_REFUSAL = {
  type: "invalid_request_error",
  code: "context_length_exceeded",
  message: "Your input exceeds the context window of this model.",
};

/** It answers "Noted.". A status and body put in `failures` answer the next request instead. */
export async function meteredProvider(t: TestContext) {
  const seen = { tokens: 0, refusals: 0, failures: [] as [number, string][] };
  const server = createServer((request, response) => {
    void json(request).then((parsed) => {
      const body = parsed as { messages?: unknown; input?: unknown; stream?: boolean; stream_options?: object };
      const tokens = (seen.tokens = tokensOf(body.messages ?? body.input));
      const send = (status: number, text: string) =>
        response.writeHead(status, { "content-type": "application/json" }).end(text);
      const stream = (events: Event[]) => {
        const name = ({ type }: Event) => (typeof type === "string" ? `event: ${type}\n` : "");
        const text = events.map((event) => `${name(event)}data: ${JSON.stringify(event)}\n\n`).join("");
        return response.writeHead(200, { "content-type": "text/event-stream" }).end(text);
      };
      const failure = seen.failures.shift();
      if (failure) return send(...failure);

      const isAnthropic = request.url?.endsWith("/messages");
      const answer = isAnthropic ? anthropic : body.input ? responses : chat;
      const { whole, events } = answer("Noted.", tokens, Boolean(body.stream_options));
      if (tokens <= WINDOW) return body.stream ? stream(events) : send(200, JSON.stringify(whole));
      seen.refusals++;
      if (body.input && body.stream) {
        return stream([...events.slice(0, 1), { type: "error", sequence_number: 1, error: OPENAI_REFUSAL }]);
      }
      return send(400, JSON.stringify(isAnthropic ? tooLong(tokens) : { error: OPENAI_REFUSAL }));
    });
  });
  return { options: { baseURL: `http://${await listen(t, server)}`, apiKey: "secret-key", maxRetries: 0 }, seen };
}
