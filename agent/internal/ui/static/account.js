// Signing in and out, and saying who is signed in.
import {agent, call, learn, poll, setToken, token} from './api.js';
import {ask, confirmed} from './dialog.js';
import {button} from './dom.js';
import {draftNames, dropDrafts} from './drafts.js';

const $ = id => document.getElementById(id);
export const tokenName = t => t.Name || t.Description || t.AccessorID;

// Only one who was refused, and goes on with another token, keeps unsaved text.
export const signInButton = ({refused} = {}) => button('button', token() ? 'Use another token' : 'Sign in', () => openLogin(refused));

function openLogin(keepDrafts) {
  $('login-drafts').textContent = !keepDrafts && draftNames() ? `Signing in drops your unsaved text in ${draftNames()}.` : '';
  $('login').onsubmit = event => {
    event.preventDefault();
    signIn(keepDrafts);
  };
  ask($('login'));
}

async function signIn(keepDrafts) {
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
  useToken(value, keepDrafts);
}

async function signOut() {
  if (!draftNames() || await confirmed('Sign out?', 'Sign out', `Your unsaved text in ${draftNames()} will be dropped.`)) useToken('');
}

function useToken(value, keepDrafts) {
  setToken(value);
  if (!keepDrafts) dropDrafts();
  watchAccount();
  agent.dispatchEvent(new Event('token'));
}

async function describe({data, error}) {
  if (data) return token() ? tokenName(data) : `Default token: ${tokenName(data)}`;
  if (!token()) return 'Not signed in';
  if (!error.unknownToken) return 'Signed in';
  // The servers do not know an agent's recovery token.
  return call('agent/version').then(() => 'Recovery token', () => 'Token not valid');
}

let watching;

function watchAccount() {
  watching?.abort();
  watching = new AbortController();
  const {signal} = watching;
  $('account').textContent = token() ? 'Sign out' : 'Sign in';
  $('who').textContent = token() ? 'Signed in' : 'Not signed in';
  if (token()) $('account').hidden = false;
  // An agent with ACLs off says so at once, with or without servers. One that has them on may have to wait for a server.
  poll('acl/token/self', {signal, query: {stale: ''}, timeout: 3, every: 10000}, async result => {
    const status = result.error?.status ?? 200;
    if (agent.acls !== undefined && ![200, 401, 403, 500].includes(status)) return;
    const acls = status !== 401, name = await describe(result);
    if (signal.aborted) return;
    $('account').hidden = !acls && !token();
    $('who').hidden = !acls;
    $('who').textContent = $('who').title = name;
    learn({acls});
  });
}

export function setUpAccount() {
  $('account').onclick = () => token() ? signOut() : openLogin();
  $('login').onclose = () => { $('token').value = $('login-error').textContent = ''; };
  $('login-cancel').onclick = () => $('login').close();
  watchAccount();
}
