// Calls to the agent. Addresses are relative, so the UI works under a proxy's path prefix.

const tokenKey = 'muster.token';
const waitSeconds = 25;

// storage survives a browser that forbids it, in which case nothing outlives the page.
export function storage(name) {
  try {
    return window[name];
  } catch {
    const items = new Map();
    return {getItem: k => items.get(k), setItem: (k, v) => items.set(k, v)};
  }
}

const session = storage('sessionStorage');
export const token = () => session.getItem(tokenKey) ?? '';
export const setToken = value => session.setItem(tokenKey, value);

// agent is what the frame last learned of the agent. It fires "change" at any news, and "token" at a new token.
export const agent = Object.assign(new EventTarget(), {gone: false, leaderless: false, acls: undefined, datacenter: undefined, holds: false});

export function learn(news) {
  if (Object.entries(news).every(([name, value]) => agent[name] === value)) return;
  Object.assign(agent, news).dispatchEvent(new Event('change'));
}

// APIError has status 0 when the agent gave no answer.
export class APIError extends Error {
  constructor(status, message, method = 'GET') {
    super(message);
    Object.assign(this, {status, method});
  }

  get unknownToken() { return this.status === 403 && /ACL not found/i.test(this.message); }
  // The servers run a release that lacks the route.
  get tooOld() { return this.status === 501; }
  get unanswered() { return this.status === 0 || (this.status >= 500 && !this.tooOld); }
  // The write may have been applied.
  get unsure() { return this.unanswered && this.method !== 'GET'; }
}

// named joins a route and a name. Browsers and proxies tidy away "." and ".." segments and doubled
// slashes, so a name that has any travels as part of one segment.
export function named(route, name) {
  const parts = name.split('/');
  if (parts.some((p, i) => p === '.' || p === '..' || (p === '' && i < parts.length - 1))) {
    return `${route}%2F${encodeURIComponent(name)}`;
  }
  return `${route}/${parts.map(encodeURIComponent).join('/')}`;
}

// call returns {data, text, index, filtered, leaderless}. A status listed in `allow` is not an error.
export async function call(path, {method = 'GET', query = {}, body, signal, timeout = 20, allow = [], parse = JSON.parse, as = token()} = {}) {
  const search = new URLSearchParams(Object.entries(query).filter(([, v]) => v != null));
  const deadline = AbortSignal.timeout(timeout * 1000);
  let response, text;
  try {
    response = await fetch(`../v1/${path}${search.size ? '?' : ''}${search}`, {
      method, body, cache: 'no-store', headers: as ? {'X-Consul-Token': as} : {},
      signal: signal ? AbortSignal.any([signal, deadline]) : deadline,
    });
    text = await response.text();
  } catch {
    throw new APIError(0, 'The agent did not answer.', method);
  }
  if (!response.ok && !allow.includes(response.status)) throw new APIError(response.status, text.slice(0, 1000) || `Status ${response.status}`, method);
  return {
    data: text && (response.ok || response.headers.get('Content-Type')?.includes('json')) ? parse(text) : null,
    text,
    index: response.headers.get('X-Consul-Index'),
    filtered: response.headers.has('X-Consul-Results-Filtered-By-ACLs'),
    leaderless: response.headers.get('X-Consul-KnownLeader') === 'false',
  };
}

function pause(ms, signal) {
  return new Promise(resolve => {
    const timer = setTimeout(done, signal.aborted ? 0 : ms);
    function done() {
      clearTimeout(timer);
      signal.removeEventListener('abort', done);
      resolve();
    }
    signal.addEventListener('abort', done);
  });
}

// A browser has six connections to a host for all its windows together. So only the window that was last turned to
// holds blocking queries, and the others ask again and again.
const windows = new BroadcastChannel('muster.holder');
windows.onmessage = () => learn({holds: false});

function takeTurn() {
  if (document.hidden) return;
  windows.postMessage('');
  learn({holds: true});
}
addEventListener('focus', takeTurn);
document.addEventListener('visibilitychange', takeTurn);
takeTurn();

// repeat runs step until the signal aborts, pausing for as long as each step returns. It rests while the tab is
// hidden. It starts afresh, and tells step so, when the tab comes or goes or the agent's state changes.
function repeat(signal, step) {
  let running;
  async function restart() {
    running?.abort();
    if (document.hidden) return;
    running = new AbortController();
    const run = AbortSignal.any([signal, running.signal]);
    for (let afresh = true; !run.aborted; afresh = false) await pause(await step(run, afresh), run);
  }
  document.addEventListener('visibilitychange', restart, {signal});
  agent.addEventListener('change', restart, {signal});
  restart();
}

// poll reports {data} or {error} for a route that cannot block. `every` may be a function of the result.
// It asks nothing while `unless` gives true.
export function poll(path, options, report) {
  repeat(options.signal, async signal => {
    if (options.unless?.()) return 500;
    const result = await call(path, {timeout: 10, ...options, signal}).catch(error => ({error}));
    if (signal.aborted) return 0;
    report(result);
    const every = typeof options.every === 'function' ? options.every(result) : options.every;
    return result.error?.status === 403 ? Math.max(every, 5000) : every;
  });
}

// watch reports each new result of a read, or {error}. Any server may answer, so it needs no leader; with `fresh`,
// the leader does while there is one.
export function watch(path, options, report) {
  let last, failures = 0;
  repeat(options.signal, async (signal, afresh) => {
    if (afresh) last = undefined;
    // With no leader the index stands still, and only asking afresh shows the leader's return.
    const troubled = agent.leaderless || last?.error || last?.leaderless, holds = agent.holds && !troubled;
    // A restore or a lagging server can take the index back: whatever came last is the one to wait on.
    const index = holds ? last?.index : undefined;
    const query = {...options.query, stale: options.fresh && !troubled ? null : '', index, wait: index && `${waitSeconds}s`};
    const result = await call(path, {...options, query, signal, timeout: waitSeconds + 15}).catch(error => ({error}));
    if (signal.aborted) return 0;
    if (result.error || ['text', 'index', 'leaderless', 'filtered'].some(part => result[part] !== last?.[part])) report(result);
    last = result;
    failures = result.error ? failures + 1 : 0;
    if (result.error) return result.error.tooOld ? 30000 : Math.min(500 * 2 ** failures, 5000);
    // A long list that changes all the time must leave the page time to answer its reader.
    return (holds && !result.leaderless ? 250 : 2000) + result.text.length / 2000;
  });
}

// typing gives a function to call at each keystroke. ask runs once they pause, with a signal that the next one aborts.
export function typing(signal, ask) {
  let latest;
  return async () => {
    latest?.abort();
    latest = new AbortController();
    const run = AbortSignal.any([signal, latest.signal]);
    await pause(300, run);
    if (!run.aborted) ask(run);
  };
}
