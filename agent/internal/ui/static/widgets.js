// Parts that several pages share.
import {token, watch} from './api.js';
import {h, show} from './dom.js';

export const number = n => n.toLocaleString('en');
export const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? '' : 's'}`;
export const byName = new Intl.Collator('en', {numeric: true}).compare;

// href addresses a page. Names go in the fragment's query, where every character is safe.
export function href(section, params = {}) {
  const search = new URLSearchParams(Object.entries(params).filter(([, v]) => v));
  return `#/${section}${search.size ? '?' : ''}${search}`;
}

// The tones are good, warn, bad, busy and plain. Each has a shape as well as a colour.
export const badge = (tone, text) => h(`span.badge.${tone}`, null, text);
export const note = (tone, title, ...body) => h(`div.note.${tone}`, null, h('strong', null, title), body);
export const tags = list => h('span.tags', null, (list ?? []).map(t => h('span.tag', null, t)));
export const facts = pairs => h('dl.facts', null, pairs.filter(([, v]) => v).map(([k, v]) => h('div', null, h('dt', null, k), h('dd', null, v))));
export const hostPort = (host, port) => !port ? host : host.includes(':') ? `[${host}]:${port}` : `${host}:${port}`;

export function heading(title, trail = [], ...actions) {
  document.title = `${title} · Muster`;
  return h('div.heading', null,
    h('div', null,
      trail.length > 0 && h('nav.trail', {'aria-label': 'Breadcrumb'}, trail.map(([text, to]) => h('a', {href: to}, text))),
      h('h1', null, title)),
    h('div.actions', null, actions));
}

const signInButton = () => h('button', {onclick: () => document.getElementById('login').showModal()}, token() ? 'Use another token' : 'Sign in');

// failure explains an error. needs names the permission that the call takes.
export function failure(error, needs) {
  if (error.unknownToken) return note('bad', 'This token is not valid', h('p', null, 'It has expired, has been deleted or never existed.'), signInButton());
  if (error.status === 403) {
    return note('warn', 'Access denied', h('p', null, token() ? 'Your token lacks ' : 'Sign in with a token that has ', h('code', null, needs), '.'),
      h('p.muted', null, error.message), signInButton());
  }
  return note('bad', 'The cluster did not answer', h('p', null, error.message), h('p', null, 'Trying again. ', h('a', {href: '#/'}, 'See what this agent knows')));
}

// live watches a page's queries, and calls draw with their data once all have answered. It returns the
// element that tells of trouble. content is hidden until there is data, and when access is lost.
export function live(page, needs, queries, content, draw) {
  const status = h('div.status', {role: 'status'}, h('p.muted', null, 'Loading…'));
  const results = queries.map(() => null);
  content.hidden = true;
  queries.forEach(([path, options], i) => watch(path, {...options, query: {...options?.query, dc: page.dc}, signal: page.signal}, result => {
    results[i] = result;
    const error = results.find(r => r?.error)?.error;
    if (error) {
      content.hidden ||= error.status === 403;
      show(status, error.status !== 0 && failure(error, needs));
    } else if (results.every(Boolean)) {
      content.hidden = false;
      show(status,
        results.some(r => r.leaderless) && note('warn', 'There is no leader', h('p', null, 'This is what one server last knew, and writes will fail. ', h('a', {href: '#/'}, 'See why'))),
        results.some(r => r.filtered) && h('p.muted', null, 'Some results are hidden from your token.'));
      draw(...results.map(r => r.data));
    }
  }));
  return status;
}

// nothing is an empty state. ACLs hide things silently, so it says when they may be the cause.
export function nothing(text) {
  const guarded = !document.getElementById('account').hidden;
  return h('div.empty', null, h('p', null, text), guarded && [h('p', null, 'ACLs are on: only what your token may read is shown.'), signInButton()]);
}

const pageSize = 50;

// list is a table with a search box and pages. Rows are {key, text, health, cells()}, and only those
// in view are built.
export function list({noun, columns, empty, health = true}) {
  let rows = [], first = 0;
  const restart = () => { first = 0; draw(); };
  const search = h('input.search', {type: 'search', placeholder: `Search ${noun}s`, 'aria-label': `Search ${noun}s`, 'aria-keyshortcuts': '/', oninput: restart});
  const only = h('select', {'aria-label': 'Health', hidden: !health, onchange: restart},
    h('option', {value: ''}, 'Any health'), ['critical', 'warning', 'passing'].map(s => h('option', {value: s}, s[0].toUpperCase() + s.slice(1))));
  const total = h('span.muted.total'), body = h('div.card.flush'), pager = h('div.pager');

  function draw() {
    const words = search.value.toLowerCase().split(/\s+/);
    const found = rows.filter(r => (!only.value || r.health === only.value) && words.every(w => r.text.toLowerCase().includes(w)));
    first = Math.min(first, Math.max(0, Math.ceil(found.length / pageSize) - 1) * pageSize);
    const end = Math.min(first + pageSize, found.length);
    show(total, found.length < rows.length && `${number(found.length)} of `, count(rows.length, noun));
    show(body, !found.length ? (rows.length ? h('div.empty', null, 'Nothing matches.') : nothing(empty)) : h('table', null,
      h('thead', null, h('tr', null, columns.map(c => h('th', {scope: 'col'}, c)))),
      h('tbody', null, found.slice(first, end).map(r => h('tr', {'data-key': r.key}, r.cells().map(c => h('td', null, c)))))));
    // A button that was really disabled would drop the keyboard's focus at the last page.
    const turn = (text, by, can) => h('button', {'aria-disabled': String(!can), onclick: () => { if (can) { first += by; draw(); } }}, text);
    show(pager, found.length > pageSize && [
      h('span.muted', null, `${number(first + 1)}–${number(end)}`), turn('Previous', -pageSize, first > 0), turn('Next', pageSize, end < found.length)]);
  }
  return {el: h('section', null, h('div.toolbar', null, search, only, total, pager), body), set(next) { rows = next; draw(); }};
}

// confirmed asks before something that cannot be undone. Cancel has the focus.
export function confirmed(title, text, verb) {
  return new Promise(resolve => {
    const dialog = h('dialog', {'aria-label': title, onclose: () => { dialog.remove(); resolve(dialog.returnValue === 'yes'); }},
      h('h2', null, title), h('p', null, text),
      h('div.actions', null, h('button.danger', {onclick: () => dialog.close('yes')}, verb), h('button', {autofocus: true, onclick: () => dialog.close()}, 'Cancel')));
    document.getElementById('main').append(dialog);
    dialog.showModal();
  });
}
