// Unsaved text, which outlives its page but not its writer's sign-in. It is held only in memory.
import {h, show} from './dom.js';

const drafts = new Map();
let open;
addEventListener('beforeunload', event => { if (drafts.size) event.preventDefault(); });

// The bar of links needs no agent, so a draft can always be reached.
function drawBar() {
  const bar = document.getElementById('drafts'), others = [...drafts].filter(([address]) => address !== open);
  bar.hidden = !others.length;
  show(bar, h('b', null, 'Unsaved:'), others.map(([address, {label}]) => h('a', {href: address}, label)));
}

export const hasDraft = address => drafts.has(address);
export const draftNames = () => [...drafts.values()].map(d => `“${d.label}”`).join(', ');

export function dropDrafts() {
  drafts.clear();
  drawBar();
}

// draftOf gives the draft of the page at this address. Setting it to nothing drops it. A page that has been left
// can only settle it: drop it, if it still passes a test.
export function draftOf(page, address, label) {
  const opened = value => { open = value; drawBar(); };
  opened(address);
  page.signal.addEventListener('abort', () => opened());
  return {
    get: () => drafts.get(address)?.value,
    set(value) {
      if (page.signal.aborted) return;
      if (value) drafts.set(address, {label, value});
      else drafts.delete(address);
    },
    settle(isSaved) {
      if (drafts.has(address) && isSaved(drafts.get(address).value)) drafts.delete(address);
      drawBar();
    },
  };
}
