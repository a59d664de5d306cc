// Requests to the server. Each failure becomes a message that says what to do.

/** Read once, so that this page never talks to a later server about the model that it shows. */
const TOKEN = location.hash.slice(1);

export class Refusal extends Error {
  /** `kind` is 'refused', 'stageable', 'stale' or 'lost'. */
  constructor(kind, message) {
    super(message);
    this.kind = kind;
  }
}

async function refusalOf(response) {
  const { error, canStage } = await response.json().catch(() => ({}));
  switch (response.status) {
    case 403: return new Refusal('lost', 'This address belongs to another run of nnconv view. Open the one that it printed last.');
    case 409: return new Refusal('stale', 'The model was changed in another tab, so nothing was done. This tab now shows those changes.');
    case 413: return new Refusal('refused', 'That file is too large for the page. Give it to nnconv edit.');
    case 422: return new Refusal(canStage ? 'stageable' : 'refused', error);
    default: return new Refusal('refused', `nnconv failed with ${error ?? `status ${response.status}`}. Your edits are kept. Please report this, with what the terminal shows.`);
  }
}

export async function request(name, body = {}) {
  const headers = { 'Content-Type': 'application/json', 'X-Token': TOKEN };
  const response = await fetch(`/api/${name}`, { method: 'POST', headers, body: JSON.stringify(body) }).catch(() => {
    throw new Refusal('lost', 'The server has stopped. Start nnconv view again, and open the address that it prints.');
  });
  if (!response.ok) throw await refusalOf(response);
  return response;
}

export const requestJson = async (name, body) => (await request(name, body)).json();
