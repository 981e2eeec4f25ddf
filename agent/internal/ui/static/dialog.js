// Questions, and the focus after them.
import {button, h} from './dom.js';

// ask shows a dialog, and afterwards gives the focus back to where it was, or else to the page.
export function ask(dialog) {
  const before = document.activeElement, main = document.getElementById('main');
  dialog.addEventListener('close', () => {
    if (!dialog.contains(document.activeElement) && document.activeElement !== document.body) return;
    (before !== document.body && before.checkVisibility() ? before : main).focus({preventScroll: true});
  }, {once: true});
  dialog.showModal();
}

// confirmed asks before something that cannot be undone. Cancel has the focus. Leaving the page is a no.
export function confirmed(title, verb, ...paragraphs) {
  return new Promise(resolve => {
    const dialog = h('dialog', {'aria-label': title, onclose: () => { dialog.remove(); resolve(dialog.returnValue === 'yes'); }},
      h('h2', null, title), paragraphs.filter(Boolean).map(text => typeof text === 'string' ? h('p', null, text) : text),
      h('div.actions', null, button('button.danger', verb, () => dialog.close('yes')), h('button', {autofocus: true, onclick: () => dialog.close()}, 'Cancel')));
    document.getElementById('main').append(dialog);
    ask(dialog);
  });
}
