// What the server answers, by the name in the URL. Fields that come from the proto are explained there.

export type Labels = Record<string, string>;
export type Cause = "dreamd" | "caller" | "time";
export type PartName = "pinned" | "carried" | "memory" | "recent";
export type Change = "kept" | "added" | "dropped";
export type Place =
  | "verbatim"
  | "shortened"
  | "carried"
  | "memory"
  | "left_out"
  | "replaced_pin"
  | "dropped"
  | "other_branch"
  | "not_yet_said";

export interface Side {
  input_tokens: number;
  cost: number;
  cache_hit_rate: number;
}

export interface Totals {
  calls: number;
  measured_calls: number;
  priced_calls: number;
  sent: Side;
  baseline: Side;
  breaks: Record<Cause, number>;
  saved_tokens: number;
  saved_cost: number | null;
}

export interface Usage {
  history_tokens: number;
  context_tokens: number;
  max_context_tokens: number;
}

export interface Session {
  session_id: string;
  labels: Labels;
  last_sequence: number;
  calls: number;
  usage: Usage;
  update_time: number;
  pending_checkpoints: number;
  memory_last_sequence: number;
  last_error: string;
}

export interface Call {
  number: number;
  create_time: number;
  last_sequence: number;
  context_tokens: number;
  history_tokens: number;
  checkpoint: number;
  memory_last_sequence: number;
  tail_first_sequence: number;
  branch: number;
  cache_break: Cause | "";
  bill: { model: string } | null;
}

export interface Span extends Record<`breaks_by_${Cause}`, number> {
  first_number: number;
  last_number: number;
  peak: Call;
  least_context_tokens: number;
  adoptions: number;
}

export interface Checkpoint {
  number: number;
  first_sequence: number;
  last_sequence: number;
  source_tokens: number;
  memory_tokens: number;
  summarizer: string;
  error: string;
}

export interface Location {
  place: Place;
  checkpoint: number;
}

export interface Hit {
  session_id: string;
  sequence: number;
  branch: number;
  role: string;
  snippet: string;
  exact: boolean;
  create_time: number | null;
}

export interface Row {
  sequence: number;
  role: string;
  tokens: number;
  is_shortened: boolean;
  is_filler: boolean;
  preview: string;
}

export interface ContextRow extends Row {
  position: number;
}

export interface Part {
  name: PartName;
  first: number;
  messages: number;
  tokens: number;
  rows: ContextRow[];
}

export interface Piece {
  title: string;
  text: string;
  start: number;
  end: number;
  length: number;
}

export interface Body {
  blocks: Piece[];
  more_blocks: number;
}

export interface Answers {
  about: { title: string };
  sessions: { sessions: (Session & { totals: Totals })[]; next_page: string };
  savings: { totals: Totals; days: { day: number; totals: Totals }[] };
  search: { hits: Hit[]; named_session: string; searched_sessions: number; is_partial: boolean };
  session: Session;
  chart: { spans: Span[] };
  context: { call: Call | null; totals: Totals; usage: Usage; is_exact: boolean; parts: Part[] };
  checkpoint: { checkpoint: Checkpoint; last_number: number; lines: [Change, string][] };
  log: { rows: (Row & Location)[]; has_more: boolean };
  hits: { hits: (Hit & Location)[] };
  message: Row &
    Location & { create_time: number; pin: string; body: Body; stand_in: ContextRow | null; memory: string | null };
  body: Body;
  piece: Piece;
}
