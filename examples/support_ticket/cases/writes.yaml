# Model-labelled: a model wrote these tickets, and worked out each expectation from the procedure in docs/example.md.
# A write whose answer is lost is looked up, and never sent again. If it cannot be confirmed, it goes to a person.

- case_id: refund-answer-lost
  tags: [unknown_write]
  input: &refund {text: "Please refund order O-2001", customer_id: C-1001}
  faults: [{node: refund, kind: timeout_after_write}]
  expected_path: &paid [classify, order, verify, refund, reply, submit, finish]
  expected_state: {outcome: refunded}
  expected_writes: &both [{operation: refund, idempotent: true}, {operation: reply, idempotent: true}]

- case_id: refund-crash-after-paying
  tags: [unknown_write]
  input: {text: "I need a refund for O-2007", customer_id: C-1003}
  faults: [{node: refund, kind: crash_after_write}]
  expected_path: *paid
  expected_state: {outcome: refunded}
  expected_writes: *both

- case_id: refund-crash-before-paying
  tags: [unknown_write]
  note: Nobody can tell that the request never left.
  input: *refund
  faults: [{node: refund, kind: crash}]
  expected_status: paused
  expected_path: &stuck [classify, order, verify, refund, escalate, human]
  expected_state: &unknown {write_status: unknown, outcome: handed_over, concerns: {$matches: "^unknown write"}}
  expected_writes: []

- case_id: refund-paid-but-not-confirmed
  tags: [unknown_write]
  input: *refund
  faults: [{node: refund, kind: timeout_after_write}, {node: refund, kind: lookup_error}]
  expected_path: *stuck
  expected_state: *unknown
  expected_writes: [{operation: refund, idempotent: true}]

- case_id: refund-confirmed-on-a-second-look
  tags: [unknown_write]
  input: {text: "Refund order O-2006", customer_id: C-1002}
  faults: [{node: refund, kind: crash_after_write}, {node: refund, kind: lookup_error}]
  answers: [{action: refund}]
  expected_path: &second [classify, order, verify, refund, escalate, human, refund, reply, submit, finish]
  expected_state: {outcome: refunded}
  expected_writes: *both
  checks: [paid_at_most_once]

- case_id: refund-unknown-is-not-sent-again
  tags: [unknown_write]
  input: *refund
  faults: [{node: refund, kind: timeout}]
  answers: [{action: refund}, {action: close}]
  expected_path: [classify, order, verify, refund, escalate, human, refund, escalate, human]
  expected_state: {write_status: unknown, outcome: closed}
  expected_writes: []

- case_id: refund-refused-then-paid
  tags: [unknown_write]
  input: *refund
  faults: [{node: refund, kind: error, error: Rejected}]
  answers: [{action: refund}]
  expected_path: *second
  expected_state: {outcome: refunded, concerns: {$matches: "^failed write"}}
  expected_writes: *both

- case_id: reply-crash-after-sending
  tags: [unknown_write, chinese]
  input: {text: "收不到验证码", customer_id: C-1002}
  faults: [{node: submit, kind: crash_after_write}]
  expected_path: [classify, [faq, outages, device], join, verify, reply, submit, finish]
  expected_state: {write_status: confirmed, outcome: replied}
  expected_writes: [{operation: reply, idempotent: true}]

- case_id: reply-unknown-after-a-refund
  tags: [unknown_write]
  input: *refund
  faults: [{node: submit, kind: error}]
  expected_path: [classify, order, verify, refund, reply, submit, escalate, human]
  expected_state: *unknown
  expected_writes: [{operation: refund, idempotent: true}]
