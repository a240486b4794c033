// Makes and finds elements.

// Children that are strings become text, never markup. Those that are false or missing are left out.
function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  for (const child of children.flat(Infinity)) if (child) node.append(child);
  return node;
}

const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const byId = (id) => document.getElementById(id);

function refill(node, ...children) {
  node.replaceChildren();
  return fill(node, {}, children);
}

// Lets a long name wrap between its parts.
const breakable = (name) => name.split(/(?=[.(\[/]\b|::)/).map((part) => [html("wbr", {}), part]);

// Gives a menu its options, each a value and a text. A menu with nothing to choose is hidden.
function offer(select, options, chosen) {
  select.replaceChildren(...options.map(([value, text]) => new Option(text, value)));
  select.value = chosen;
  select.hidden = options.length < 2;
}
