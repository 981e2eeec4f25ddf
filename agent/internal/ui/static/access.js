// The Access section: your own token, and the lists of ACL objects.
import {signInButton, tokenName} from './account.js';
import {poll, token} from './api.js';
import {h, show} from './dom.js';
import {kinds} from './kinds.js';
import {list} from './list.js';
import {objectPage} from './object.js';
import {rightsPanel, watchRights} from './rights.js';
import {byName, facts, failure, heading, live} from './widgets.js';

export function accessPage(page) {
  const section = page.params.get('kind');
  if (!Object.hasOwn(kinds, section)) return ownPage(page);
  return (page.params.has('id') || page.params.has('new') ? objectPage : listPage)(page, section, kinds[section]);
}

function tabs(page, current) {
  const tab = (kind, title) => h('a', {href: page.href('access', {kind}), 'aria-current': kind === current && 'page'}, title);
  return h('nav.tabs.wide', {'aria-label': 'Access'}, tab(undefined, 'Your token'), Object.entries(kinds).map(([kind, {title}]) => tab(kind, title)));
}

function ownPage(page) {
  const about = h('div.status'), rights = rightsPanel(page);
  rights.el.hidden = true;
  poll('acl/token/self', {query: {dc: page.dc, stale: ''}, signal: page.signal, every: r => r.error ? 3000 : 10000}, ({data, error}) => {
    if (error?.status === 0) return;
    const anonymous = error?.unknownToken && !token();
    rights.el.hidden = !data && !anonymous;
    if (!rights.el.hidden) rights.refresh();
    show(about, anonymous ? h('section.card.line', null, h('p', null, 'You are not signed in, so you have the rights of the anonymous token.'), signInButton())
      : error ? failure(error, 'a valid token')
      : h('section.card', null, facts([[token() ? 'Signed in as' : 'This agent’s default token', h('b', null, tokenName(data))],
        ...kinds.tokens.facts(data), ['Has', kinds.tokens.cells(data)[0]]])));
  });
  return [heading('Access'), tabs(page), about, rights.el];
}

function listPage(page, section, kind) {
  const title = kind.noun[0].toUpperCase() + kind.noun.slice(1);
  const table = list(page, {noun: kind.noun, nouns: kind.nouns, columns: [title, ...kind.columns], empty: `There are no ${kind.title.toLowerCase()}.`});
  const create = h('a.button.primary', {href: page.href('access', {kind: section, new: 1}), hidden: true}, `New ${kind.noun}`);
  let mayWrite = true;
  const status = live(page, 'acl:read', [[kind.all]], table.el, objects => {
    create.hidden = !mayWrite;
    table.set(objects.toSorted((a, b) => byName(kind.name(a), kind.name(b))).map(o => ({
      key: o[kind.id], text: [kind.name(o), o[kind.id], ...kind.text(o)].join(' '),
      cells: () => [h('a.name', {href: page.href('access', {kind: section, id: o[kind.id]})}, kind.name(o)), ...kind.cells(o)],
    })));
  });
  watchRights(page, 'acl', '', rights => {
    mayWrite = rights.Allowed.includes('write');
    create.hidden = !mayWrite || table.el.hidden;
  });
  return [heading('Access', [], create), tabs(page, section), status, table.el];
}
