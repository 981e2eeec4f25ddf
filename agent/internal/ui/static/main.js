// The frame around the pages: routing, the agent's pulse, datacenter, theme and token.
import {call, poll, setToken, storage, token} from './api.js';
import {nodePage, nodesPage, servicePage, servicesPage} from './catalog.js';
import {clusterPage} from './cluster.js';
import {h, show} from './dom.js';
import {keyPage, newKeyPage} from './editor.js';
import {folderPage} from './kv.js';
import {badge, href} from './widgets.js';

const $ = id => document.getElementById(id);
const sections = new Map([
  ['', {title: 'Cluster', page: () => clusterPage}],
  ['services', {title: 'Services', page: p => p.has('name') ? servicePage : servicesPage}],
  ['nodes', {title: 'Nodes', page: p => p.has('name') ? nodePage : nodesPage}],
  ['kv', {title: 'Key/Value', page: p => p.has('key') ? keyPage : p.has('new') ? newKeyPage : folderPage}],
]);

function here() {
  const [, name = '', search] = location.hash.match(/^#\/([^?]*)\??(.*)$/) ?? [];
  const params = new URLSearchParams(search);
  return {section: sections.has(name) ? name : '', params, dc: params.get('dc') || undefined};
}

let leaving, datacenters = [], ownDatacenter;

function route() {
  leaving?.abort();
  leaving = new AbortController();
  const {section, params, dc} = here();
  const page = {params, dc, signal: leaving.signal, href: (to, more) => href(to, {dc, ...more})};
  show($('nav'), [...sections].map(([name, {title}]) => h('a', {href: page.href(name), 'aria-current': name === section && 'page'}, title)));
  $('main').replaceChildren(...sections.get(section).page(params)(page));
  drawDatacenters();
}

function drawDatacenters() {
  const {section, dc} = here(), chosen = dc ?? ownDatacenter ?? datacenters[0];
  const names = [...new Set([...datacenters, chosen])].filter(Boolean).sort();
  show($('datacenter'), names.map(name => h('option', {value: name}, name)));
  $('datacenter').value = chosen;
  // The front page is always this agent's own view.
  $('datacenter').hidden = !names.length || section === '';
}

function watchAgent() {
  const {signal} = new AbortController();
  let lastSeen;
  // This route needs no token, and a stale one must not make the agent look gone.
  poll('agent/ready', {signal, every: 2000, allow: [503], as: ''}, ({data, error}) => {
    // A proxy answers for an agent that is gone; a rate limit or a blocked route does not mean that.
    const gone = error ? !error.status || error.status >= 500 : !data;
    if (!gone) lastSeen = new Date();
    $('gone').hidden = !gone;
    document.body.classList.toggle('gone', gone);
    show($('gone'), gone && [h('strong', null, 'The agent is not answering. '),
      lastSeen && `This page shows what it said at ${lastSeen.toLocaleTimeString('en-GB')}. `, 'Trying again.']);
    show($('pulse'), gone ? badge('bad', 'Agent gone') : data && (
      !data.Ready ? badge('warn', 'No leader') : data.Reason ? badge('warn', 'Needs attention') : badge('good', 'Ready')));
  });
  poll('catalog/datacenters', {signal, every: r => r.error ? 3000 : 15000, as: ''}, ({data}) => {
    datacenters = data ?? datacenters;
    drawDatacenters();
  });
  poll('agent/self', {signal, every: r => r.error ? 3000 : 60000}, ({data, error}) => {
    ownDatacenter = data?.Config.Datacenter ?? ownDatacenter;
    if (error?.status !== 0) $('account').hidden = !token() && data?.Stats.consul.acl === 'disabled';
    drawDatacenters();
  });
}

function useToken(value) {
  setToken(value);
  drawAccount();
  route();
}

function drawAccount() {
  $('account').textContent = token() ? 'Sign out' : 'Sign in';
  $('account').onclick = () => token() ? useToken('') : $('login').showModal();
}

async function signIn(event) {
  event.preventDefault();
  const value = $('token').value.trim(), say = text => { $('login-error').textContent = text; };
  if (!/^[ -~]+$/.test(value)) return say('A token has only ASCII characters. Paste its SecretID.');
  say('');
  try {
    await call('agent/version', {as: value});
  } catch (error) {
    if (error.unknownToken) return say('The cluster does not know this token. Paste its SecretID, not its AccessorID.');
    // A plain refusal means a real token that may not read this agent.
    if (error.status !== 403 || /cannot be checked/.test(error.message)) return say(error.message);
  }
  if (!$('login').open) return;
  $('login').close();
  useToken(value);
}

function setUpTheme() {
  const saved = storage('localStorage'), themes = ['auto', 'light', 'dark'];
  const apply = theme => {
    document.documentElement.dataset.theme = theme;
    $('theme').textContent = `Theme: ${theme}`;
    $('theme').onclick = () => {
      const next = themes[(themes.indexOf(theme) + 1) % themes.length];
      saved.setItem('muster.theme', next);
      apply(next);
    };
  };
  apply(saved.getItem('muster.theme') ?? 'auto');
}

$('skip').onclick = () => $('main').focus();
$('login').onsubmit = signIn;
$('login').onclose = () => { $('token').value = $('login-error').textContent = ''; };
$('login-cancel').onclick = () => $('login').close();
$('datacenter').onchange = event => { location.hash = href(here().section, {dc: event.target.value}); };
addEventListener('hashchange', () => {
  route();
  scrollTo(0, 0);
  // Arrow keys in the picker change it at each step, and must be able to go on.
  if (document.activeElement !== $('datacenter')) ($('main').querySelector('[autofocus]') ?? $('main')).focus({preventScroll: true});
});
addEventListener('keydown', event => {
  const search = document.querySelector('.search');
  if (event.key !== '/' || event.ctrlKey || event.metaKey || !search || event.target.matches('input, textarea, select')) return;
  event.preventDefault();
  search.focus();
});

setUpTheme();
drawAccount();
watchAgent();
route();
