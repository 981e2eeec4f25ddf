// Building and updating the page. Strings only ever become text nodes and attribute values.

function fill(el, attrs, children) {
  for (const [name, value] of Object.entries(attrs ?? {})) {
    if (name.startsWith('on')) el[name] = value;
    else if (value !== false && value != null) el.setAttribute(name, value === true ? '' : value);
  }
  for (const child of present(children)) el.append(child);
  return el;
}

const present = children => children.flat(Infinity).filter(c => c !== false && c != null && c !== '');

// h makes an element. The tag may carry classes, as in 'p.muted'.
export function h(tag, attrs, ...children) {
  const [name, ...classes] = tag.split('.');
  const el = document.createElement(name);
  if (classes.length) el.className = classes.join(' ');
  return fill(el, attrs, children);
}

// button makes one that never submits a form that it is in.
export const button = (tag, text, onclick) => h(tag, {type: 'button', 'data-key': text, onclick}, text);

export const svg = (name, attrs, ...children) => fill(document.createElementNS('http://www.w3.org/2000/svg', name), attrs, children);

// show gives parent these children, keeping the nodes that it already has wherever it can, so that
// focus, selection and scrolling outlive an update. Siblings are matched by data-key, or else in order.
export function show(parent, ...children) {
  const focused = parent.contains(document.activeElement) && document.activeElement;
  patchChildren(parent, [...fill(document.createElement('div'), null, children).childNodes]);
  // The keyboard stays near a control that has gone, and is not sent back to the top.
  if (focused && !focused.isConnected) parent.closest('[tabindex]')?.focus({preventScroll: true});
}

function identities(nodes) {
  const seen = new Map();
  return nodes.map(node => {
    const kind = `${node.nodeName} ${node.dataset?.key ?? ''}`;
    seen.set(kind, (seen.get(kind) ?? 0) + 1);
    return `${seen.get(kind)} ${kind}`;
  });
}

function patchChildren(parent, wanted) {
  const current = [...parent.childNodes], ids = identities(wanted);
  const old = new Map(identities(current).map((id, i) => [id, current[i]]));
  const result = wanted.map((node, i) => old.has(ids[i]) ? patch(old.get(ids[i]), node) : node);
  const kept = new Set(result);
  for (const node of current) if (!kept.has(node)) node.remove();
  // Moving a node drops its focus, so the others move around it.
  const focused = result.find(node => node.contains(document.activeElement));
  let next = parent.firstChild;
  for (const node of result) {
    if (node === next || node === focused) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function patch(node, fresh) {
  if (node.nodeType === Node.TEXT_NODE) {
    if (node.data !== fresh.data) node.data = fresh.data;
    return node;
  }
  for (const name of node.getAttributeNames()) if (!fresh.hasAttribute(name) && name !== 'open') node.removeAttribute(name);
  for (const {name, value} of fresh.attributes) if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  node.onclick = fresh.onclick;
  patchChildren(node, [...fresh.childNodes]);
  return node;
}
