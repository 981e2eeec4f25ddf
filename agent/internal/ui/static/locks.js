// Sessions, the keys that they hold, and what the key/value pages say before they disturb one.
import {call, named} from './api.js';
import {confirmed} from './dialog.js';
import {button, h, show} from './dom.js';
import {looking, waiting, writer} from './forms.js';
import {list} from './list.js';
import {byName, capped, count, heading, live, note} from './widgets.js';

const holderOf = lock => !lock.Node ? `session ${lock.Session}` : `${lock.SessionName ? `“${lock.SessionName}”` : `session ${lock.Session}`} on ${lock.Node}`;
export const holderLink = (page, lock) => h('a', {href: page.href('locks', {q: lock.Session})}, holderOf(lock));
export const holders = locks => h('ul.holders', null, capped(locks, 5, lock => h('li', null, h('code', null, lock.Key), ` is held by ${holderOf(lock)}`)));

// locksUnder asks the leader. Older servers can tell only by sending every key.
export async function locksUnder(page, prefix) {
  const get = async (path, query) => (await call(path, {query: {...query, dc: page.dc}, allow: [404], signal: page.signal})).data ?? [];
  try {
    return await get('session/locks', {prefix});
  } catch (error) {
    if (!error.tooOld) throw error;
  }
  const held = (await get(named('kv', prefix), {recurse: ''})).filter(entry => entry.Session);
  const sessions = new Map((await get('session/list')).map(s => [s.ID, s]));
  return held.map(entry => lockOf(entry, sessions.get(entry.Session)));
}

export const lockOf = ({Key, Session}, session) => ({Key, Session, SessionName: session?.Name, Node: session?.Node});

export function locksPage(page) {
  const {outcome, act} = writer('session:write'), tooOld = h('div.status');
  const table = list(page, {noun: 'session', columns: ['Session', 'Holds', 'Node', 'Lasts', 'Action'], empty: 'There are no sessions, so no key is locked.'});
  let ending;

  async function end(session) {
    const locks = (await looking(outcome, locksUnder(page, '').catch(() => null)))?.filter(lock => lock.Session === session.ID), delay = Math.min(session.LockDelay / 1e9, 60);
    if (!await confirmed('End this session?', 'End session', `It is ${holderOf(lockOf({Session: session.ID}, session))}.`,
      locks?.length > 0 && h('ul.holders', null, capped(locks, 5, lock => h('li', null, h('code', null, lock.Key)))),
      `Every key that it holds will be ${session.Behavior === 'delete' ? 'deleted' : 'released'}${delay ? `, and cannot be locked again for ${delay} s` : ''}. ` +
      'A command that runs under “agent lock” is stopped. Any other holder goes on until it notices.')) return;
    ending = session.ID;
    show(outcome, waiting('Ending the session…'));
    await call(`session/destroy/${session.ID}`, {method: 'PUT', query: {dc: page.dc}});
    ended();
  }

  function ended() {
    ending = undefined;
    show(outcome, note('good', 'The session has ended'));
  }

  function row(id, session, locks) {
    const checks = [...session?.NodeChecks ?? [], ...session?.Checks ?? [], ...(session?.ServiceChecks ?? []).map(c => c.ID)];
    const terms = [parseFloat(session?.TTL) > 0 && `renewed every ${session.TTL}`, checks.length > 0 && `${checks.join(', ')} is not critical`].filter(Boolean);
    return {
      key: id, holds: locks?.length ?? 0, text: [id, session?.Name, session?.Node, ...(locks ?? []).map(lock => lock.Key)].join(' '),
      cells: () => [
        [h('b', null, !session ? 'Hidden from your token' : session.Name || 'No name'), h('p.muted', null, h('code', null, id))],
        locks?.length ? h('ul', null, capped(locks, 5, ({Key}) => h('li', null, h('a', {href: page.href('kv', {key: Key})}, Key)))) : h('span.muted', null, locks ? 'no keys' : 'not known'),
        session && h('a', {href: page.href('nodes', {name: session.Node})}, session.Node),
        session && h('span.muted', null, terms.length ? `while ${terms.join(', and ')}` : 'until it is ended'),
        session && button('button.danger', 'End', () => act(() => end(session)))],
    };
  }

  const status = live(page, 'session:read', [['session/list'], ['session/locks', {optional: true}]], table.el, (sessions, locks) => {
    const byID = new Map((sessions ?? []).map(s => [s.ID, s])), held = Map.groupBy(locks ?? [], lock => lock.Session);
    if (ending && !byID.has(ending)) ended();
    show(tooOld, !locks && note('plain', `The keys of ${count(byID.size, 'session')} are not listed`,
      'That takes servers of release 0.2.0 and, where listing keys is a right of its own, that right.'));
    table.set([...new Set([...byID.keys(), ...held.keys()])].map(id => row(id, byID.get(id), locks && (held.get(id) ?? [])))
      .sort((a, b) => !a.holds - !b.holds || byName(byID.get(a.key)?.Name ?? '', byID.get(b.key)?.Name ?? '') || byName(a.key, b.key)));
  });
  outcome.classList.add('pinned');
  return [heading('Locks and sessions'), outcome, status, tooOld, table.el];
}
