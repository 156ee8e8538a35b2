/** Plays steps of the clients' shared scenario; ../../README.md describes them. */

import { createInterface } from "node:readline";
import { Client, DreamdError, OverBudgetError, recallTool } from "dreamd-client";
import type { Call, Checkpoint, Context, Format, Hit, Labels, Session, SessionInfo, TaskState } from "dreamd-client";

interface Step {
  call: keyof typeof calls;
  session: string;
  system?: string;
  format?: Format;
  labels?: Labels;
  policy?: object;
  messages: string[];
  keys: string[];
  task_state?: TaskState;
  expected_sequence?: number;
  request_id?: string;
  name: string;
  text: string;
  max_tokens?: number;
  first_sequence?: number;
  last_sequence: number;
  branch?: number;
  set_aside?: boolean;
  across_sessions?: boolean;
  query: string;
  arguments: string;
  reported_usage?: object;
  first_number?: number;
  number: number;
  sequences?: number[];
  dry_run?: boolean;
}

const REPORTED = ["invalid_input", "not_found", "already_exists", "conflict", "wrong_state", "over_budget"];
const client = new Client();
const sessions = new Map<string, Session>();

const snake = (name: string) => name.replace(/\B[A-Z]/g, "_$&").toLowerCase();
const camel = (name: string) => name.replace(/_(.)/g, (_, letter: string) => letter.toUpperCase());

function renamed(fields: object | undefined, rename: (name: string) => string): object {
  return Object.fromEntries(Object.entries(fields ?? {}).map(([name, value]) => [rename(name), value ?? null]));
}

async function all<T>(items: AsyncIterable<T>): Promise<T[]> {
  const list: T[] = [];
  for await (const item of items) list.push(item);
  return list;
}

const context = ({ entries, system, lastSequence, usage }: Context) => ({
  messages: entries.map(({ json }) => json),
  sequences: entries.map(({ sequence }) => sequence),
  kinds: entries.map(({ kind }) => kind),
  last_sequence: lastSequence,
  context_tokens: usage.contextTokens,
  system,
});

const hit = ({ createTime, ...rest }: Hit) => ({ ...renamed(rest, snake), has_time: Number(createTime) > 0 });

const info = ({ format, lastSequence, labels, policy, memory, calls, pins, notes }: SessionInfo) => ({
  format,
  last_sequence: lastSequence,
  labels,
  policy: renamed(policy, snake),
  memory,
  calls,
  pins,
  notes: notes.map((note) => renamed(note, snake)),
});

const removals = (list: object[]) => ({ removals: list.map((removal) => renamed(removal, snake)) });

const call = ({ createTime, bill, cacheBreak, ...sizes }: Call) => ({
  ...renamed({ ...sizes, cacheBreak, hasTime: createTime instanceof Date }, snake),
  bill: bill
    ? renamed({ ...bill, sent: renamed(bill.sent, snake), baseline: renamed(bill.baseline, snake) }, snake)
    : null,
});

const checkpoints = (list: Checkpoint[]) => ({
  checkpoints: list.map(({ name, state, firstSequence, lastSequence }) =>
    renamed({ name, state, firstSequence, lastSequence }, snake),
  ),
});

const calls = {
  open(_: Session, { session, system, format, labels, policy }: Step): object {
    sessions.set(session, client.session(session, { system, format, labels, ...renamed(policy, camel) }));
    return {};
  },
  async append(session: Session, step: Step): Promise<object> {
    const { task_state: taskState, expected_sequence: expectedSequence, request_id: requestId } = step;
    const options = { taskState, expectedSequence, requestId, reportedUsage: step.reported_usage };
    return context(await session.append(step.messages, options));
  },
  pin: (session: Session, { name, text }: Step): Promise<object> => session.pin(name, text).then(context),
  unpin: async (session: Session, { name }: Step): Promise<object> => ({ existed: await session.unpin(name) }),
  note: async (session: Session, { text }: Step): Promise<object> => renamed(await session.note(text), snake),
  async fork(session: Session, step: Step): Promise<object> {
    sessions.set(step.name, await session.fork(step.name, { lastSequence: step.last_sequence }));
    return {};
  },
  redact: async (session: Session, { text, sequences, branch, dry_run: dryRun }: Step): Promise<object> =>
    renamed(await session.redact(sequences ? { sequences, branch } : text, { dryRun }), snake),
  redact_sessions: (_: Session, { text, labels = {}, dry_run: dryRun }: Step): Promise<object> =>
    client.redact(text, { labels, dryRun }).then(removals),
  delete_sessions: (_: Session, { labels = {}, dry_run: dryRun }: Step): Promise<object> =>
    client.delete({ labels, dryRun }).then(removals),
  sync: (session: Session, { keys, messages }: Step): Promise<object> =>
    session.sync(keys.map((key, at) => ({ key, message: messages[at] ?? "" }))).then(context),
  context: (session: Session, step: Step): Promise<object> =>
    session.context({ maxTokens: step.max_tokens }).then(context),
  async shorten(session: Session, { text }: Step): Promise<object> {
    const refusal = new Error(text);
    return session.shorten(refusal).then(context, (error: unknown) => {
      if (error !== refusal) throw error;
      return { error: "providers_own" };
    });
  },
  calls: async (session: Session, step: Step): Promise<object> => ({
    calls: (await all(session.calls({ firstNumber: step.first_number }))).map(call),
  }),
  async context_at(session: Session, step: Step): Promise<object> {
    const past = await session.contextAt(step.number);
    return { ...context(past), call: call(past.call), is_exact: past.isExact };
  },
  rewind: async (session: Session, step: Step): Promise<object> => ({
    last_sequence: await session.rewind(step.last_sequence, { branch: step.branch }),
  }),
  branches: async (session: Session) => ({
    branches: (await all(session.branches())).map(({ branch, firstSequence, lastSequence }) =>
      renamed({ branch, firstSequence, lastSequence }, snake),
    ),
  }),
  compact: (session: Session) => session.compact().then(checkpoints),
  checkpoints: (session: Session) => all(session.checkpoints()).then(checkpoints),
  info: (session: Session) => session.info().then(info),
  update: (session: Session, { labels, policy }: Step): Promise<object> =>
    session.update({ labels, ...renamed(policy, camel) }).then(info),
  async log(session: Session, step: Step): Promise<object> {
    const { first_sequence: firstSequence, last_sequence: lastSequence, branch } = step;
    const log = await all(session.log({ firstSequence, lastSequence, branch }));
    return {
      messages: log.map(({ json }) => json),
      sequences: log.map(({ sequence }) => sequence),
      has_times: log.every(({ createTime }) => createTime instanceof Date),
    };
  },
  search: async (session: Session, step: Step): Promise<object> => ({
    hits: (await session.search(step.query, { setAside: step.set_aside })).map(hit),
  }),
  async search_sessions(_: Session, { query, labels }: Step): Promise<object> {
    const hits = await client.search(query, { labels });
    return { hits: hits.map(hit), searched_sessions: hits.searchedSessions, is_partial: hits.isPartial };
  },
  recall: async (session: Session, step: Step): Promise<object> => ({
    text: await session.recall(step.arguments, { labels: step.labels }),
  }),
  recall_tool: (_: Session, { format, across_sessions }: Step): object => ({
    tool: recallTool(format, { acrossSessions: across_sessions }),
  }),
  async sessions(_: Session, { labels }: Step): Promise<object> {
    return { session_ids: (await all(client.sessions({ labels }))).map(({ sessionId }) => sessionId) };
  },
  async watch(session: Session) {
    for await (const event of session.watch()) return { last_sequence: event.lastSequence };
    throw new Error("the watch ended");
  },
  async reimport(session: Session) {
    const lines = await all(session.exportLines());
    await session.delete();
    const { created, lastSequence } = await client.importLines(lines);
    return { created, last_sequence: lastSequence };
  },
  delete: async (session: Session) => ({ existed: await session.delete() }),
};

async function answer(step: Step): Promise<object> {
  try {
    const session = sessions.get(step.session) ?? client.session(step.session);
    return await Promise.resolve(calls[step.call](session, step));
  } catch (error) {
    const name = error instanceof DreamdError ? snake(error.name.replace(/Error$/, "")) : "";
    if (!REPORTED.includes(name)) throw error;
    return { error: name, rewind_to: error instanceof OverBudgetError ? error.rewindTo : undefined };
  }
}

for await (const line of createInterface(process.stdin)) {
  console.log(JSON.stringify(await answer(JSON.parse(line) as Step)));
}
client.close();
