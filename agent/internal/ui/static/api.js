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

// APIError has status 0 when the agent gave no answer.
export class APIError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }

  get unknownToken() { return this.status === 403 && /ACL not found/i.test(this.message); }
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

// call returns {data, index, filtered, leaderless}. A status listed in `allow` is not an error.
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
    throw new APIError(0, 'The agent did not answer.');
  }
  if (!response.ok && !allow.includes(response.status)) throw new APIError(response.status, text.slice(0, 1000) || `Status ${response.status}`);
  return {
    data: text ? parse(text) : null,
    index: response.headers.get('X-Consul-Index'),
    filtered: response.headers.has('X-Consul-Results-Filtered-By-ACLs'),
    leaderless: response.headers.get('X-Consul-KnownLeader') === 'false',
  };
}

function pause(ms, signal) {
  return new Promise(resolve => {
    const timer = setTimeout(done, ms);
    function done() {
      clearTimeout(timer);
      signal.removeEventListener('abort', done);
      resolve();
    }
    signal.addEventListener('abort', done);
  });
}

// repeat runs step until the signal aborts, pausing for as long as each step returns. A browser has
// six connections to a host for all its tabs together, so a hidden tab gives its own back.
function repeat(signal, step) {
  let visible;
  async function restart() {
    visible?.abort();
    if (document.hidden) return;
    visible = new AbortController();
    const run = AbortSignal.any([signal, visible.signal]);
    while (!run.aborted) await pause(await step(run), run);
  }
  document.addEventListener('visibilitychange', restart, {signal});
  restart();
}

// poll reports {data} or {error} for a route that cannot block. `every` may be a function of the result.
export function poll(path, options, report) {
  repeat(options.signal, async signal => {
    const result = await call(path, {timeout: 10, ...options, signal}).catch(error => ({error}));
    if (signal.aborted) return 0;
    report(result);
    if (result.error?.status === 403) return 5000;
    return typeof options.every === 'function' ? options.every(result) : options.every;
  });
}

// watch reports each result of a blocking query, or {error}. Any server may answer, so it needs no leader.
export function watch(path, options, report) {
  let index, failures = 0;
  repeat(options.signal, async signal => {
    const query = {...options.query, stale: '', index, wait: index && `${waitSeconds}s`};
    const result = await call(path, {...options, query, signal, timeout: waitSeconds + 15}).catch(error => ({error}));
    if (signal.aborted) return 0;
    // A restore or a lagging server can take the index back: whatever came last is the one to wait on.
    // With no leader the index stands still, and only asking afresh shows the leader's return.
    index = result.error || result.leaderless ? undefined : result.index;
    failures = result.error ? failures + 1 : 0;
    report(result);
    if (result.error) return Math.min(500 * 2 ** failures, 5000);
    return result.leaderless ? 2000 : 250;
  });
}
