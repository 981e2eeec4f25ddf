// Between a key's bytes and a text box.

// parseEntry keeps Flags as digits: they are 64 bits wide, and a JavaScript number is not.
export function parseEntry(json) {
  const [entry] = JSON.parse(json.replace(/"Flags":\s*(\d+)/, '"Flags":"$1"'));
  const bytes = Uint8Array.from(atob(entry.Value ?? ''), c => c.charCodeAt(0));
  return {...entry, bytes, ...asText(bytes)};
}

// asText gives no text for bytes that would not come back from a text box unchanged. A text box turns
// every line ending into LF, which can be undone only if all were CRLF.
function asText(bytes) {
  let raw;
  try {
    raw = new TextDecoder('utf-8', {fatal: true, ignoreBOM: true}).decode(bytes);
  } catch {
    return {};
  }
  const crlf = raw.includes('\r'), text = raw.replaceAll('\r\n', '\n');
  const lossless = !/[\0-\x08\x0b-\x1f]/.test(text) && (!crlf || text.replaceAll('\n', '\r\n') === raw);
  return lossless ? {text, crlf} : {};
}

export const toBytes = (text, crlf) => new TextEncoder().encode(crlf ? text.replaceAll('\n', '\r\n') : text);
export const sameBytes = (a, b) => a.length === b.length && a.every((byte, i) => byte === b[i]);

export function hexDump(bytes, most = 512) {
  const lines = [];
  for (let at = 0; at < Math.min(bytes.length, most); at += 16) {
    const row = [...bytes.subarray(at, at + 16)];
    const hex = row.map(b => b.toString(16).padStart(2, '0')).join(' ');
    lines.push(`${at.toString(16).padStart(4, '0')}  ${hex.padEnd(47)}  ${row.map(b => b > 31 && b < 127 ? String.fromCharCode(b) : '.').join('')}`);
  }
  return lines.join('\n') + (bytes.length > most ? '\n…' : '');
}
