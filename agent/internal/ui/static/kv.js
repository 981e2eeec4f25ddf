// The folders of the key/value store, and what the editor shares with them.
import {call, named} from './api.js';
import {h, show} from './dom.js';
import {badge, byName, confirmed, count, failure, heading, list, live, note} from './widgets.js';

// drafts holds unsaved text while its writer looks at other pages.
export const drafts = new Map();
export const draftID = (page, key) => JSON.stringify([page.dc, key]);
addEventListener('beforeunload', event => { if (drafts.size) event.preventDefault(); });

export const parentOf = key => key.slice(0, key.slice(0, -1).lastIndexOf('/') + 1);
export const lastPart = key => key.slice(parentOf(key).length);

// trailTo gives the breadcrumbs down to and including a folder.
export function trailTo(page, folder) {
  return folder ? [...trailTo(page, parentOf(folder)), [lastPart(folder).slice(0, -1) || '(empty)', page.href('kv', {folder})]] : [['Key/Value', page.href('kv')]];
}

export function writeFailure(error) {
  if (error.status === 403) return failure(error, 'key:write');
  const unsure = error.status === 0 || error.status >= 500;
  return note('bad', unsure ? 'The change was not confirmed' : 'The change was refused', h('p', null, error.message));
}

export function folderPage(page) {
  const folder = page.params.get('folder') ?? '', outcome = h('div.status', {role: 'alert'});
  const table = list({noun: 'item', columns: ['Name'], empty: 'There are no keys here.', health: false});
  const query = {keys: '', separator: '/'};
  const status = live(page, 'key:read', [[named('kv', folder), {query, allow: [404]}]], table.el, keys => {
    const isFolder = key => key.endsWith('/');
    table.set((keys ?? []).filter(key => key !== folder).sort((a, b) => isFolder(b) - isFolder(a) || byName(a, b)).map(key => ({
      key, text: lastPart(key),
      cells: () => [[
        h(isFolder(key) ? 'a.name.folder' : 'a.name.key', {href: page.href('kv', isFolder(key) ? {folder: key} : {key})}, lastPart(key)),
        drafts.has(draftID(page, key)) && [' ', badge('warn', 'unsaved')]]],
    })));
  });

  async function remove() {
    try {
      const {data} = await call(named('kv', folder), {query: {keys: '', dc: page.dc}, allow: [404], signal: page.signal});
      if (!await confirmed('Delete this folder?', `“${folder}” and all that is in it will be deleted: ${count(data?.length ?? 0, 'key')} that you can see. This cannot be undone.`, 'Delete folder')) return;
      await call(named('kv', folder), {method: 'DELETE', query: {recurse: '', dc: page.dc}});
      if (!page.signal.aborted) location.hash = page.href('kv', {folder: parentOf(folder)});
    } catch (error) {
      show(outcome, writeFailure(error));
    }
  }

  return [
    heading(lastPart(folder) || 'Key/Value', folder ? trailTo(page, parentOf(folder)) : [],
      folder.endsWith('/') && h('button', {onclick: remove}, 'Delete folder'), h('a.button.primary', {href: page.href('kv', {folder, new: 1})}, 'New key')),
    outcome, status, table.el,
  ];
}
