// Creating, editing and deleting one ACL object. Its form follows from its kind's fields.
import {APIError, call, typing} from './api.js';
import {confirmed} from './dialog.js';
import {button, h, show} from './dom.js';
import {draftOf} from './drafts.js';
import {form, looking, waiting, writer} from './forms.js';
import {readOnly, rightsPanel, watchRights} from './rights.js';
import {badge, facts, heading, live, note, nothing} from './widgets.js';

const textOf = (field, object) => field.write?.(object[field.key]) ?? object[field.key] ?? field.options?.[0] ?? '';

// Each datacenter's copy of an object has its own index, and the same hash.
const versionOf = object => object?.Hash ?? object?.ModifyIndex;

// shownAs gives what a control would hold for an object. A control drops or changes line endings.
function shownAs({field, input}, object) {
  const probe = input.cloneNode(true);
  probe.value = textOf(field, object);
  return probe.value;
}

function valueOf(field, text) {
  try {
    return field.read ? field.read(text) : text;
  } catch (error) {
    throw new APIError(400, `${field.label}: ${error.message}`);
  }
}

// suggestions completes the last word of an input with the names that a route lists.
function suggestions(page, input, route) {
  const options = h('datalist', {id: `${input.id}-names`});
  let names = [];
  function draw() {
    const [, before, word] = input.value.match(/^(.*?)([^\s,]*)$/);
    show(options, names.filter(name => name.includes(word)).slice(0, 20).map(name => h('option', {value: before + name})));
  }
  call(route, {query: {dc: page.dc, stale: ''}, signal: page.signal}).then(({data}) => { names = data.map(o => o.Name); draw(); }, () => {});
  input.setAttribute('list', options.id);
  input.addEventListener('input', draw);
  return options;
}

// verdict has the servers parse a policy's rules as they are typed.
function verdict(page, box) {
  const el = h('div.status', {role: 'status'});
  box.addEventListener('input', typing(page.signal, async signal => {
    const body = JSON.stringify({Rules: box.value});
    const {data, error} = await call('acl/check-rules', {method: 'POST', query: {dc: page.dc, stale: ''}, body, signal}).catch(error => ({error}));
    if (signal.aborted) return;
    show(el, error ? h('p.muted', null, 'The rules will be checked when you save.') : data.Valid ? h('p', null, badge('good', 'These rules are valid')) : h('p.error', null, data.Error));
  }));
  return el;
}

function control(page, field, oninput) {
  const attrs = {id: field.key, required: field.required, autocomplete: 'off', spellcheck: 'false', oninput};
  const input = field.options ? h('select', attrs, field.options.map(o => h('option', {value: o}, o))) : h(field.rows ? 'textarea' : 'input', {...attrs, rows: field.rows});
  const label = h('label', null, field.label, field.hint && h('span.muted', null, ` (${field.hint})`), input), cover = h('div.status');
  const el = h('div.field', null, label, cover, field.suggest && suggestions(page, input, field.suggest));
  return {field, input, label, cover, el, verdict: field.checked && verdict(page, input)};
}

export function objectPage(page, section, kind) {
  const id = page.params.get('id'), listing = page.href('access', {kind: section}), addressOf = id => page.href('access', id ? {kind: section, id} : {kind: section, new: 1});
  const draft = draftOf(page, addressOf(id), id ? `${kind.noun} ${id.slice(0, 36)}` : `a new ${kind.noun}`), {outcome, act} = writer('acl:write');
  const pathOf = id => `${kind.one}/${encodeURIComponent(id)}`, get = async (path, query) => (await call(path, {query: {...query, dc: page.dc}, allow: [404]})).data;
  const controls = kind.fields.filter(f => !id || !f.onlyNew).map(field => control(page, field, () => { show(outcome); draw(); }));
  const title = h('div'), about = h('div'), notes = h('div.status', {role: 'status'}), actions = h('div.actions'), fields = h('div.stack', null, controls.map(c => c.el));
  const rights = id && section === 'tokens' && rightsPanel(page, id);
  // base is the version that the form started from, latest is the newest seen, and sent is what a write that is not confirmed held.
  let base = id ? draft.get()?.base : {}, latest = base, sent, seen, mayWrite = true, revealed = false;
  const texts = () => controls.map(c => c.input.value), edited = () => base ? controls.filter(c => c.input.value !== shownAs(c, base)) : [];
  const fill = values => controls.forEach((c, i) => { if (c.input.value !== values[i]) c.input.value = values[i]; });
  const take = object => { base = object; if (object) fill(controls.map(c => textOf(c.field, object))); };
  const leave = to => { draft.settle(() => true); if (!page.signal.aborted) location.hash = to; };
  if (draft.get()) fill(draft.get().texts);
  else take(base);

  function update(object) {
    const moved = latest && versionOf(object) !== versionOf(latest);
    latest = object;
    if (sent === 'deletion' && !object) return leave(listing);
    if (!edited().length) {
      take(object);
      if (moved && !sent) show(outcome, note('plain', `This ${kind.noun} was ${object ? 'changed' : 'deleted'} elsewhere`));
    } else if (moved && sent && object && edited().every(c => c.input.value === shownAs(c, object))) saved(object, texts());
    if (rights) rights.refresh();
    draw();
  }

  function saved(object, savedTexts) {
    const typedSince = texts().some((text, i) => text !== savedTexts[i]);
    [base, latest, sent] = [object, object, undefined];
    seen?.({});
    if (!typedSince) take(object);
    show(outcome, note('good', typedSince ? 'Saved, without what you typed since' : 'Saved'));
  }

  // ACL objects have no check-and-set. So the object is read again, and only the fields that were edited are replaced.
  async function save() {
    if (!mayWrite || (id && !edited().length)) return;
    const typed = texts(), changes = Object.fromEntries((id ? edited() : controls).map(c => [c.field.key, c.input.value || id ? valueOf(c.field, c.input.value) : undefined]));
    show(outcome, waiting('Saving…'));
    const current = id ? await get(pathOf(id)) : changes[kind.id] && await get(pathOf(changes[kind.id]));
    if (!id && current) return show(outcome, note('warn', `That ${kind.noun} already exists`, 'It was left as it is.'));
    if (id && !current) return show(outcome, note('warn', 'Not saved', `The ${kind.noun} has been deleted. Your text is still here.`));
    const clashes = id ? edited().filter(c => ![shownAs(c, base), c.input.value].includes(shownAs(c, current))) : [];
    if (clashes.length && page.signal.aborted) return;
    if (clashes.length && !await confirmed('Overwrite their change?', 'Overwrite with mine', 'While you were editing, someone else changed:',
      clashes.map(c => [h('p', null, h('b', null, c.field.label)), !c.field.secret?.(current[c.field.key]) && h('pre', null, textOf(c.field, current))]))) return show(outcome);
    sent = 'change';
    const body = JSON.stringify({...current, SecretID: undefined, ...changes});
    const answer = call(id ? pathOf(id) : kind.one, {method: 'PUT', query: {dc: page.dc}, body}).catch(unlessSeen);
    // The watch may be quicker than the answer.
    const {data} = await Promise.race([answer, new Promise(resolve => { seen = resolve; })]);
    if (!id) return leave(addressOf(data[kind.id]));
    draft.settle(d => d.texts.every((text, i) => text === typed[i]));
    if (data) saved(data, typed);
    draw();
  }

  function unlessSeen(error) {
    if (!sent) return {};
    if (!error.unsure) sent = undefined;
    if (!id) error.advice = `The ${kind.noun} may have been made all the same. Look at the list before you try again.`;
    throw error;
  }

  async function remove() {
    const name = kind.name(latest), loss = await looking(outcome, kind.loss(latest, get));
    if (!await confirmed(`Delete this ${kind.noun}?`, `Delete ${kind.noun}`, `“${name}” will be deleted. This cannot be undone.`, loss)) return;
    sent = 'deletion';
    show(outcome, waiting('Deleting…'));
    await call(pathOf(id), {method: 'DELETE', query: {dc: page.dc}}).catch(unlessSeen);
    leave(listing);
  }

  async function discard() {
    if (edited().length && !await confirmed('Drop your changes?', 'Drop them', 'They have not been saved.')) return;
    if (!id) return leave(listing);
    take(latest);
    for (const {verdict} of controls) if (verdict) show(verdict);
    show(outcome);
    draw();
  }

  const reveal = what => button('button', `${revealed ? 'Hide' : 'Show'} ${what}`, () => { revealed = !revealed; draw(); });

  function secret({SecretID}) {
    if (SecretID === '<hidden>') return h('span.muted', null, 'shown only to tokens with acl:write');
    const copy = () => navigator.clipboard.writeText(SecretID).then(() => show(outcome, note('good', 'The secret was copied')), error => show(outcome, note('bad', 'Not copied', error.message)));
    return SecretID && h('span.actions', null, revealed && h('code.secret', null, SecretID), reveal('secret'), navigator.clipboard && button('button', 'Copy secret', copy));
  }

  function draw() {
    const dirty = edited().length > 0;
    draft.set(dirty && {base: {...base, SecretID: undefined}, texts: texts()});
    show(title, heading(!id ? `New ${kind.noun}` : base ? kind.name(base) : id, [['Access', page.href('access')], [kind.title, listing]]));
    fields.hidden = !base;
    if (rights) rights.el.hidden = !latest;
    about.hidden = !id;
    show(about, id && (base ? facts([...kind.facts(base, page), ['SecretID', latest && secret(latest)]]) : nothing(`There is no such ${kind.noun}.`)));
    for (const {field, input, label, cover} of controls) {
      const locked = !mayWrite || Boolean(id && field.fixed), guarded = base && field.secret?.(base[field.key]);
      input[field.options ? 'disabled' : 'readOnly'] = locked;
      label.hidden = Boolean(guarded && !revealed);
      show(cover, guarded && h('div.actions', null, reveal(field.label.toLowerCase()), h('span.muted', null, 'It holds a secret.')));
    }
    show(notes, !mayWrite && readOnly(page, `You may not ${id ? 'change this' : 'create a'} ${kind.noun}`, 'acl'),
      dirty && versionOf(latest) !== versionOf(base) && note('warn', `Someone ${latest ? 'changed' : 'deleted'} this ${kind.noun} while you were editing`));
    show(actions, base && mayWrite && h('button.primary', {'data-key': 'Save', 'aria-disabled': String(Boolean(id) && !dirty)}, id ? 'Save' : 'Create'),
      (dirty || !id) && button('button', id ? 'Revert' : 'Cancel', discard),
      id && latest && mayWrite && !kind.permanent?.(latest) && button('button.danger.apart', 'Delete', () => act(remove)));
  }

  const editor = form(() => act(save), [about, notes, fields], controls.map(c => c.verdict), outcome, actions), content = h('div.stack', null, editor, rights?.el);
  const status = id && live(page, 'acl:read', [[pathOf(id), {allow: [404], fresh: true}]], content, update);
  watchRights(page, 'acl', '', found => {
    mayWrite = found.Allowed.includes('write');
    draw();
  });
  if (base) content.hidden = false;
  draw();
  return [title, status, content].filter(Boolean);
}
