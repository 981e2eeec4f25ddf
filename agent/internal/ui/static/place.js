// The address: which page it names, and the reader's place on that page.

history.scrollRestoration = 'manual';

// href addresses a page. Names go in the fragment's query, where every character is safe.
export function href(section, params = {}) {
  const search = new URLSearchParams(Object.entries(params).filter(([, v]) => v));
  return `#/${section}${search.size ? '?' : ''}${search}`;
}

export function here() {
  const [, section = '', search] = location.hash.match(/^#\/([^?]*)\??(.*)$/) ?? [];
  const params = new URLSearchParams(search);
  return {section, params, dc: params.get('dc') || undefined};
}

// keepPlace keeps the scroll position in the address, and returns a function that puts other values there.
// None of it adds to the history.
export function keepPlace(section, params, signal) {
  let hash = location.hash, timer, wanted = Number(params.get('y'));

  function write() {
    // Back may already have brought another page's address.
    if (timer && location.hash === hash && !signal.aborted) {
      history.replaceState(null, '', href(section, Object.fromEntries(params)));
      hash = location.hash;
    }
    clearTimeout(timer);
    timer = undefined;
  }

  // Browsers limit how often the address may be replaced.
  function remember(values) {
    for (const [name, value] of Object.entries(values)) params.set(name, value || '');
    clearTimeout(timer);
    timer = setTimeout(write, 150);
  }

  // The page grows as its data comes. It is scrolled until it gets there, or its reader takes over.
  const growth = new ResizeObserver(() => {
    if (wanted > 0) scrollTo(0, wanted);
    if (scrollY >= wanted - 1) wanted = 0;
  });
  growth.observe(document.body);
  signal.addEventListener('abort', () => growth.disconnect());
  for (const event of ['wheel', 'pointerdown', 'keydown']) addEventListener(event, () => { wanted = 0; }, {signal, passive: true});
  addEventListener('scroll', () => { if (!(wanted > 0)) remember({y: Math.round(scrollY)}); }, {signal});
  addEventListener('click', write, {signal, capture: true});
  return remember;
}
