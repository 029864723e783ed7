export const byId = (id) => document.getElementById(id);

/** Strings become text nodes, so nothing in a message is ever read as HTML. */
export function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.flat().filter(Boolean));
  return node;
}

export function notify(text) {
  Object.assign(byId('notice'), { textContent: text, hidden: !text });
}

export async function attempt(action) {
  notify('');
  try {
    await action();
  } catch (error) {
    notify(error.message);
  }
}

export async function lab(path, body) {
  const response = await fetch(`/lab/${path}`, body && { method: 'POST', body: JSON.stringify(body) });
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}
