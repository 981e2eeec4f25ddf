// Creating, editing and deleting one key. Every write is a check-and-set on the version that the writer saw.
import {call, named, typing, watch} from './api.js';
import {confirmed} from './dialog.js';
import {button, h, show} from './dom.js';
import {draftOf} from './drafts.js';
import {form, looking, waiting, writer} from './forms.js';
import {lastPart, losesLock, parentOf, trailTo} from './kv.js';
import {holderLink, holders, lockOf, locksUnder} from './locks.js';
import {readOnly, rightsOn, watchRights} from './rights.js';
import {hexDump, parseEntry, sameBytes, toBytes} from './value.js';
import {count, facts, heading, live, note, nothing} from './widgets.js';

// Consul's clients and "agent lock" give these flags to the keys of a semaphore.
const semaphoreFlags = String(0xe0f69a2baa414de0n);
const reading = {allow: [404], parse: parseEntry, fresh: true};
const textBox = oninput => h('textarea', {id: 'value', rows: 16, spellcheck: 'false', oninput});
const read = async (page, key) => (await call(named('kv', key), {...reading, query: {dc: page.dc}, signal: page.signal})).data;

async function put(page, key, bytes, cas = 0, flags) {
  return (await call(named('kv', key), {method: 'PUT', query: {dc: page.dc, cas, flags}, body: bytes})).data === true;
}

function download(key, bytes) {
  const url = URL.createObjectURL(new Blob([bytes], {type: 'application/octet-stream'}));
  h('a', {href: url, download: lastPart(key)}).click();
  setTimeout(() => URL.revokeObjectURL(url), 60000);
}

async function lockOn(page, entry) {
  const {data} = await call(`session/info/${entry.Session}`, {query: {dc: page.dc, stale: ''}, timeout: 3, signal: page.signal}).catch(() => ({}));
  return lockOf(entry, data?.[0]);
}

// locksAt gives the locks that depend on a key. Nobody holds a semaphore's list of holders: each holds a key beside it.
async function locksAt(page, entry) {
  if (entry?.Session) return [await lockOn(page, entry)];
  if (entry?.Flags !== semaphoreFlags) return [];
  return (await locksUnder(page, parentOf(entry.Key))).filter(lock => lastPart(lock.Key) === lock.Session);
}

export function newKeyPage(page) {
  const folder = page.params.get('folder') ?? '', draft = draftOf(page, page.href('kv', {folder, new: 1}), `a new key in ${folder || '/'}`);
  const {outcome, act} = writer('key:write'), rights = h('div.status', {role: 'status'});
  const remember = () => draft.set((name.value || box.value) && {name: name.value, text: box.value});
  const checkRights = typing(page.signal, async signal => {
    const key = folder + name.value, found = await rightsOn(page, 'key', key, signal);
    if (!signal.aborted) show(rights, found && !found.Allowed.includes('write') && readOnly(page, `You may not create ${name.value ? `“${key}”` : 'just any key here'}`, 'key', key));
  });
  const name = h('input', {id: 'name', required: true, autofocus: true, autocomplete: 'off', spellcheck: 'false', oninput: () => { remember(); checkRights(); }});
  const box = textBox(remember);
  name.value = draft.get()?.name ?? '';
  box.value = draft.get()?.text ?? '';
  checkRights();
  let lookout;

  async function create() {
    const typed = draft.get(), key = folder + name.value, isFolder = key.endsWith('/'), bytes = toBytes(box.value);
    const to = page.href('kv', isFolder ? {folder: key} : {key});
    if (key.startsWith('/')) return show(outcome, note('bad', 'A key cannot begin with a slash', "Consul's clients could not read it."));
    if (isFolder && box.value) return show(outcome, note('bad', 'A folder has no value', 'Empty the value, or take the slash off the name.'));
    function created() {
      draft.settle(d => d.name === typed.name && d.text === typed.text);
      if (draft.get()) show(outcome, note('good', 'Created, without what you typed since', h('a', {href: to}, 'Open it')));
      else if (!page.signal.aborted) location.hash = to;
    }
    const isMine = entry => entry && sameBytes(entry.bytes, bytes), triedBefore = lookout;
    lookout?.abort();
    show(outcome, waiting('Creating…'));
    const made = await put(page, key, bytes).catch(error => {
      if (error.unsure) {
        lookout = new AbortController();
        watch(named('kv', key), {...reading, query: {dc: page.dc}, signal: AbortSignal.any([page.signal, lookout.signal])}, ({data}) => isMine(data) && created());
      }
      throw error;
    });
    if (made || (triedBefore && isMine(await read(page, key)))) return created();
    show(outcome, note('warn', 'That key already exists', h('p', null, 'It was left as it is. ', h('a', {href: to}, 'Open it'))));
  }

  async function cancel() {
    if (box.value && !await confirmed('Drop this text?', 'Drop it', 'It has not been saved.')) return;
    draft.set();
    location.hash = page.href('kv', {folder});
  }

  return [heading('New key', trailTo(page, folder)), form(() => act(create),
    [h('label', null, 'Name ', h('span.muted', null, folder && `in ${folder} `, '(end it with / to make a folder)'), name), rights, h('label', null, 'Value', box)],
    outcome, h('div.actions', null, h('button.primary', null, 'Create'), button('button', 'Cancel', cancel)))];
}

export function keyPage(page) {
  const key = page.params.get('key'), draft = draftOf(page, page.href('kv', {key}), key), {outcome, act} = writer('key:write');
  // base is the version that the text box started from, and latest the newest seen. sent has the values
  // that were sent from here, and of whose fate nothing is known yet.
  let {base, sent = []} = draft.get() ?? {}, latest = base, loaded = false, deleting = false, mayWrite = true, lock, seenAll;
  const about = h('div'), rights = h('div.status'), conflict = h('div.status', {role: 'alert'}), actions = h('div.actions');
  const box = textBox(() => { show(outcome); draw(); }), label = h('label', null, 'Value', box);
  box.value = draft.get()?.text ?? '';
  const dirty = () => base?.text !== undefined && box.value !== base.text;
  const typed = () => toBytes(box.value, base.crlf);
  const saySaved = () => show(outcome, note('good', dirty() ? 'Saved, without what you typed since' : 'Saved'));

  // refresh gives way to any news that overtakes it.
  async function refresh() {
    const before = latest;
    await read(page, key).then(entry => latest === before && update(entry), () => {});
  }

  function takeLatest() {
    base = latest;
    if (box.value !== (base?.text ?? '')) box.value = base?.text ?? '';
  }

  function update(entry) {
    // This is the version that a save has since replaced.
    if (latest?.assumed && entry?.ModifyIndex === latest.ModifyIndex) return;
    if (deleting && !entry) return deleted();
    const changed = loaded && (entry && latest ? !sameBytes(entry.bytes, latest.bytes) : entry !== latest), existed = Boolean(latest);
    const own = entry ? sent.findLastIndex(bytes => sameBytes(entry.bytes, bytes)) : -1;
    [latest, loaded] = [entry, true];
    if (own >= 0) {
      [base, sent] = [entry, sent.slice(own + 1)];
      saySaved();
      if (!sent.length) seenAll?.();
    } else {
      if (!dirty()) takeLatest();
      // Only the flags or the lock changed, or someone saved this very text: nothing can be lost.
      else if (entry && (sameBytes(entry.bytes, base.bytes) || sameBytes(entry.bytes, typed()))) base = entry;
      if (changed) {
        show(outcome, !dirty() && note('plain', `This key was ${!entry ? 'deleted' : existed ? 'changed' : 'created'} elsewhere at ${new Date().toLocaleTimeString('en-GB')}`));
      }
    }
    if (entry?.Session && entry.Session !== lock?.Session) lockOn(page, entry).then(found => { lock = found; draw(); });
    draw();
  }

  // save writes over one version, or makes the key again if that is null.
  async function save(over, again = true) {
    if (!dirty() || !mayWrite) return;
    const locks = await looking(outcome, locksAt(page, over));
    if (locks.length && !await confirmed('Save over a lock?', 'Save anyway', holders(locks), over.Session
      ? 'The lock stays with its holder, who may not expect another value, and may overwrite yours. Others who look here for the holder will read your text.'
      : 'This key lists the holders of a semaphore. One that is no longer listed loses its place, and a command that runs under “agent lock” is stopped.')) return;
    if (!dirty()) return;
    const text = box.value, bytes = typed(), {Flags} = over ?? base, {crlf} = base, onBase = over === base;
    const settle = () => { sent = sent.filter(other => other !== bytes); };
    sent = [...sent.slice(-3), bytes];
    show(outcome, waiting('Saving…'));
    draw();
    const answer = put(page, key, bytes, over?.ModifyIndex, Flags).catch(error => {
      if (!sent.includes(bytes)) return;
      if (!error.unsure) settle();
      throw error;
    });
    // The watch may be quicker than the answer.
    const saved = await Promise.race([answer, new Promise(resolve => { seenAll = resolve; })]);
    if (saved) draft.settle(d => d.text === text);
    if (!sent.includes(bytes)) return;
    settle();
    if (saved) {
      base = latest = {...over ?? {...base, Session: undefined}, bytes, text, crlf, assumed: true};
      saySaved();
      draw();
      // The watch may be waiting out a failure, and the next save needs this one's index.
      refresh();
      return;
    }
    await refresh();
    if (!dirty()) return saySaved();
    // What got in first was a write of this page's own, or left the value as it was.
    if (again && onBase && base === latest && base.ModifyIndex !== over.ModifyIndex) return save(base, false);
    show(outcome, note('warn', 'Not saved', 'The key changed first. Your text is still here.'));
  }

  async function remove() {
    if (latest.assumed) await looking(outcome, refresh());
    if (!latest) return;
    const seen = latest, locks = await looking(outcome, locksAt(page, seen));
    if (!await confirmed(locks.length ? 'Delete this key and break its lock?' : 'Delete this key?', 'Delete key', `“${key}” will be deleted. This cannot be undone.`,
      locks.length > 0 && holders(locks), locks.length > 0 && losesLock)) return;
    deleting = true;
    show(outcome, waiting('Deleting…'));
    const {data} = await call(named('kv', key), {method: 'DELETE', query: {dc: page.dc, cas: seen.ModifyIndex}}).catch(error => {
      deleting = error.unsure;
      throw error;
    });
    if (data === true) return deleted();
    deleting = false;
    await refresh();
    show(outcome, note('warn', 'Not deleted', 'The key changed while you were deciding.'));
  }

  function deleted() {
    draft.settle(() => true);
    if (!page.signal.aborted) location.hash = page.href('kv', {folder: parentOf(key)});
  }

  function discard() {
    const before = [base, box.value];
    takeLatest();
    show(outcome, note('plain', 'Your edit was dropped', button('button', 'Undo', () => {
      [base, box.value] = before;
      show(outcome);
      draw();
      box.focus();
    })));
    draw();
    box.focus();
  }

  function draw() {
    draft.set(dirty() && {base, sent, text: box.value});
    const clash = dirty() && latest?.ModifyIndex !== base.ModifyIndex, theirs = latest;
    // With the text back as it was, there is nothing to defend against a newer version.
    if (!dirty() && base !== latest) takeLatest();
    label.hidden = base?.text === undefined;
    box.readOnly = !mayWrite;
    show(about, !base ? nothing('There is no such key.') : [
      facts([['Size', count(base.bytes.length, 'byte')], ['Modify index', base.assumed ? '…' : String(base.ModifyIndex)], ['Flags', base.Flags !== '0' && base.Flags],
        ['Line endings', base.crlf && 'CRLF'], ['Locked by', latest?.Session && holderLink(page, lock?.Session === latest.Session ? lock : latest)]]),
      label.hidden && [h('p.muted.binary', null, 'This value is binary, or has characters that a text box would change, so it is not edited here.'), h('pre', null, hexDump(base.bytes))]]);
    show(rights, base && !mayWrite && readOnly(page, 'You may read this key, but not change it', 'key', key));
    show(conflict, clash && note('warn', theirs ? 'Someone changed this key while you were editing' : 'Someone deleted this key while you were editing',
      theirs && [h('p', null, 'It now holds:'), h('pre', null, theirs.text ?? hexDump(theirs.bytes))],
      h('div.actions', null, button('button', theirs ? 'Overwrite with mine' : 'Create it again', () => act(() => save(theirs))), button('button', 'Discard mine', discard))));
    show(actions, !label.hidden && mayWrite && h('button.primary', {'data-key': 'Save', 'aria-disabled': String(!dirty())}, 'Save'),
      dirty() && !clash && button('button', 'Revert', discard),
      latest && [button('button', 'Download', () => download(key, latest.bytes)), mayWrite && button('button.danger.apart', 'Delete', () => act(remove))]);
  }

  const content = form(() => act(() => save(base)), [about, rights, conflict, label], outcome, actions);
  const status = live(page, 'key:read', [[named('kv', key), reading]], content, update);
  watchRights(page, 'key', key, found => {
    mayWrite = found.Allowed.includes('write');
    draw();
  });
  // A draft needs no agent.
  if (base) {
    content.hidden = false;
    draw();
  }
  return [heading(lastPart(key), trailTo(page, parentOf(key))), status, content];
}
