/** The whole history of a run, whatever the SDK has put in `messages`. */

import type { ModelMessage, Step, StepStart } from "./shapes.js";

/** Version 7 builds `messages` on what the previous step returned, which is a context and not the history. */
export function historyAt(start: StepStart): readonly ModelMessage[] {
  const { steps, initialMessages, responseMessages = [] } = start;
  if (!initialMessages) return start.messages;
  const fromSteps = steps.reduce((count, step) => count + step.response.messages.length, 0);
  return [
    ...initialMessages,
    ...responseMessages.slice(0, responseMessages.length - fromSteps), // results of approved calls
    ...steps.flatMap((step) => [...(step.experimental_steeringMessages ?? []), ...step.response.messages]),
    ...(start.experimental_steeringMessages ?? []),
  ];
}

/** Leading system messages are instructions. They are passed on, and stay out of the log. */
export function splitInstructions(list: readonly ModelMessage[]): [ModelMessage[], ModelMessage[]] {
  const first = list.findIndex(({ role }) => role !== "system");
  return first < 0 ? [[...list], []] : [list.slice(0, first), list.slice(first)];
}

/** What the last step added to the history. In version 6, each step also lists all that the run added before it. */
export function lastResponse(steps: readonly Step[], isVersion6: boolean): readonly ModelMessage[] {
  const messages = steps.at(-1)?.response.messages ?? [];
  if (!isVersion6) return messages;
  const approvedResults = messages[0]?.role === "tool" ? 1 : 0;
  return messages.slice(steps.at(-2)?.response.messages.length ?? approvedResults);
}
