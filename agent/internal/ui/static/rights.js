// What a token may do, and by which rule. The servers decide: no rule is interpreted here.
import {signInButton} from './account.js';
import {agent, call, poll, typing} from './api.js';
import {h, show} from './dom.js';
import {badge, failure, note, number, table} from './widgets.js';

const named = ['key', 'service', 'node', 'session', 'agent', 'event', 'query'], unnamed = ['operator', 'keyring', 'acl'];

// rightsOn gives nothing if ACLs are off or the servers cannot say. A page then offers everything, and the write is judged.
export async function rightsOn(page, resource, name, signal) {
  return (await call('acl/explain', {query: {resource, name, dc: page.dc, stale: ''}, signal}).catch(() => ({}))).data;
}

export function watchRights(page, resource, name, report) {
  poll('acl/explain', {query: {resource, name, dc: page.dc, stale: ''}, signal: page.signal, every: () => agent.acls ? 10000 : 60000}, ({data}) => data && report(data));
}

export const readOnly = (page, title, resource, on) => note('plain', title,
  h('div.actions', null, h('a.button', {href: page.href('access', {resource, on})}, 'See why'), signInButton({refused: true})));

function spelled({Resource, Name, Prefix, Level}) {
  return unnamed.includes(Resource) ? `${Resource} = "${Level}"` : `${Resource}${Prefix ? '_prefix' : ''} ${JSON.stringify(Name)} { policy = "${Level}" }`;
}

function source(page, {Policy, Identity, Role}) {
  const link = (kind, {ID, Name}) => h('a', {href: page.href('access', {kind, id: ID})}, Name);
  return [Policy ? ['policy ', link('policies', Policy)] : Identity ?? 'a policy', Role && [' of role ', link('roles', Role)]];
}

function explanation(page, resource, {Allowed, Rules, MoreRules, DefaultPolicy}) {
  const levels = resource === 'key' ? ['read', 'list', 'write'] : ['read', 'write'];
  const byDefault = resource === 'acl' ? 'No rule matches, and only a rule can open the ACLs.' : `No rule matches, so the default policy decides: ${DefaultPolicy}.`;
  return [
    resource && h('p.tags', null, levels.map(level => Allowed.includes(level) ? badge('good', `may ${level}`) : badge('bad', `may not ${level}`))),
    Rules?.length > 0 && h('div.card.flush.rules', null, table(['Rule', 'From', ...resource ? ['Effect'] : []], Rules.map((rule, i) => ({
      cells: [h('code', null, spelled(rule)), source(page, rule), ...resource ? [i ? h('span.muted', null, 'outranked') : h('b', null, 'decides')] : []],
    })))),
    MoreRules && h('p.muted', null, `${number(MoreRules)} more rules are not shown.`),
    h('p.muted', null, !resource ? `Where no rule matches, the default policy decides: ${DefaultPolicy}.`
      : !Rules?.length ? byDefault : 'An exact name outranks a prefix, and a longer prefix a shorter one. Among equals, deny comes first, then write, list and read.')];
}

// rightsPanel explains a token or, with no accessor, the one in use. Its refresh is for when the token changes.
export function rightsPanel(page, accessor) {
  const result = h('div.stack', {role: 'status'});
  const refresh = typing(page.signal, async signal => {
    const resource = kind.value, query = {accessor, resource, name: name.hidden ? null : name.value, dc: page.dc, stale: ''};
    const {data, error} = await call('acl/explain', {query, signal}).catch(error => ({error}));
    if (signal.aborted) return;
    show(result, error ? failure(error, 'acl:read') : explanation(page, resource, data));
    if (error?.unanswered) setTimeout(refresh, 3000);
  });
  function changed() {
    name.hidden = !named.includes(kind.value);
    page.remember({resource: kind.value, on: !name.hidden && name.value});
    refresh();
  }
  const kind = h('select', {id: 'resource', 'aria-label': 'Kind of resource', onchange: changed},
    h('option', {value: ''}, 'All its rules'), [...named, ...unnamed].map(r => h('option', {value: r, selected: r === page.params.get('resource')}, r)));
  const name = h('input.search', {id: 'on', 'aria-label': 'Name of the resource', placeholder: 'Name', autocomplete: 'off', spellcheck: 'false', oninput: changed});
  name.value = page.params.get('on') ?? '';
  changed();
  return {refresh, el: h('section.card', null, h('h2', null, `What may ${accessor ? 'this token' : 'you'} do?`), h('div.toolbar', null, kind, name), result)};
}
