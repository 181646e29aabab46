name: every_key
version: 1
state:
  text: {type: string, reducer: once}
  items: {items: {fields: {id: integer}}, reducer: append}
  level: {enum: [low, high]}
inputs: [text, items, level]
timeout: 5
retry: {max_attempts: 2, initial: 0, max_wait: 1, "on": [TimeoutError]}
max_steps: 100
models: {m: {name: m, token_budget: 5, options: {temperature: 0}}}
limits: {l: {concurrency: 1, per_second: 5, burst: 2, per: text}}
start: mask
nodes:
  mask: {type: filter, fields: [text], phrases: [sue], kinds: [email], flags: found, next: [ask, find]}
  ask: {type: task, prompt: p, output_fields: [a, {b: number}], model: m, reads: [text], limit: l, next: race}
  find: {type: tool, server: s, tool: t, arguments: {x: {value: text}}, output: c, fallback: {c: 1}, next: race}
  race: {type: function, function: f, wait: {first: 1, grace: 1}, writes: [k], namespace: space}
  act: {type: agent, prompt: p, output_fields: {d: [p, q]}, tools: [f, {server: s, tool: t}], max_turns: 2}
  verify:
    type: check
    needs: [act]
    format: {r: len(text) > 0}
    risk: {r: {function: f}}
    review: {prompt: p}
    stall: {score: b, laps: 2}
    next: {value: level, cases: {low: verify}, default: choose}
  choose: {type: decision, condition: b > 1, true_next: [inner], false_next: END, on_error: {ConditionError: END}}
  inner: {type: graph, file: inner.yaml, each: items, as: item, next: {function: f, targets: {go: pay}}}
  pay: {type: write, submit: f, lookup: f, key: text, arguments: [text], otherwise: person, idempotent: true, next: END}
  person: {type: human, question: q, assignee: {value: text}, default: 1, answer_type: integer, suggestion: 1}
  jump: {type: function, function: f, destinations: [last], max_visits: 1}
  last: {type: tool, function: f}
end: [last]
