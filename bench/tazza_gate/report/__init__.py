"""A result, for people and for CI servers: `terminal`, `markdown`, `junit` and `html`."""
