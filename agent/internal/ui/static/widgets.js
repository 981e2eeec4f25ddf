// Parts that several pages share.
import {signInButton} from './account.js';
import {agent, token, watch} from './api.js';
import {h, show} from './dom.js';

export const number = n => n.toLocaleString('en');
export const count = (n, noun, nouns = `${noun}s`) => `${number(n)} ${n === 1 ? noun : nouns}`;
export const byName = new Intl.Collator('en', {numeric: true}).compare;
export const when = time => new Date(time).toLocaleString('en-GB', {dateStyle: 'medium', timeStyle: 'medium'});

export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(bytes || 1) / 10));
  return power ? `${Number((bytes / 1024 ** power).toFixed(1))} ${'KMGT'[power - 1]}iB` : count(bytes, 'byte');
}

// The tones are good, warn, bad, busy and plain. Each has a shape as well as a colour.
export const badge = (tone, text) => h(`span.badge.${tone}`, null, text);
export const note = (tone, title, ...body) => h(`div.note.${tone}`, null, h('strong', null, title), body.map(b => typeof b === 'string' ? b && h('p', null, b) : b));
export const tags = list => h('span.tags', null, capped(list ?? [], 20, t => h('span.tag', null, t), 'span'));
export const facts = pairs => h('dl.facts', null, pairs.filter(([, v]) => v).map(([k, v]) => h('div', null, h('dt', null, k), h('dd', null, v))));
export const hostPort = (host, port) => !port ? host : host.includes(':') ? `[${host}]:${port}` : `${host}:${port}`;
export const fix = hint => hint && h('p.fix', null, h('b', null, 'Fix '), hint);
export const finding = (tone, f) => note(tone, h('code', null, f.Reason), f.Detail, fix(f.Hint));

export function capped(items, most, draw, tag = 'li') {
  return [items.slice(0, most).map(draw), items.length > most && h(`${tag}.muted`, null, `and ${number(items.length - most)} more`)];
}

// table takes rows of {key, cells}. On a phone, a labelled one repeats each column's name in its cells.
export const table = (columns, rows, {labelled} = {}) => h(labelled ? 'table.labelled' : 'table', null,
  h('thead', null, h('tr', null, columns.map(c => h('th', {scope: 'col'}, c)))),
  h('tbody', null, rows.map(r => h('tr', {'data-key': r.key}, r.cells.map((c, i) => h('td', {'data-label': labelled && i > 0 && columns[i]}, c))))));

export function heading(title, trail = [], ...actions) {
  document.title = `${title} · Muster`;
  return h('div.heading', null,
    h('div', null,
      trail.length > 0 && h('nav.trail', {'aria-label': 'Breadcrumb'}, trail.map(([text, to]) => h('a', {href: to}, text))),
      h('h1', null, title)),
    h('div.actions', null, actions));
}

// failure explains an error. needs names the permission that the call takes.
export function failure(error, needs) {
  if (error.unknownToken) return note('bad', 'This token is not valid', 'It has expired, has been deleted or never existed.', signInButton({refused: true}));
  if (error.status === 401) return note('plain', 'ACLs are off', h('p', null, 'Anyone may do anything. To change that, set ', h('code', null, 'acl { enabled = true }'), ' on every agent.'));
  if (error.status === 403) {
    return note('warn', 'Access denied', h('p', null, token() ? 'Your token lacks ' : 'Sign in with a token that has ', h('code', null, needs), '.'),
      h('p.muted', null, error.message), signInButton({refused: true}));
  }
  if (error.tooOld) return note('plain', 'This needs newer servers', error.message);
  return note('bad', 'The cluster did not answer', error.message, h('p', null, 'Trying again. ', h('a', {href: '#/'}, 'See what this agent knows')));
}

// live watches a page's queries, and calls draw with their data once all have answered. It returns the
// element that tells of trouble. content is hidden until there is data, and when access is lost.
// The data of an `optional` query is undefined if the servers are too old for it, or the token may not ask it.
export function live(page, needs, queries, content, draw) {
  const status = h('div.status', {role: 'status'}, h('p.muted', null, 'Loading…'));
  const results = queries.map(() => null), failed = () => results.find(r => r?.error)?.error;
  content.hidden = true;

  function drawStatus() {
    const error = failed(), own = !page.dc || page.dc === agent.datacenter;
    if (!error && !results.every(Boolean)) return;
    // The agent knows of a lost leader long before a blocking query returns.
    const leaderless = (own && agent.leaderless) || results.some(r => r?.leaderless);
    content.classList.toggle('doubted', leaderless || Boolean(error));
    show(status, error && error.status !== 0 && failure(error, needs),
      leaderless && !content.hidden && note('warn', 'There is no leader',
        h('p', null, 'This is what one server last knew: it may no longer be true, and writes will fail. ', h('a', {href: '#/'}, 'See why'))),
      !error && results.some(r => r.filtered) && h('p.muted', null, 'Some results are hidden from your token.'));
  }

  agent.addEventListener('change', drawStatus, {signal: page.signal});
  queries.forEach(([path, options], i) => watch(path, {...options, query: {...options?.query, dc: page.dc}, signal: page.signal}, result => {
    results[i] = options?.optional && (result.error?.tooOld || (result.error?.status === 403 && !result.error.unknownToken)) ? {} : result;
    if (failed()) content.hidden ||= failed().status === 403;
    else if (results.every(Boolean)) {
      content.hidden = false;
      draw(...results.map(r => r.data));
    }
    drawStatus();
  }));
  return status;
}

// nothing is an empty state. ACLs hide things silently, so it says when they may be the cause.
export function nothing(text) {
  if (!agent.acls) return h('div.empty', null, h('p', null, text));
  return h('div.empty', null, h('p', null, token() ? text : 'You are not signed in, and nothing here is open to you.'),
    h('p', null, 'ACLs are on: only what your token may read is shown.'), signInButton());
}
