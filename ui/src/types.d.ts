// The answers of the HTTP API, as far as the page reads them. See docs/http.md.

/** An integer beyond 2^53 is a bigint, and a decimal of as many digits is text. */
type Cell = string | number | bigint | boolean | null;
type Child = Node | string | null | undefined | false;

interface Answer {
  epoch: number;
  columns: string[];
  rows: Cell[][];
}

type DayState = "live" | "corrected" | "partly_corrected";

interface ReportAnswer extends Answer {
  days: { from: string; to: string; state: DayState }[];
  totals?: Record<string, Cell>;
}

interface Model {
  name: string;
  kind: string;
  time: string | null;
  dimensions: { name: string; type: string }[];
  metrics: { name: string; type: string; combines: boolean }[];
}

interface SessionShape {
  name: string;
  key: string[];
  streams: string[];
}

interface Pipeline {
  timezone: string;
  streams: string[];
  tables: { name: string; time: string | null }[];
  sessions: SessionShape[];
}

interface Identity {
  name: string;
  roles: string[];
  tenant: { column: string; value: string } | null;
  open: boolean;
}

/** What a page is given. `signal` is aborted when the user leaves it. */
interface Context {
  me: Identity;
  pipeline: Pipeline;
  signal: AbortSignal;
}

/** `update` is called at first, and whenever the URL's settings change. */
interface Page {
  element: HTMLElement;
  update: () => void;
}

interface DayRange {
  from: string;
  to: string;
}

type Figures = (string | null)[];

interface RollupChange {
  rollup: string;
  measures: string[];
  before: Figures;
  after: Figures;
  by: string;
  movers: { value: string | null; before: Figures; after: Figures }[];
}

interface Change {
  streams: { stream: string; day: string; before: number; after: number; added: number; removed: number }[];
  unmatched: { session: string; stream: string; rows: number; sums: [string, string][] }[];
  rollups: RollupChange[];
}

interface Job {
  id: string;
  kind: "correction" | "preview" | "undo";
  state: "queued" | "running" | "done" | "failed" | "cancelled";
  who: string;
  source: string;
  first_day: string;
  last_day: string;
  submitted: string;
  finished: string | null;
  days_done: number;
  rows_read: number;
  rows_trimmed: number;
  same_as: string | null;
  error: { code: string; message: string } | null;
  changes: Change[];
}

interface Deliveries {
  prefixes: string[];
  folders: { day: string; from: string }[];
}

interface Status {
  version: string;
  epoch: number;
  started: string;
  now: string;
  problems: string[];
  rows_per_second: number;
  freshness: { mean_seconds: number; slowest_seconds: number } | null;
  memory_bytes: number | null;
  memory_budget_bytes: number;
  seconds_behind: number | null;
  nodes: { role: string; name: string; epoch: number }[];
  streams: {
    stream: string;
    rows: number;
    rejected: number;
    shadowed: number;
    bytes: number;
    last_day: string | null;
    rows_per_second: number;
    last_write: string | null;
  }[];
  joins: { session: string; stream: string; events: number; matched: number }[];
  sources: {
    stream: string;
    kind: string;
    source: string;
    partition: number | null;
    lag: number | null;
    state: string;
    error: string | null;
  }[];
  dimensions: { dimension: string; source: string; state: string; rows: number }[];
  feeds: { name: string; delivered: number | null; error: string | null }[];
  workers: { worker: number; process: number; hot_bytes: number; runs: number; run_bytes: number }[];
  jobs: Job[];
  activity: { time: number; accepted: number; writes: number; slowest_seconds: number }[];
}
