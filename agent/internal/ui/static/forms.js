// What every page that writes shares: one write at a time, and a word on how it went.
import {h, show} from './dom.js';
import {failure, note, number, size} from './widgets.js';

export const waiting = title => note('busy', title, 'Waiting for the agent to confirm.');

// looking says so while a question is being prepared.
export async function looking(outcome, facts) {
  show(outcome, note('busy', 'Looking at what this would affect…'));
  const found = await facts;
  if (!outcome.isConnected) throw new Error('The page was left, and its question is not asked on another.');
  show(outcome);
  return found;
}

function writeFailure(error, needs) {
  if (error.status === 403) return failure(error, needs);
  if (error.unsure) return note('bad', 'The change was not confirmed', error.message, error.advice ?? 'It may still take effect, and this page will show it if it does.');
  if (error.unanswered) return note('bad', 'Nothing was changed', error.message);
  // The agent and the servers each have their own wording, and both give the size and then the limit.
  const [, has, limit] = error.status === 413 && error.message.match(/\((\d+)(?: bytes\)\D+| > )(\d+) bytes/) || [];
  if (!limit) return note('bad', 'The change was refused', error.message);
  return note('bad', 'This is too large', `It is ${number(has - limit)} bytes over the limit of ${size(Number(limit))}. Nothing was changed.`,
    needs === 'key:write' && h('p', null, 'Shorten it, or raise ', h('code', null, 'limits.kv_max_value_size'), ' on the servers and on this agent.'));
}

// writer returns the element that tells how writes went, and act, which runs one unless another is under way.
// needs names the permission that they take.
export function writer(needs) {
  const outcome = h('div.status', {role: 'status'});
  let busy = false;
  async function act(write) {
    if (busy) return;
    busy = true;
    await write().catch(error => show(outcome, writeFailure(error, needs)));
    busy = false;
  }
  return {outcome, act};
}

// form submits on Ctrl+Enter too. Its foot stays in view, so that a phone's reader sees how a write went.
export function form(submit, fields, ...foot) {
  const el = h('form.card.stack', {
    onkeydown: event => { if (event.key === 'Enter' && (event.ctrlKey || event.metaKey)) el.requestSubmit(); },
    onsubmit: event => { event.preventDefault(); submit(); },
  }, fields, h('div.foot.stack', {tabindex: -1}, foot));
  return el;
}
