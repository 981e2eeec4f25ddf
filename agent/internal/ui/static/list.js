// A table with a search box and pages. The search, the filter and the page are kept in the address.
import {h, show} from './dom.js';
import {count, nothing, number, table} from './widgets.js';

const pageSize = 50;
const healths = ['critical', 'warning', 'passing'];

// Rows are {key, text, health, cells()}, and only those in view are built. tools go beside the search box.
export function list(page, {noun, nouns = `${noun}s`, columns, empty, health = false, prompt = `Search ${nouns}`, noMatch = 'Nothing matches.', tools}) {
  let rows = [], at = Math.max(1, Math.floor(page.params.get('page')) || 1);
  const search = h('input.search', {type: 'search', placeholder: prompt, 'aria-label': prompt, 'aria-keyshortcuts': '/', oninput: () => turnTo(1)});
  const only = h('select', {'aria-label': 'Health', hidden: !health, onchange: () => turnTo(1)},
    h('option', {value: ''}, 'Any health'), healths.map(s => h('option', {value: s}, s[0].toUpperCase() + s.slice(1))));
  const total = h('span.muted.total', {role: 'status'}), body = h('div.card.flush', {tabindex: -1}), pager = h('div.pager');
  search.value = page.params.get('q') ?? '';
  if (health && healths.includes(page.params.get('health'))) only.value = page.params.get('health');

  function turnTo(next) {
    at = next;
    page.remember({q: search.value, health: only.value, page: at > 1 && at});
    draw();
  }

  function draw() {
    const words = search.value.toLowerCase().split(/\s+/);
    const found = rows.filter(r => (!only.value || r.health === only.value) && words.every(w => r.text.toLowerCase().includes(w)));
    const pages = Math.max(1, Math.ceil(found.length / pageSize)), shown = Math.min(at, pages);
    const first = (shown - 1) * pageSize, end = Math.min(first + pageSize, found.length);
    show(total, found.length < rows.length && `${number(found.length)} of `, count(rows.length, noun, nouns));
    show(body, !rows.length ? nothing(empty) : !found.length ? h('div.empty', null, noMatch)
      : table(columns, found.slice(first, end).map(r => ({key: r.key, cells: r.cells()}))));
    // A button that was really disabled would drop the keyboard's focus at the last page.
    const turn = (text, to, can) => h('button', {'aria-disabled': String(!can), onclick: () => { if (can) turnTo(to); }}, text);
    show(pager, pages > 1 && [
      h('span.muted', null, `${number(first + 1)}–${number(end)}`), turn('Previous', shown - 1, shown > 1), turn('Next', shown + 1, shown < pages)]);
  }
  return {el: h('section', null, h('div.toolbar', null, search, only, tools, total, pager), body), set(next) { rows = next; draw(); }};
}
