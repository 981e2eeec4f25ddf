// The folders of the key/value store, and what the editor shares with them.
import {call, named} from './api.js';
import {confirmed} from './dialog.js';
import {button, h, show} from './dom.js';
import {hasDraft} from './drafts.js';
import {looking, waiting, writer} from './forms.js';
import {list} from './list.js';
import {holders, locksUnder} from './locks.js';
import {watchRights} from './rights.js';
import {badge, byName, count, heading, live} from './widgets.js';

export const parentOf = key => key.slice(0, key.slice(0, -1).lastIndexOf('/') + 1);
export const lastPart = key => key.slice(parentOf(key).length);
export const losesLock = 'The holder loses its lock at once, and another may take it. A command that runs under “agent lock” is stopped.';

// trailTo gives the breadcrumbs down to and including a folder.
export function trailTo(page, folder) {
  return folder ? [...trailTo(page, parentOf(folder)), [lastPart(folder).slice(0, -1) || '(empty)', page.href('kv', {folder})]] : [['Key/Value', page.href('kv')]];
}

export function folderPage(page) {
  const folder = page.params.get('folder') ?? '', deep = Boolean(page.params.get('deep')), {outcome, act} = writer('key:write');
  const toggle = button('button', deep ? 'Only this folder' : 'Include subfolders', () => {
    location.hash = page.href('kv', {folder, deep: !deep && 1, q: page.params.get('q')});
  });
  const table = list(page, {
    noun: deep ? 'key' : 'item', columns: ['Name'], empty: 'There are no keys here.', tools: toggle,
    prompt: deep ? 'Search this folder and all below it' : 'Search this folder only',
    noMatch: deep ? 'No key’s name matches.' : 'No name in this folder matches. Its subfolders were not searched.',
  });
  let deleting = false;
  const leave = () => { if (!page.signal.aborted) location.hash = page.href('kv', {folder: parentOf(folder)}); };

  const keysQuery = [named('kv', folder), {query: {keys: '', separator: deep ? null : '/'}, allow: [404]}];
  const status = live(page, 'key:read', [keysQuery, ['session/locks', {query: {prefix: folder}, optional: true}]], table.el, (keys, locks) => {
    if (deleting && !keys?.length) return leave();
    // A folder's own key may have a value, so it is listed as a key.
    const isFolder = key => !deep && key !== folder && key.endsWith('/');
    const rowOf = key => deep ? key : key.slice(0, key.indexOf('/', folder.length) + 1 || undefined);
    const held = Map.groupBy(locks ?? [], lock => rowOf(lock.Key));
    table.set((keys ?? []).toSorted((a, b) => isFolder(b) - isFolder(a) || byName(a, b)).map(key => {
      const name = key.slice(folder.length) || `${lastPart(key)} (the folder’s own key)`, to = () => page.href('kv', isFolder(key) ? {folder: key} : {key});
      return {
        key, text: name,
        cells: () => [[
          h(isFolder(key) ? 'a.name.folder' : 'a.name.key', {href: to()}, name),
          held.has(key) && [' ', badge('busy', isFolder(key) ? count(held.get(key).length, 'lock') : 'locked')],
          hasDraft(to()) && [' ', badge('warn', 'unsaved')]]],
      };
    }));
  });

  async function remove() {
    const {data} = await looking(outcome, call(named('kv', folder), {query: {keys: '', dc: page.dc}, allow: [404], signal: page.signal}));
    // A lock that is taken while the question is open calls for the question again.
    for (let known; ;) {
      const locks = await looking(outcome, locksUnder(page, folder)), ids = locks.map(lock => `${lock.Session} ${lock.Key}`);
      if (known && ids.every(id => known.has(id))) break;
      known = new Set(ids);
      if (!await confirmed(locks.length ? `Delete this folder and break ${count(locks.length, 'lock')}?` : 'Delete this folder?', 'Delete folder',
        `“${folder}” and all that is in it will be deleted: ${count(data?.length ?? 0, 'key')} that you can see. This cannot be undone.`,
        locks.length > 0 && holders(locks), locks.length > 0 && losesLock)) return;
    }
    deleting = true;
    show(outcome, waiting('Deleting…'));
    await call(named('kv', folder), {method: 'DELETE', query: {recurse: '', dc: page.dc}}).catch(error => {
      deleting = error.unsure;
      throw error;
    });
    leave();
  }

  const removal = folder.endsWith('/') && button('button', 'Delete folder', () => act(remove));
  if (removal) watchRights(page, 'key', folder, rights => { removal.hidden = !rights.WriteTree; });
  outcome.classList.add('pinned');
  return [
    heading(lastPart(folder) || 'Key/Value', folder ? trailTo(page, parentOf(folder)) : [],
      removal, h('a.button.primary', {href: page.href('kv', {folder, new: 1})}, 'New key')),
    outcome, status, table.el,
  ];
}
