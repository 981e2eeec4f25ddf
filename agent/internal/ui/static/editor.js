// Creating, editing and deleting one key. Every write is a check-and-set on the version that the writer saw.
import {call, named} from './api.js';
import {h, show} from './dom.js';
import {draftID, drafts, lastPart, parentOf, trailTo, writeFailure} from './kv.js';
import {hexDump, parseEntry, sameBytes, toBytes} from './value.js';
import {confirmed, count, facts, heading, live, note, nothing} from './widgets.js';

const textBox = oninput => h('textarea', {id: 'value', rows: 16, spellcheck: 'false', oninput});

// form submits one at a time, on Ctrl+Enter too, and shows what goes wrong in outcome.
function form(outcome, submit, ...children) {
  let busy = false;
  const el = h('form.card.stack', {
    onkeydown: event => { if (event.key === 'Enter' && (event.ctrlKey || event.metaKey)) el.requestSubmit(); },
    onsubmit: async event => {
      event.preventDefault();
      if (busy) return;
      busy = true;
      show(outcome);
      await submit().catch(error => show(outcome, writeFailure(error)));
      busy = false;
    },
  }, children);
  return el;
}

async function put(page, key, bytes, over) {
  const query = {dc: page.dc, cas: over?.ModifyIndex ?? 0, flags: over?.Flags};
  return (await call(named('kv', key), {method: 'PUT', query, body: bytes})).data === true;
}

function download(key, bytes) {
  const url = URL.createObjectURL(new Blob([bytes], {type: 'application/octet-stream'}));
  h('a', {href: url, download: lastPart(key)}).click();
  setTimeout(() => URL.revokeObjectURL(url), 60000);
}

export function newKeyPage(page) {
  const folder = page.params.get('folder') ?? '', id = draftID(page, {newIn: folder}), outcome = h('div.status', {role: 'alert'});
  const remember = () => name.value || box.value ? drafts.set(id, {name: name.value, text: box.value}) : drafts.delete(id);
  const name = h('input', {id: 'name', required: true, autofocus: true, autocomplete: 'off', spellcheck: 'false', oninput: remember}), box = textBox(remember);
  name.value = drafts.get(id)?.name ?? '';
  box.value = drafts.get(id)?.text ?? '';

  async function create() {
    const key = folder + name.value, isFolder = key.endsWith('/');
    const to = page.href('kv', isFolder ? {folder: key} : {key});
    if (key.startsWith('/')) return show(outcome, note('bad', 'A key cannot begin with a slash', h('p', null, "Consul's clients could not read it.")));
    if (isFolder && box.value) return show(outcome, note('bad', 'A folder has no value', h('p', null, 'Empty the value, or take the slash off the name.')));
    if (!await put(page, key, toBytes(box.value))) {
      return show(outcome, note('warn', 'That key already exists', h('p', null, 'It was left as it is. ', h('a', {href: to}, 'Open it'))));
    }
    drafts.delete(id);
    if (!page.signal.aborted) location.hash = to;
  }

  return [heading('New key', trailTo(page, folder)), form(outcome, create,
    h('label', null, 'Name ', h('span.muted', null, folder && `in ${folder} `, '(end it with / to make a folder)'), name), h('label', null, 'Value', box), outcome,
    h('div.actions', null, h('button.primary', null, 'Create'), h('a.button', {href: page.href('kv', {folder}), onclick: () => { drafts.delete(id); }}, 'Cancel')))];
}

export function keyPage(page) {
  const key = page.params.get('key'), id = draftID(page, key);
  // base is the version that the text box started from, latest is the newest seen, and sent is the last value saved here.
  let base = drafts.get(id)?.base, latest, sent;
  const about = h('div'), conflict = h('div.status', {role: 'alert'}), outcome = h('div.status', {role: 'status'}), actions = h('div.actions');
  const box = textBox(() => { show(outcome); draw(); }), label = h('label', null, 'Value', box);
  box.value = drafts.get(id)?.text ?? '';
  const dirty = () => base?.text !== undefined && box.value !== base.text;
  const typed = () => toBytes(box.value, base.crlf);

  function takeLatest() {
    base = latest;
    if (box.value !== (base?.text ?? '')) box.value = base?.text ?? '';
  }

  function update(entry) {
    latest = entry;
    const own = entry && sent && sameBytes(entry.bytes, sent);
    if (own && entry.text !== undefined) base = entry;
    else if (!dirty()) takeLatest();
    // Only the flags or the lock changed, or someone saved this very text: nothing can be lost.
    else if (entry && (sameBytes(entry.bytes, base.bytes) || sameBytes(entry.bytes, typed()))) base = entry;
    if (own) sent = undefined;
    draw();
  }

  async function save(over) {
    if (!dirty()) return;
    const text = box.value;
    sent = typed();
    const saved = await put(page, key, sent, over);
    if (!saved) sent = undefined;
    // The watch would forget the draft, but its page may be gone by then.
    else if (drafts.get(id)?.text === text) drafts.delete(id);
    show(outcome, saved ? note('good', 'Saved') : note('warn', 'Not saved', h('p', null, 'The key changed first. Your text is still here.')));
  }

  async function remove() {
    const seen = latest;
    if (!await confirmed('Delete this key?', `“${key}” will be deleted. This cannot be undone.`, 'Delete key')) return;
    const {data} = await call(named('kv', key), {method: 'DELETE', query: {dc: page.dc, cas: seen.ModifyIndex}});
    if (data !== true) return show(outcome, note('warn', 'Not deleted', h('p', null, 'The key changed while you were deciding.')));
    drafts.delete(id);
    if (!page.signal.aborted) location.hash = page.href('kv', {folder: parentOf(key)});
  }

  const button = (tag, text, act) => h(tag, {type: 'button', 'data-key': text, onclick: async () => {
    try {
      await act();
    } catch (error) {
      show(outcome, writeFailure(error));
    }
  }}, text);
  const discard = () => { takeLatest(); show(outcome); draw(); box.focus(); };

  function draw() {
    if (dirty()) drafts.set(id, {base, text: box.value});
    else drafts.delete(id);
    const clash = dirty() && latest?.ModifyIndex !== base.ModifyIndex;
    // With the text back as it was, there is nothing to defend against a newer version.
    if (!dirty() && base !== latest) takeLatest();
    label.hidden = base?.text === undefined;
    show(about, !base ? nothing('There is no such key.') : [
      facts([['Size', count(base.bytes.length, 'byte')], ['Modify index', String(base.ModifyIndex)], ['Flags', base.Flags !== '0' && base.Flags],
        ['Line endings', base.crlf && 'CRLF'], ['Locked by session', base.Session]]),
      label.hidden && [h('p.muted.binary', null, 'This value is binary, or has characters that a text box would change, so it is not edited here.'), h('pre', null, hexDump(base.bytes))]]);
    const theirs = latest;
    show(conflict, clash && note('warn', theirs ? 'Someone changed this key while you were editing' : 'Someone deleted this key while you were editing',
      theirs && [h('p', null, 'It now holds:'), h('pre', null, theirs.text ?? hexDump(theirs.bytes))],
      h('div.actions', null, button('button', theirs ? 'Overwrite with mine' : 'Create it again', () => save(theirs)), button('button', 'Discard mine', discard))));
    show(actions, !label.hidden && h('button.primary', {'data-key': 'Save', 'aria-disabled': String(!dirty())}, 'Save'),
      dirty() && !clash && button('button', 'Revert', discard),
      latest && [button('button', 'Download', () => download(key, latest.bytes)), button('button.danger.apart', 'Delete', remove)]);
  }

  const content = form(outcome, () => save(base), about, conflict, label, outcome, actions);
  const status = live(page, 'key:read', [[named('kv', key), {allow: [404], parse: parseEntry}]], content, update);
  return [heading(lastPart(key), trailTo(page, parentOf(key))), status, content];
}
